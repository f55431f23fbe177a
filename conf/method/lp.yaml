# The Lp penalty.
use: lp
