# A cause x that reaches y directly, and through some of many mediators m1, m2, ...
mediators: 6
a_weights: [0.5, 0.3, 0.4, 0.0]   # from x to the first mediators. The rest have none
b_weights: [0.4, 0.3, 0.0, 0.3]   # from the first mediators to y
nonzero: null                     # how many mediators share those weights. null is one for each
direct: 0.2
mediator_variance: 1.0            # what x leaves unexplained
mediator_covariance: null         # of those residuals. A number frees them in the analysis too
residual_variance: 1.0
