description: Ten methods on 12 or 36 predictors of a factor
seed: 2027
replications: 100
conditions:
  n: [100, 400]
  predictors: [12, 36]
  nonzero: [2, 8]
population:
  use: mimic
  predictors: ${conditions.predictors}
  weights: [0.5, 0.25]
  nonzero: ${conditions.nonzero}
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
