"""Shrinkage priors, sampled by NUTS."""
