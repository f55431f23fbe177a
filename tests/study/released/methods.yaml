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
  ml: {}
  lasso: {}
  mcp: {criterion: [bic, aic]}
  bayes_ridge: {chains: 2, warmup: 100, draws: 500}
  shrunk: {}
  steep: {}
