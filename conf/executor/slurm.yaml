# A Slurm job array of shards, with local workers inside each. docs/clusters.md lists the settings.
use: slurm
