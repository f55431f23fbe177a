# Check this study with `simstudy plan FILE`, and run it with `simstudy run FILE`.
# Any key can be changed on the command line: simstudy run FILE replications=1000 conditions.n=100,200,500
description: Two factors with two cross-loadings
seed: 1
replications: 50             # raise it later: only the new fits are computed

conditions:                  # factors, which are crossed. A list of mappings gives just those cells
  n: [200, 500]              # the sample size
  cross: [0.2, 0.4]          # a factor of your own, used below

population:                  # lavaan syntax with a value for each parameter, or `use:` a family from `simstudy list`
  standardized: true         # residual variances are set so that every variable has variance 1
  model: |
    f1 =~ .7*y1 + .7*y2 + .6*y3 + .6*y4 + ${conditions.cross}*y8
    f2 =~ .7*y5 + .7*y6 + .6*y7 + .6*y8 + ${conditions.cross}*y4
    f1 ~~ .3*f2

analysis:                    # the model that is fitted, with lavaan's options
  model: |
    f1 =~ y1 + y2 + y3 + y4
    f2 =~ y5 + y6 + y7 + y8
  std_lv: true
  penalize: [cross_loadings] # adds every loading that the model lacks, and shrinks those

methods:                     # each key is a label, and names the method unless `use` does
  lasso: {}
  mcp: {criterion: bic}      # a list, such as [bic, cv], is a grid
  no_cross_loadings:         # a method can change the analysis block
    use: ml
    analysis: {penalize: []}
  # horseshoe: {}
  # small_variance: {variance: [0.001, 0.01]}
