# A continuous spike-and-slab prior, with inclusion probabilities.
use: spike_slab
