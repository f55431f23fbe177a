"""A population's values, expressed in the variables and the identification of an analysis model."""
