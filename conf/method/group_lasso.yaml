# The group lasso.
use: group_lasso
