"""Estimation methods. They see a model and a sample, and never the truth."""
