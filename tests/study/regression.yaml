seed: 7
replications: 10
conditions:
  n: [30, 60]
  slope: [0.2, 0.5]
population:
  standardized: true
  model: y ~ ${conditions.slope}*x1 + 0*x2
analysis:
  model: y ~ x1 + x2
  penalize: [regressions]
methods:
  ols: {}
  half: {use: ols, shrink: 1}
