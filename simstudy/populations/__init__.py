"""Populations: how samples are drawn, and which true values their estimates are scored against."""
