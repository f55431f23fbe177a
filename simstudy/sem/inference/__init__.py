"""What follows from an estimate: identification, standard errors, standardized values and fit indices."""
