"""What the estimators for ordered variables share."""
