"""Decide whether the plans of several runs are one study, and say what differs when they are not."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from simstudy.errors import InputError, listing
from simstudy.study.canonical import as_shown, describe, differences, digest, level_label
from simstudy.study.plugins.source import SOURCE, normalized
from simstudy.study.store.manifest import by_levels
from simstudy.study.store.migrations import FORMER_DEFAULTS, RETIRED_VALUES, Manifest, cell_specifications

_MAX_SHOWN = 6
_PLUGIN_KEYS = ("population_code", "population_uses")


class Change(NamedTuple):
    """A difference between two plans. Its cause is an edit of the study, an edit of a plugin, or a new release."""

    text: str
    cause: Literal["study", "plugin", "release"] = "study"
    advice: str = ""  # a sentence in which {} stands for the names of all the changes that have this advice
    name: str = ""
    place: str = ""


def check_compatible(groups: Sequence[Sequence[Manifest]], folder: Path) -> None:
    """Refuse plans that specify one condition or method in two ways. Later plans are described as the change.

    A group is the manifests of one folder. What format 1 let into one folder stays together, so that it still opens.
    """
    plans: dict[str, Manifest] = {}
    format_1_folders: dict[str, set[int]] = {}
    for number, group in enumerate(groups):
        for manifest in group:
            plans.setdefault(name := _identity(manifest), manifest)
            format_1_folders.setdefault(name, set()).update([number] if manifest["format"] == 1 else [])
    for first, second in itertools.combinations(plans, 2):
        compare = _design_changes if format_1_folders[first] & format_1_folders[second] else changes
        if found := list(compare(plans[first], plans[second])):
            raise InputError(_refusal(found, folder))
    _check_levels([(plans[name], format_1_folders[name]) for name in plans], folder)


def changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    """Yield each difference that keeps the fits of two plans from being pooled."""
    yield from plugin_changes(old, new)
    yield from _design_changes(old, new)
    if not _one_covers_the_other(old, new):
        for label in [label for label in old["methods"] if label in new["methods"]]:
            yield from _method_changes(label, old["methods"][label], new["methods"][label], old, new)
    before, after = ({(own["entry"], own["use"]): own for own in plan["methods"].values()} for plan in (old, new))
    for entry in [entry for entry in before if entry in after]:
        yield from _grid_changes(before[entry], after[entry], old, new)


def plugin_changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    """Yield the differences in the code of the plugins that both plans use, and in what that code uses.

    A plugin is the same in every condition and at every point of a grid, so the plans need share neither.
    """
    before, after = _plugins(old), _plugins(new)
    for key in [key for key in before if key in after]:
        prefix, name = key
        for part in ("code", "uses"):
            ours, theirs = before[key][part], after[key][part]
            if ours is None or theirs is None:  # format 1 did not record it
                continue
            if part == "uses":  # which data files are read can depend on the condition
                shared = [
                    item for item in ours | theirs if not item.startswith("file ") or (item in ours and item in theirs)
                ]
                ours, theirs = ({item: own[item] for item in shared if item in own} for own in (ours, theirs))
            for text in differences(ours, theirs, f"{prefix}{part}"):
                yield Change(text, "plugin", "The plugin {} has been edited, or something that it uses.", f"'{name}'")


def _plugins(manifest: Manifest) -> dict[tuple[str, str], dict[str, Any]]:
    """The code of each plugin and what it uses, by its place in the study and its name."""
    found: dict[tuple[str, str], dict[str, Any]] = {}

    def add(prefix: str, name: str, code: str, uses: dict[str, Any] | None) -> None:
        record = found.setdefault((prefix, name), {"code": normalized(code), "uses": None if uses is None else {}})
        if uses:
            record["uses"] |= uses | {key: normalized(uses[key]) for key in uses if key.endswith(SOURCE)}

    for condition in manifest["conditions"]:
        if "population_code" in (specification := condition["meaning"]):
            add(
                "population_",
                condition["population"]["use"],
                specification["population_code"],
                specification["population_uses"],
            )
    for label, specification in cell_specifications(manifest):
        add(
            f"methods.{manifest['methods'][label]['entry']}.",
            specification["use"],
            specification["code"],
            specification["uses"],
        )
    for name, uses in manifest.get("statistics", {}).items():
        add(f"statistics.{name}.", name, "", uses)
    return found


def _design_changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    """Yield the differences in the factors, and in the conditions and cells that both plans have."""
    yield from map(Change, differences(old["factors"], new["factors"], "conditions"))
    before, after = by_levels(old), by_levels(new)
    found = False
    for name in [name for name in before if name in after]:
        for change in _condition_changes(before[name], after[name], old, new):
            found = True
            yield change._replace(place=f" (at {describe(after[name]['factors'])})")
    # Where neither plan covers the other's conditions, only the text can show that they are one design.
    if not found and not _one_covers_the_other(old, new):
        ours, theirs = _stated_designs(old), _stated_designs(new)
        for run in [run for run in ours if run in theirs]:
            yield from map(Change, differences(ours[run], theirs[run]))
    earlier, later = _data_digests(old), _data_digests(new)
    if not found and any(earlier[stated] != later[stated] for stated in earlier.keys() & later.keys()):
        yield Change("the values in the population's data file have changed")


def _stated_designs(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """The seed, population and analysis as the study states them, for each run of its sweep or for the study."""
    config = manifest["config"]
    return {
        digest(run.get("levels")): {key: (config | run).get(key, {}) for key in ("seed", "population", "analysis")}
        for run in config.get("multirun") or [{}]
    }


def _data_digests(manifest: Manifest) -> dict[str, str | None]:
    """The hash of a real data set's values, by the population and the model that take them from it."""
    return {
        digest([condition["population"], analysis["model"]]): analysis["data"]
        for condition in manifest["conditions"]
        if "data" in (analysis := condition["meaning"]["analysis"])
    }


