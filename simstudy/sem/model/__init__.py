"""A model as numbers: its linear map, RAM layout, symmetries and start values, and a sample for it."""
