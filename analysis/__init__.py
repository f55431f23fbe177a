"""Measures, tables, figures and reports, from stored results and fit objects."""