def _condition_changes(before: dict[str, Any], after: dict[str, Any], old: Manifest, new: Manifest) -> Iterator[Change]:
    ours, theirs = ({k: v for k, v in own["meaning"].items() if k not in _PLUGIN_KEYS} for own in (before, after))
    # An option that one release lacked had, in effect, the default of the release that added it.
    ours["analysis"] = new["defaults"]["analysis"] | ours["analysis"]
    theirs["analysis"] = old["defaults"]["analysis"] | theirs["analysis"]
    yield from map(Change, differences(ours, theirs))
    for label, cell in before["cells"].items():
        if label in after["cells"]:
            yield from _method_changes(label, cell["meaning"], after["cells"][label]["meaning"], old, new)


def _method_changes(
    label: str, before: Mapping[str, Any], after: Mapping[str, Any], old: Manifest, new: Manifest
) -> Iterator[Change]:
    for key in ("use", "analysis"):
        yield from map(Change, differences(before[key] or {}, after[key] or {}, f"methods.{label}.{key}"))
    if before["use"] == after["use"]:
        ours = new["defaults"]["methods"].get(before["use"], {}) | before["settings"]
        theirs = old["defaults"]["methods"].get(after["use"], {}) | after["settings"]
        yield from _setting_changes(label, ours, theirs, old, new)


def _grid_changes(
    before: Mapping[str, Any], after: Mapping[str, Any], old: Manifest, new: Manifest
) -> Iterator[Change]:
    """Yield the differences that a changed default makes between the points of one grid.

    A new point must not get a new default, which its label would not show, beside points with the old one.
    """
    stated = [manifest["config"]["methods"][before["entry"]] for manifest in (old, new)]
    names = [name for name in FORMER_DEFAULTS if not any(isinstance(entry.get(name), list) for entry in stated)]
    ours, theirs = ({k: own["settings"][k] for k in names if k in own["settings"]} for own in (before, after))
    yield from _setting_changes(before["entry"], ours, theirs, old, new)


def _setting_changes(
    label: str, before: Mapping[str, Any], after: Mapping[str, Any], old: Manifest, new: Manifest
) -> Iterator[Change]:
    if before == after:
        return
    entry = new["methods"][label]["entry"] if label in new["methods"] else label
    for name in {**before, **after}:
        values = [own.get(name) for own in (before, after)]
        advice = ""
        if retired := [RETIRED_VALUES[value] for value in values if isinstance(value, str) and value in RETIRED_VALUES]:
            advice = f"{retired[0]}. Give {{}} a new label: the stored fits stay under the old one."
        elif (former := FORMER_DEFAULTS.get(name)) and former.value in values:
            value = json.dumps(former.value)
            advice = (
                f"{former.reason}. To add to those fits, set `{name}: {value}` on {{}}, in the study file or with "
                f"methods.LABEL.{name}={value}."
            )
        ours, theirs = ({name: own[name]} if name in own else {} for own in (before, after))
        for text in differences(ours, theirs, f"methods.{label}.settings"):
            yield Change(text, "release" if advice and old["format"] != new["format"] else "study", advice, entry)


def _one_covers_the_other(old: Manifest, new: Manifest) -> bool:
    before, after = by_levels(old).keys(), by_levels(new).keys()
    return before <= after or after <= before


def _identity(manifest: Manifest) -> str:
    """A hash that is equal for plans that differ only in their replications or their software."""
    conditions = [condition | {"replications": None} for condition in manifest["conditions"]]
    return digest(
        [manifest["config"] | {"replications": None}, manifest["factors"], conditions, manifest.get("statistics")]
    )


def _refusal(found: Sequence[Change], folder: Path) -> str:
    places: dict[str, str] = {}
    names: dict[str, dict[str, None]] = {}
    for change in found:
        places.setdefault(change.text, change.place)
        if change.advice:
            names.setdefault(change.advice, {})[change.name] = None
    lines = [f"  - {text}{place}" for text, place in itertools.islice(places.items(), _MAX_SHOWN)]
    lines += [advice.format(listing(named, len(named))) for advice, named in names.items()]
    if all(change.advice and change.cause != "plugin" for change in found):
        lines.append("Or use another folder (--out).")
    else:
        lines.append("Undo the change, give a changed method a new label, or use another folder (--out).")
    return "\n".join([f"'{folder}' holds a different study, and the two cannot be mixed:", *lines])


def _check_levels(plans: Sequence[tuple[Manifest, set[int]]], folder: Path) -> None:
    """Refuse two levels that tables would show alike. Each plan comes with the folders of format 1 that hold it."""
    alike: dict[tuple[str, str], dict[str, set[int]]] = {}
    for manifest, format_1_folders in plans:
        for name, level in (pair for condition in manifest["conditions"] for pair in condition["factors"].items()):
            shown = level_label(as_shown(level) if isinstance(level, float) else level)
            alike.setdefault((name, shown), {}).setdefault(json.dumps(level, sort_keys=True), set()).update(
                format_1_folders
            )
    for (name, shown), levels in alike.items():
        for first, second in itertools.combinations(levels, 2):
            if not levels[first] & levels[second]:
                raise InputError(
                    f"Two levels of '{name}' would both be shown as {shown} in '{folder}': {first} and {second}. "
                    "Keep one of them, or give one another label."
                )
