description: Jacobucci's (2017) ten covariates of a linear growth curve, under ML and four penalties
seed: 2027
replications: 1000
conditions:
  n: [80, 200, 1000]
population:
  use: growth
  predictors: 10
  weights: [1, 0.2]
methods:   # as published, the penalties act on the raw scale
  ml: {}
  lasso: {relative: false}
  adaptive_lasso: {relative: false}
  scad: {relative: false}
  mcp: {relative: false}
