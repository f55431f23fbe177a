"""From a study file and its overrides to a checked design."""
