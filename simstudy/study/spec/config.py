"""The typed schemas of a study file. docs/study-file.md describes each key."""

import re
from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Any, Literal, NamedTuple

import pydantic

from simstudy.errors import InputError, suggest
from simstudy.schema import Count, Names, Natural, Positive, build, schema

BLOCKS = ("population", "analysis", "methods")  # the parts of a study that may refer to a condition
MAX_CONDITIONS = 10_000
MAX_METHODS = 1_000
MAX_FITS = 50_000_000
MAX_DEPTH = 24  # of lists, mappings and references within one another

# These are written into a batch script, where a space or a line break would start something else.
Word = Annotated[str, pydantic.Field(pattern=r"^[\w.,:=@&|*/+\[\]-]+$", coerce_numbers_to_str=True)]


@schema
class Local:
    jobs: Count | None = None
    device: Literal["cpu", "gpu"] = "cpu"
    timeout_seconds: Positive = 3600.0
    save_seconds: Positive = 60.0
    recycle_mb: Positive = 1000.0
    retry_errors: bool = False
    batch: Annotated[Count, pydantic.Field(le=4096)] | None = None

    @property
    def together(self) -> int:
        """The replications that a worker fits at once."""
        return self.batch or (256 if self.device == "gpu" else 1)


@schema
class Slurm(Local):
    shards: Annotated[Count, pydantic.Field(le=1000)] = 20
    max_running: Count | None = None
    cpus: Count = 4
    gpus: Natural = 0
    memory_gb: Positive | None = None
    minutes: Annotated[Count, pydantic.Field(ge=5)] = 240
    requeues: Natural = 20
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None

    def __post_init__(self) -> None:
        if self.device == "gpu" and not self.gpus:
            raise ValueError("device=gpu needs gpus=1 or more")
        if self.device == "cpu" and self.gpus:
            raise ValueError("the GPUs would stay idle without device=gpu")


EXECUTORS = {"local": Local, "slurm": Slurm}


@schema
class Precision:
    """Add `block` replications at a time until the measure's Monte Carlo error is at most `mcse`."""

    measure: str
    mcse: Positive
    targets: Names = ()
    block: Annotated[Count, pydantic.Field(ge=10)] = 100


@schema
class StudyFile:
    description: str = ""
    seed: Natural
    replications: Count
    precision: dict[str, Any] | None = None
    conditions: Any
    population: dict[str, Any]
    analysis: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, Any]
    executor: dict[str, Any] = field(default_factory=dict)
    multirun: list[dict[str, Any]] = field(default_factory=list)


def build_executor(block: Mapping[str, Any]) -> Local:
    settings = dict(block)
    return build(executor_class(settings.pop("use", "local")), settings, "executor")


def executor_class(name: Any) -> type[Local]:
    if not isinstance(name, str) or name not in EXECUTORS:
        raise InputError(f"Unknown executor '{name}'. {suggest(str(name), EXECUTORS)}")
    return EXECUTORS[name]


class Shard(NamedTuple):
    """Part `number` of `total`, counted from 1."""

    number: int = 1
    total: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Shard:
        if text is None:
            return cls()
        found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", str(text).strip())
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise InputError(f"A shard is I/N with I from 1 to N, such as 3/8, and not '{text}'.")
        return cls(int(found[1]), int(found[2]))
