# What every study starts from. A study file's keys replace these.
seed: 1
executor:
  use: local
