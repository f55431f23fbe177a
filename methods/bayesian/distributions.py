"""Priors as users spell them, such as `normal(0, 1)` or `gamma(1, 0.5)[sd]`. Arguments follow Stan's order."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpyro.distributions as dist

from simstudy.errors import InputError, suggest


class Family(NamedTuple):
    distribution: Callable[..., Any]
    arguments: tuple[str, ...]
    support: str  # real, positive, interval or correlation


FAMILIES = {
    "normal": Family(dist.Normal, ("location", "sd"), "real"),
    "student_t": Family(dist.StudentT, ("df", "location", "scale"), "real"),
    "cauchy": Family(dist.Cauchy, ("location", "scale"), "real"),
    "double_exponential": Family(dist.Laplace, ("location", "scale"), "real"),
    "half_normal": Family(dist.HalfNormal, ("sd",), "positive"),
    "half_cauchy": Family(dist.HalfCauchy, ("scale",), "positive"),
    "exponential": Family(dist.Exponential, ("rate",), "positive"),
    "gamma": Family(dist.Gamma, ("shape", "rate"), "positive"),
    "inv_gamma": Family(dist.InverseGamma, ("shape", "scale"), "positive"),
    "lognormal": Family(dist.LogNormal, ("location", "sd"), "positive"),
    "uniform": Family(dist.Uniform, ("lower", "upper"), "interval"),
    "lkj": Family(dist.LKJ, ("shape",), "correlation"),
}
POWERS = {"sd": 2, "variance": 1, "precision": -1}  # a variance is this power of what its prior is on


class Prior(NamedTuple):
    family: str
    arguments: tuple[float, ...]
    on: str = ""  # one of POWERS, for a variance

    @property
    def favoured_side(self) -> float:
        """A number whose sign is the side of zero that the prior favours. It is 0 for a symmetric prior."""
        family = FAMILIES[self.family]
        if family.support == "real":
            return self.arguments[family.arguments.index("location")]
        return {"positive": 1.0, "interval": sum(self.arguments), "correlation": 0.0}[family.support]


def parse_prior(text: str) -> Prior:
    found = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*(?:\[\s*(\w+)\s*\])?\s*", text)
    if not found:
        raise InputError(f"Cannot read the prior '{text}'. Write it like normal(0, 1) or gamma(1, 0.5)[sd].")
    name, listed, on = found.groups("")
    if name not in FAMILIES:
        raise InputError(f"Unknown distribution in the prior '{text}'. {suggest(name, FAMILIES)}")
    if on and on not in POWERS:
        raise InputError(f"Unknown scale in the prior '{text}'. {suggest(on, POWERS)}")
    names = FAMILIES[name].arguments
    try:
        arguments = dict(zip(names, map(float, listed.split(",")), strict=True))
    except ValueError:
        raise InputError(f"The prior '{text}' needs these numbers: {name}({', '.join(names)}).") from None
    for argument, value in arguments.items():
        floor = {"location": -math.inf, "lower": -math.inf, "upper": arguments.get("lower", 0)}.get(argument, 0)
        if not floor < value < math.inf:
            raise InputError(f"In the prior '{text}', the {argument} must be finite and above {floor:g}.")
    return Prior(name, tuple(arguments.values()), on)
