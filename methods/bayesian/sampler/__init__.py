"""NUTS for any log density, with its diagnostics. Nothing here knows of structural equation models."""
