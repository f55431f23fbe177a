"""Maximum likelihood and penalized likelihood."""
