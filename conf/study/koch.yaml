description: Koch and van Erp's small-variance priors on the cross-loadings of two factors
seed: 2027
replications: 1000
conditions:
  n: [100]
  cross: [0.5]
population:
  use: cfa
  items: 3
  loadings: 0.75
  factor_correlation: 0.5
  standardized: false
  residual_variance: 0.3
  cross_loadings: [f1=~y4, f2=~y3]
  cross_loading_size: ${conditions.cross}
analysis:
  model: |   # the means are known to be 0
    f1 =~ y1 + y2 + y3
    f2 =~ y4 + y5 + y6
    y1 + y2 + y3 + y4 + y5 + y6 ~ 0*1
  std_lv: true
  penalize: [cross_loadings]
methods:
  small_variance:
    relative: false   # as published, the variances are on the raw scale
    variance: [0.001, 0.01, 0.1]
    priors:
      loadings: normal(0, 5)
      variances: half_cauchy(5)[variance]
