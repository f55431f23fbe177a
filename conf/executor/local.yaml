# Worker processes on this machine, one for each core that was granted. docs/clusters.md lists the settings.
use: local
