"""What a fit may record, as the methods, the store and the measures all know it."""

HDI_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The levels at which the column `hdi_level` says whether a highest-density interval excludes 0."""

type Statistic = float | int | bool | str
"""A value in `Fit.diagnostics`. Any name may be used, and each becomes a column of a study's `fits`."""

# The values of the statistic `intervals`, which says what a penalized fit's intervals are for.
IGNORE_SELECTION, FULL_MODEL, SELECTED_MODEL = "ignore the selection", "full model", "selected model"
