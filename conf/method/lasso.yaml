# The lasso penalty.
use: lasso
