description: Ten methods on 24 or 48 cross-loadings of three factors
seed: 2027
replications: 100
conditions:
  n: [100, 400]
  items: [4, 8]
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
  small_variance: {}
  balasso: {}
  horseshoe: {}
  horseshoe_plus: {}
  regularized_horseshoe: {}
