description: Ten methods on 30 or 48 cross-loadings of three factors
seed: 2027
replications: 120
conditions:
  n: [100, 400]
  items: [5, 8]   # with 4, six cross-loadings would have a rotation that is just as sparse
  nonzero: [2, 6]
population:
  use: cfa
  factors: 3
  items: ${conditions.items}
  cross_loadings: ${conditions.nonzero}
methods:
  ml: {analysis: {penalize: []}}   # no cross-loadings: with all of them ML is not identified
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
