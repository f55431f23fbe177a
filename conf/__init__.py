"""The Hydra config groups: study, population, method and executor."""
