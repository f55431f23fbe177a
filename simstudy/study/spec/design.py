"""A checked study: its conditions, and each method in each of them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simstudy.errors import InputError, prefixed
from simstudy.methods.base import Method
from simstudy.study.spec.conditions import Levels
from simstudy.study.spec.config import Local, Precision
from simstudy.study.spec.loader import StudySource
from simstudy.study.spec.own_statistics import OwnStatistic
from simstudy.study.spec.scenarios import AnalysisModel, Blueprint, Scenario


@dataclass(frozen=True, eq=False)
class Condition:
    """One combination of factor levels. Where it draws values, `scenario` is that of its first replication."""

    levels: Levels
    scenario: Scenario
    blueprint: Blueprint
    blocks: dict[str, Any]  # the population and analysis, as the study file gives them here
    specification: dict[str, Any]  # all that decides its samples and analysis, stored under the key "meaning"
    files: dict[str, str]  # the hash of each module and data file that a plugin population or statistic reads, by path
    statistics: tuple[OwnStatistic, ...]

    def scenario_of(self, replication: int) -> Scenario:
        return self.blueprint.scenario(replication) if self.scenario.drawn else self.scenario


@dataclass(frozen=True, eq=False)
class Cell:
    """One method in one condition."""

    condition: Condition
    label: str
    entry: str  # its key under `methods`, which the points of a grid share
    method: Method
    analysis_model: AnalysisModel
    specification: dict[str, Any]  # all that the method adds to the condition's, stored under the key "meaning"
    key: str  # stored in each of its rows. A folder that already holds the cell replaces it with its own
    files: dict[str, str]  # the hash of each module and data file that its plugins read, by path


@dataclass(frozen=True, eq=False)
class Study:
    """A checked design: its cells, and how often and where they are computed."""

    source: StudySource
    replications: int
    precision: Precision | None
    executor: Local
    cells: tuple[Cell, ...]
    statistics: dict[str, Any]  # what each of the user's own statistics depends on, by name

    @cached_property
    def conditions(self) -> dict[Condition, list[Cell]]:
        """The cells of each condition, in the study's order."""
        found: dict[Condition, list[Cell]] = {}
        for cell in self.cells:
            found.setdefault(cell.condition, []).append(cell)
        return found


def in_scenario(cells: Sequence[Cell], scenario: Scenario) -> Sequence[Cell]:
    """The cells of one condition, checked and with their analysis models in one of its scenarios."""
    if scenario is (first := cells[0].condition.scenario):
        return cells
    found = []
    for cell in cells:
        if scenario.method_settings(cell.entry) != first.method_settings(cell.entry):
            raise InputError(
                f"The settings of 'methods.{cell.entry}' refer to a drawn value. Only the population and analyses can."
            )
        found.append(dataclasses.replace(cell, analysis_model=scenario.analysis_model(cell.entry)))
        with prefixed(f"methods.{cell.label}"):
            cell.method.check(found[-1].analysis_model.compile())
    return found
