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
methods:
  ml: {}
  ridge: {}
  ridge_aic: {use: ridge, criterion: aic}
  lasso: {}
  adaptive_lasso: {}
  mcp: {}
  small_variance: {}
  balasso: {}
  horseshoe: {}
  horseshoe_plus: {}
  regularized_horseshoe: {}
