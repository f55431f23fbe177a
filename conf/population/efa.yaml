# The factors of `cfa`, analysed as one exploratory block: rotated under `ml`, and else with every loading penalized.
factors: 3
extracted: null                # the factors of the analysis, by default as many as there are
items: 4                       # for each factor
loadings: 0.7                  # one value, or one for each of a factor's items
standardized: true
residual_variance: null        # null is solved for, so that each item has variance 1
factor_correlation: 0.3
cross_loadings: 2              # a number, or names such as [f1=~y5]
cross_loading_size: 0.3
residual_covariances: null     # likewise, with names such as [y1~~y5]. null leaves them out of the analysis too
residual_covariance_size: 0.2
