# A normal prior on the penalized parameters.
use: bayes_ridge
