description: Koch and van Erp's model with cross-loadings of .5
seed: 4
conditions: {n: [100]}
population:
  use: cfa
  items: 3
  loadings: 0.75
  factor_correlation: 0.5
  residual_variance: 0.3
  cross_loadings: [f1=~y4, f2=~y3]
  cross_loading_size: 0.5
methods:
  ml: &identified  # with every cross-loading free these two are not identified, so they get the true ones
    analysis:
      penalize: []
      model: |
        f1 =~ y1 + y2 + y3 + y4
        f2 =~ y5 + y6 + y4 + y3
  ridge: {}
  lasso: {}
  elastic_net: {}
  adaptive_lasso: {}
  scad: {}
  mcp: {}
  bayes: *identified
  bayes_ridge: {}
  bayes_lasso: {}
  balasso: {}
  horseshoe: {}
  horseshoe_plus: {}
  regularized_horseshoe: {}
  spike_slab: {}
