"""Simulation studies of penalties and shrinkage priors in structural equation models."""

# Each is loaded on first use, so that `simstudy --help` and reading results never import JAX.
lazy from simstudy.analysis.measures.registry import register_measure
lazy from simstudy.api import as_population, fit, simulate
lazy from simstudy.errors import InputError
lazy from simstudy.io.examples import holzinger_swineford
lazy from simstudy.io.options import DataWarning
lazy from simstudy.methods.base import Fit, Method
lazy from simstudy.methods.bayesian.custom import NumPyroMethod
lazy from simstudy.methods.bayesian.method import ShrinkagePrior
lazy from simstudy.methods.penalized.method import Penalty
lazy from simstudy.methods.registry import register
lazy from simstudy.methods.scales import penalty_strength, prior_scale
lazy from simstudy.populations.contract import Draw, Population
lazy from simstudy.populations.registry import register_population
lazy from simstudy.study.runner import run
lazy from simstudy.study.spec.own_statistics import register_statistic
lazy from simstudy.study.store.reading import load

__all__ = [
    "DataWarning", "Draw", "Fit", "InputError", "Method", "NumPyroMethod", "Penalty", "Population", "ShrinkagePrior",
    "as_population", "fit", "holzinger_swineford", "load", "penalty_strength", "prior_scale", "register",
    "register_measure", "register_population", "register_statistic", "run", "simulate",
]  # fmt: skip
