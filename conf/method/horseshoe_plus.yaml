# The horseshoe+ prior.
use: horseshoe_plus
