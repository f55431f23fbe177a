description: The cfa workload, cut into three skewed categories
seed: 4
conditions: {n: [200]}
population:
  use: cfa
  factors: 3
  items: 5
  cross_loadings: 3
  likert: {thresholds: [0.4, 1.2]}  # shares of 66%, 23% and 12%
analysis: {ordered: true}
methods:
  ml: &identified  # with every cross-loading free these two are not identified, so they get the true ones
    analysis:
      penalize: []
      model: |
        f1 =~ y1 + y2 + y3 + y4 + y5 + y15
        f2 =~ y6 + y7 + y8 + y9 + y10 + y5
        f3 =~ y11 + y12 + y13 + y14 + y15 + y10
  ridge: {}
  lasso: {}
  elastic_net: {}
  adaptive_lasso: {}
  scad: {}
  mcp: {}
  group_lasso: {}
  lp: {}
  l0: {}
  bayes: *identified
  bayes_ridge: {}
  bayes_lasso: {}
  balasso: {}
  horseshoe: {}
  horseshoe_plus: {}
  regularized_horseshoe: {}
  spike_slab: {}
