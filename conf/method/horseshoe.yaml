# The horseshoe prior.
use: horseshoe
