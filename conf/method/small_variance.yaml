# Small-variance priors: N(0, 0.01) on each penalized parameter.
use: bayes_ridge
variance: 0.01
