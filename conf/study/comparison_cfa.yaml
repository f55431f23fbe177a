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
methods:   # results/comparison is on the raw scale, but for the regularized horseshoe
  ml: {analysis: {penalize: []}}   # no cross-loadings: with all of them ML is not identified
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
