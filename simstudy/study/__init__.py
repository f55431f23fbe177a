"""Studies: from a file to conditions, fits in worker processes, and a folder of results."""
