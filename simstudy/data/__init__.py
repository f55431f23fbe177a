"""Populations, samples drawn from them, and users' data files."""
