description: Ten methods on 8 or 24 covariates of a growth curve's intercept and slope
seed: 2027
replications: 120
conditions:
  n: [100, 400]
  predictors: [8, 24]
  nonzero: [2, 6]
population:
  use: growth
  predictors: ${conditions.predictors}
  weights: [0.5, 0.25]
  nonzero: ${conditions.nonzero}
  correlation: 0.2
methods:   # results/comparison is on the raw scale, but for the regularized horseshoe
  ml: {}
  ridge: {relative: false}
  ridge_aic: {use: ridge, criterion: aic, relative: false}
  lasso: {relative: false}
  adaptive_lasso: {relative: false}
  mcp: {relative: false}
  small_variance: {relative: false}
  balasso: {relative: false}
  horseshoe: {relative: false}
  horseshoe_plus: {relative: false}
  regularized_horseshoe: {}
