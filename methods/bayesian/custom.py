"""A method from any hand-written NumPyro model, with the same sampler, diagnostics and tables as ours."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.methods.base import Fit, Method
from simstudy.methods.bayesian.sampler import latent_sites
from simstudy.methods.bayesian.sampler.driver import Sampling, run_nuts
from simstudy.methods.bayesian.summaries import SampledFit, summarize
from simstudy.methods.traced import Traceable
from simstudy.numerics import Array
from simstudy.numerics.backend import jnp
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.selectors import Parameter


class NumPyroMethod(Sampling, Traceable, Method):
    """A method whose subclass defines `model` in NumPyro. It compiles once for each sample size."""

    shared: ClassVar[type] = Sampling

    def model(self, data: dict[str, Array]) -> dict[str, Array]:
        """NumPyro statements for the analysis model's columns. Returns the scalars to report, by name."""
        raise NotImplementedError

    def check(self, model: Model) -> None:
        if model.estimator != "ml":
            ignored = "'ordered'" if model.categories else "the estimator"
            raise InputError(f"{self.name} states its own likelihood, so it would ignore {ignored}.")

    def fit(self, sample: Sample, seed: int) -> Fit:
        sample.require_cases(self.name)
        columns = dict(zip(sample.model.columns, np.vstack(sample.groups).T, strict=True))

        def reported(draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name.removeprefix("="): values for name, values in draws.items() if name.startswith("=")}

        run = run_nuts(
            _Handwritten(), (self.traced(), columns), self, seed, lambda d: np.array([*reported(d).values()])
        )
        known = {p.name: p._replace(free=True) for p in sample.model.parameters if not p.group}
        parameters = tuple(known.get(name, Parameter(name)) for name in reported(run.draws))
        return SampledFit(
            method=self, sample=sample, parameters=parameters, columns=summarize(run.values, self), run=run
        )


class _Handwritten(NamedTuple):
    """A `sampler.driver.Target` whose data are the traced method and the columns."""

    def size(self, data: Any) -> int:
        return latent_sites.count_values(lambda: data[0].model(data[1]))

    def potential(self, position: Array, data: Any) -> Array:
        return -latent_sites.evaluate(lambda: data[0].model(data[1]), position).density

    def draw(self, position: Array, data: Any) -> dict[str, Array]:
        result = latent_sites.evaluate(lambda: data[0].model(data[1]), position).result
        # The mark keeps users' names apart from the sampler's own records.
        return {f"={name}": jnp.asarray(value, float).reshape(()) for name, value in result.items()}
