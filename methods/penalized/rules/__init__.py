"""The tuning rules. Each module registers its own with `tuning.tuning_rule`."""
