# A Laplace prior on the penalized parameters.
use: bayes_lasso
