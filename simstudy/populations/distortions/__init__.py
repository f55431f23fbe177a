"""Departures from a normal, complete sample of an exact model."""
