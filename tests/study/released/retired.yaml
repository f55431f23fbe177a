seed: 11
replications: 2
conditions:
  n: [60]
  b: [0.3]
population:
  standardized: true
  model: y ~ ${conditions.b}*x1 + 0*x2
  missing: {rate: 0.1}
analysis:
  model: y ~ x1 + x2
  penalize: [regressions]
  missing: listwise
methods:
  robust: {use: lasso, se: robust}
  lasso: {criterion: [bic, stability], subsamples: 10}
