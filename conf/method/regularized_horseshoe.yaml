# The horseshoe with a slab for large parameters.
use: regularized_horseshoe
