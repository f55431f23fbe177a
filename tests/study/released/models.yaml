seed: 1
replications: 1
conditions: {n: [200]}
population: {use: cfa, groups: 2, cross_loadings: null}
methods:
  plain: {use: ml}
  ignoring: {use: lasso, folds: 5, level: 0.9, analysis: {model: y1 ~ y2, penalize: [regressions]}}
  tied:
    use: ml
    analysis: {model: "f1 =~ y1 + y2 + y3; f1 ~ y5; y4 ~ y5", group_equal: [lv.covariances]}
  exchangeable:
    use: mcp
    analysis: {model: "f1 + f2 =~ y1 + y2 + y3 + y4 + y5 + y6 + y7 + y8", group: null, penalize: [loadings]}
