"""A stored study that does not state a setting gets its default, so no default may change without a migration.

Run this file as a script to record new settings, or the defaults of a new format. It never changes a recorded value.
"""

import json
from pathlib import Path

from simstudy.methods.registry import method_class
from simstudy.populations.distortions.likert import Likert
from simstudy.populations.distortions.missingness import Missing
from simstudy.populations.registry import family_defaults, population_class
from simstudy.populations.settings import Settings
from simstudy.sem.syntax.options import Analysis
from simstudy.study.canonical import canonical, defaults
from simstudy.study.spec.composition import read_yaml, shipped
from simstudy.study.store.migrations import FORMAT

RECORD = Path(__file__).parent / "defaults.json"


def current():
    blocks = {cls.__name__: defaults(cls) for cls in (Analysis, Settings, Likert, Missing)}
    for name in shipped("population"):
        blocks[f"population {name}"] = defaults(population_class(name)) | canonical(family_defaults(name))
    for name, path in shipped("method").items():
        preset = read_yaml(path)
        blocks[f"method {name}"] = defaults(method_class(preset["use"])) | canonical(preset)
    return blocks


def recorded():
    record = json.loads(RECORD.read_text())
    return record["defaults"] if record["format"] == FORMAT else {}


def flat(blocks):
    return {f"{block}: {name}": value for block, own in blocks.items() for name, value in own.items()}


def test_no_default_changes_without_a_migration():
    before, now = flat(recorded()), flat(current())
    changed = {name: (value, now.get(name, "removed")) for name, value in before.items() if now.get(name, ...) != value}
    assert not changed, "Add a step to simstudy/study/migrations.py that gives stored studies the former value."


def test_every_default_is_recorded():
    assert flat(current()).keys() <= flat(recorded()).keys(), f"Run: python tests/study/store/{Path(__file__).name}"


if __name__ == "__main__":
    before, now = recorded(), current()
    lines = [f"{json.dumps(name)}: {json.dumps(now.get(name, {}) | before.get(name, {}))}" for name in now | before]
    RECORD.write_text(f'{{"format": {FORMAT}, "defaults": {{\n{",\n".join(lines)}\n}}}}\n')
