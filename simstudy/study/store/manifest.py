"""A manifest records what one run planned. A folder's study is the union of its manifests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from simstudy.study.canonical import digest
from simstudy.study.store.migrations import Manifest


def by_levels(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """A manifest's conditions, by the hash of their levels."""
    return {digest(condition["factors"]): condition for condition in manifest["conditions"]}


def cell_keys(manifests: Sequence[Manifest]) -> dict[tuple[str, str], list[str]]:
    """The keys of each cell, by the hash of its levels and its label. The first is the one that new fits get.

    A cell has several only if two releases began it apart, and their files were then copied together.
    """
    found: dict[tuple[str, str], set[tuple[int, str]]] = {}
    for manifest in manifests:
        for name, condition in by_levels(manifest).items():
            for label, cell in condition["cells"].items():
                found.setdefault((name, label), set()).add((manifest["format"], cell["key"]))
    return {cell: list(dict.fromkeys(key for _, key in sorted(keys))) for cell, keys in found.items()}


@dataclass(frozen=True)
class CombinedPlan:
    """The union of all the plans in a folder. The largest plan sets the order of conditions and methods."""

    manifests: list[Manifest]
    conditions: list[dict[str, Any]]
    methods: dict[str, dict[str, Any]]
    cells: dict[str, tuple[int, str, int]]  # key → the condition's position, the label, and planned replications
    aliases: dict[str, str]  # every key → the one that its cell has in `cells`

    @classmethod
    def of(cls, manifests: Sequence[Manifest]) -> CombinedPlan:
        ordered = sorted(manifests, key=_size, reverse=True)
        conditions: dict[str, tuple[int, dict[str, Any]]] = {}
        methods: dict[str, dict[str, Any]] = {}
        cells: dict[str, tuple[int, str, int]] = {}
        aliases = {key: keys[0] for keys in cell_keys(manifests).values() for key in keys}
        for manifest in ordered:
            methods |= {label: method for label, method in manifest["methods"].items() if label not in methods}
            for name, condition in by_levels(manifest).items():
                position, _ = conditions.setdefault(name, (len(conditions), condition))
                for label, cell in condition["cells"].items():
                    key = aliases[cell["key"]]
                    before = cells[key][2] if key in cells else 0
                    cells[key] = (position, label, max(before, condition["replications"]))
        return cls(ordered, [condition for _, condition in conditions.values()], methods, cells, aliases)

    def design(self) -> dict[str, Any]:
        """The description of the study that becomes `Results.design`."""
        main = self.manifests[0]
        return {
            "name": main["name"],
            "seed": main["config"]["seed"],
            "replications": max(planned for _, _, planned in self.cells.values()),
            "config": main["config"],
            "versions": main["versions"],
            "commit": main["commit"],
            "conditions": [{key: c[key] for key in ("factors", "population", "analysis")} for c in self.conditions],
            "methods": self.methods,
            "drawn": list(dict.fromkeys(name for c in self.conditions for name in c["meaning"].get("drawn", ()))),
            "statistics": list(dict.fromkeys(name for own in self.manifests for name in own.get("statistics", ()))),
        }

    def version_notes(self) -> Iterator[str]:
        recorded = [manifest["versions"] for manifest in self.manifests]
        for package in dict.fromkeys(package for versions in recorded for package in versions):
            if len(found := {str(versions[package]) for versions in recorded if package in versions}) > 1:
                yield f"Runs into this folder used different versions of {package}: {', '.join(sorted(found))}."


def _size(manifest: Manifest) -> tuple[int, int]:
    counts = [(len(c["cells"]), len(c["cells"]) * c["replications"]) for c in manifest["conditions"]]
    return sum(cells for cells, _ in counts), sum(fits for _, fits in counts)
