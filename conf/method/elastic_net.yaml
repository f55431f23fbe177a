# A mixture of the lasso and ridge penalties.
use: elastic_net
