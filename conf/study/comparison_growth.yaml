description: Ten methods on 8 or 16 covariates of a growth curve's intercept and slope
seed: 2027
replications: 100
conditions:
  n: [100, 400]
  predictors: [8, 16]
  nonzero: [2, 6]
population:
  use: growth
  predictors: ${conditions.predictors}
  weights: [0.5, 0.25]
  nonzero: ${conditions.nonzero}
  correlation: 0.2
methods:
  ml: {}
  ridge: {}
  lasso: {}
  adaptive_lasso: {}
  mcp: {}
  small_variance: {draws: 500}   # a fit samples on until it passes the diagnostics
  balasso: {draws: 500}
  horseshoe: {draws: 500}
  horseshoe_plus: {draws: 500}
  regularized_horseshoe: {draws: 500}
