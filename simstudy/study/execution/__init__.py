"""Which worker computes which fit, on one machine or through Slurm."""
