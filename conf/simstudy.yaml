# What every study starts from. A study file's keys replace these.
defaults:
  - executor: local
  - _self_

seed: 1
