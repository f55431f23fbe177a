description: Ten methods on 24 or 36 cross-loadings of three factors
seed: 2027
replications: 100
conditions:
  n: [100, 400]
  items: [4, 6]
  nonzero: [2, 6]
population:
  use: cfa
  factors: 3
  items: ${conditions.items}
  cross_loadings: ${conditions.nonzero}
methods:
  ml: {analysis: {penalize: []}}   # no cross-loadings: with all of them ML is not identified
  ridge: {}
  lasso: {}
  adaptive_lasso: {}
  mcp: {}
  small_variance: {draws: 500}   # a fit samples on until it passes the diagnostics
  balasso: {draws: 500}
  horseshoe: {draws: 500}
  horseshoe_plus: {draws: 500}
  regularized_horseshoe: {draws: 500}
