# One outcome y, and many predictors x1, x2, ...
predictors: 8
weights: [0.5, 0.3, 0.2]     # of the first predictors. The rest have none
nonzero: null                # how many predictors share those weights. null is one for each
correlation: 0.2             # of the predictors: a number, or a matrix
correlation_pattern: equal   # or autoregressive, where x1 and x3 correlate by its square
residual_variance: 1.0
