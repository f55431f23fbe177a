"""Methods that are written in R, and run in an R process beside each worker."""
