"""Populations whose size and sparsity are settings, each with the analysis model that goes with it."""
