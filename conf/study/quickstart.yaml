description: Which of 10 covariates predict a factor? ML, two penalties and three priors
seed: 2027
replications: 50
conditions:
  n: [100, 400]
population:
  standardized: true   # residual variances are set so that every variable has variance 1
  model: |
    f =~ .8*y1 + .8*y2 + .7*y3 + .7*y4
    f ~ .5*x1 + .3*x2 + .2*x3 + 0*x4 + 0*x5 + 0*x6 + 0*x7 + 0*x8 + 0*x9 + 0*x10
analysis:
  model: |
    f =~ y1 + y2 + y3 + y4
    f ~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + x9 + x10
  penalize: [regressions]
methods:
  ml: {}
  lasso: {}
  ridge: {}
  balasso: {}
  horseshoe: {}
  horseshoe_plus: {}
