"""Study files, work plans, executors and the result store."""
