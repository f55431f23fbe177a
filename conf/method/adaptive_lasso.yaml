# The lasso, weighted by a first estimate.
use: adaptive_lasso
