"""The plugin with which the folders beside it were written. An edit would rightly make them refuse to resume."""

import numpy as np
from plugin_slopes import least_squares

import simstudy


@simstudy.register("shrunk")
class Shrunk(simstudy.Method):
    shrink: float = 0.0

    def fit(self, sample, seed):
        model = sample.model
        slopes = least_squares(sample.covariances[0]) / (1 + self.shrink)
        values = {f"y~{name}": slope for name, slope in zip(model.predictors, slopes, strict=True)}
        columns = {"estimate": np.array([values.get(p.name, 1.0) for p in model.parameters])}
        return simstudy.Fit(method=self, sample=sample, parameters=model.parameters, columns=columns)


@simstudy.register("steep")
class Steep(simstudy.Penalty):
    def value(self, size, strength):
        return 2 * strength * size
