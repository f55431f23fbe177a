# One factor f in several groups. In every group but the first, some items work differently.
groups: 2
items: 6
loadings: 0.7
residual_variance: 0.51
loading_differences: 1           # how many items, counted back from the last
loading_difference_size: -0.3
intercept_differences: 1         # how many items, counted on from y2
intercept_difference_size: 0.5
mean_shift: 0.3                  # the factor has mean 0 and variance 1 in the first group
variance_ratio: 1.2
anchor: true                     # the analysis holds y1 invariant. false penalizes it too, and then ML is not identified
