# Small-variance priors: N(0, 0.01) on each penalized parameter, in its own unit.
use: bayes_ridge
variance: 0.01
