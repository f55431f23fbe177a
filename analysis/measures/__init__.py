"""Performance measures with their Monte Carlo errors, computed from the stored tables."""
