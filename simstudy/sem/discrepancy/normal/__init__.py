"""The multivariate normal likelihood, in the forms that the solver, the sampler and the criteria need."""
