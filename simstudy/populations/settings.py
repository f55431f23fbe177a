"""The settings that every structural population takes, whether it is written as syntax or comes from a family."""

import dataclasses
from typing import Annotated, Any

import pydantic

from simstudy.errors import InputError
from simstudy.populations.distortions.likert import Likert
from simstudy.populations.distortions.missingness import Missing
from simstudy.schema import Count, Natural, OneOrMany, Positive, Real, schema
from simstudy.sem.syntax.limits import check_group_count


@schema
class Settings:
    standardized: bool = False
    groups: Count | tuple[str, ...] | None = None  # their number or their names
    group_shares: Annotated[tuple[Positive, ...], OneOrMany] | None = None
    skewness: Real | dict[str, Real] = 0.0
    kurtosis: Real | dict[str, Real] = 0.0
    likert: Likert | None = None
    missing: Missing | None = None
    rmsea: Annotated[Real, pydantic.Field(ge=0, le=1)] = 0.0
    rmsea_seed: Natural = 0

    def group_names(self, implied: int = 1) -> tuple[str, ...]:
        """The groups' names, or ("",) for one group. `implied` is the number that the model's c(...) suggest."""
        stated = self.groups or len(self.group_shares or ()) or implied
        count = stated if isinstance(stated, int) else len(stated)
        check_group_count(count)
        if self.group_shares is not None and len(self.group_shares) != count:
            raise InputError(f"group_shares has {len(self.group_shares)} values for {count} group(s).")
        names = tuple(str(group + 1) for group in range(count)) if isinstance(stated, int) else stated
        if len(set(names) - {""}) < count:
            raise InputError("Each group needs a name of its own.")
        return names if count > 1 else ("",)


# `StructuralPopulation.content` spells out these, or what they lead to.
_FIRST_SETTINGS = frozendict(
    {
        Settings: (
            *("standardized", "groups", "group_shares", "skewness", "kurtosis"),
            *("likert", "missing", "rmsea", "rmsea_seed"),
        ),
        Likert: ("categories", "thresholds", "variables", "shared"),
        Missing: ("rate", "mechanism", "variables", "cause", "strength"),
    }
)


def later_settings(settings: Settings) -> dict[str, Any]:
    """The settings that were added after the first release, and are not at their defaults.

    A population's content seeds its samples, so a new setting may enter it only when it is used.
    """
    found = {}
    for cls, block in ((Settings, settings), (Likert, settings.likert), (Missing, settings.missing)):
        for field in dataclasses.fields(cls) if block else ():
            default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            if field.name not in _FIRST_SETTINGS[cls] and getattr(block, field.name) != default:
                found[f"{cls.__name__.lower()}.{field.name}"] = getattr(block, field.name)
    return found
