# The Bayesian adaptive lasso.
use: balasso
