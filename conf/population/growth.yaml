# A growth curve over y1, y2, ... whose intercept i and slope s are regressed on predictors x1, x2, ...
waves: 4
times: null                  # the slope's loadings. null is 0, 1, 2, ...
basis: linear                # latent estimates all of them but the first and the last
intercept_mean: 0.0
slope_mean: 1.0
intercept_variance: 1.0      # these three are what the predictors leave unexplained
slope_variance: 1.0
covariance: 0.0
residual_variance: 1.0       # one value, or one for each wave
predictors: 4
weights: [1.0, 0.2]          # of the first predictors on the intercept. The rest have none
slope_weights: null          # null is the same as weights
nonzero: null                # how many predictors share those weights. null is one for each
correlation: 0.0             # of the predictors: a number, or a matrix
correlation_pattern: equal   # or autoregressive, where x1 and x3 correlate by its square
