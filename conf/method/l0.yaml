# The best subset.
use: l0
