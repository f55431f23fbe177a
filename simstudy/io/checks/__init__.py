"""Checks that stop a fit when a table holds something that would pass for data and is none."""
