description: The mimic workload
seed: 4
conditions: {n: [200]}
population:
  use: mimic
  predictors: 40
  nonzero: 12
methods:
  ml: {}
  ridge: {}
  lasso: {}
  elastic_net: {}
  adaptive_lasso: {}
  scad: {}
  mcp: {}
  bayes: {}
  bayes_ridge: {}
  bayes_lasso: {}
  balasso: {}
  horseshoe: {}
  horseshoe_plus: {}
  regularized_horseshoe: {}
  spike_slab: {}
