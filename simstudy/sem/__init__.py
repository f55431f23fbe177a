"""Structural equation models: syntax → model → discrepancy → inference."""
