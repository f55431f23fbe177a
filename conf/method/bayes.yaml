# Bayesian estimation with weak priors and no shrinkage.
use: bayes
