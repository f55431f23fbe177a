description: Ten methods on 12 or 48 predictors of a factor
seed: 2027
replications: 120
conditions:
  n: [100, 400]
  predictors: [12, 48]
  nonzero: [2, 8]
population:
  use: mimic
  predictors: ${conditions.predictors}
  weights: [0.5, 0.25]
  nonzero: ${conditions.nonzero}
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
