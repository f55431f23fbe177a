"""A sweep as one study: its key `multirun` lists the runs, each with its levels and the parts in which it differs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from simstudy.errors import InputError, listing
from simstudy.schema import check_keys
from simstudy.study.canonical import canonical, describe, digest

VARYING = ("seed", "conditions", "population", "analysis")  # the parts of a study in which its runs may differ
MAX_RUNS = 1_000

type Levels = dict[str, Any]


def as_one_study(swept: Sequence[tuple[Levels, dict[str, Any]]]) -> dict[str, Any]:
    """The study that holds each run's study, at that run's levels."""
    first = swept[0][1]
    keys = dict.fromkeys(key for _, config in swept for key in config if key != "description")
    differing = [key for key in keys if any(config.get(key) != first.get(key) for _, config in swept)]
    if refused := [key for key in differing if key not in VARYING]:
        raise InputError(
            f"The runs of a sweep become one study, so they can differ in {listing(VARYING)}, and not in: "
            f"{listing(refused)}."
        )
    if "multirun" in first:
        raise InputError("This study is a sweep already. Sweep the study that it was made from.")
    listed = [{"levels": levels} | {key: config.get(key, {}) for key in differing} for levels, config in swept]
    seen: dict[str, Levels] = {}
    for run in listed:
        if (other := seen.setdefault(digest(canonical(run | {"levels": None})), run["levels"])) is not run["levels"]:
            raise InputError(
                f"The sweep gives one study twice, at {describe(other)} and at {describe(run['levels'])}. "
                "Do the study's own keys, or a later override, replace what is swept?"
            )
    return first | {"multirun": listed}


def runs(config: Mapping[str, Any]) -> Iterator[tuple[Levels, dict[str, Any]]]:
    """Yield each run's levels and study. A study without a sweep is one run, with no levels."""
    for run in config.get("multirun") or [{"levels": {}}]:
        check_keys(run, ["levels", *VARYING], "multirun")
        if not isinstance(run.get("levels"), dict):
            raise InputError("Each run under 'multirun' needs its 'levels', such as {population: strong}.")
        yield run["levels"], {**config, **{key: run[key] for key in VARYING if key in run}}


def config_at(config: Mapping[str, Any], levels: Levels) -> dict[str, Any]:
    """The study of the run to which a condition belongs."""
    return next(own for swept, own in runs(config) if swept.items() <= levels.items())
