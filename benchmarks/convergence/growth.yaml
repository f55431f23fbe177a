description: The growth workload
seed: 4
conditions: {n: [500]}
population:
  use: growth
  basis: latent
  times: [0, 0.09, 0.14, 0.35, 0.71, 0.87, 1]
  intercept_mean: 37.52
  slope_mean: 137.92
  intercept_variance: 106.63
  slope_variance: 301.02
  covariance: -53.35
  residual_variance: [47.44, 22.97, 65.09, 184.01, 164.51, 77.58, 199.94]
  predictors: 8
  weights: [1.73, 0, 3.83, 0, -1.58, 0, 0, 3.32]
  slope_weights: [0, 0, 0, -3.55, 0, -2.36, 0, 12.41]
  correlation: 0.3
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
