"""Divide a study's fits among worker processes and compute them, on one machine or through Slurm."""
