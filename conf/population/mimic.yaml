# One factor f, measured by y1, y2, ... and regressed on many predictors x1, x2, ...
loadings: [1.0, 0.8, 0.8, 0.8, 0.5, 0.5]
items: null                  # needed when loadings is one value
residual_variance: 1.0
factor_variance: 1.0         # what the predictors leave unexplained
predictors: 8
weights: [0.2, 0.5, 0.8]     # of the first predictors. The rest have none
nonzero: null                # how many predictors share those weights. null is one for each
correlation: 0.2             # of the predictors: a number, or a matrix
correlation_pattern: equal   # or autoregressive, where x1 and x3 correlate by its square
