import gc
import os
import sys

# Two test processes share two cores, and the matrices are small.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Most of the suite's time is compilation. These take about a third off the solver's. The sampler keeps its level.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_backend_extra_options=xla_cpu_disable_tiled_emitter=true"
)

import pytest
from hypothesis import settings
from study_support import run

import simstudy
from simstudy.analysis.measures import registry as measures
from simstudy.cli.main import main
from simstudy.methods import registry as methods
from simstudy.populations import registry as populations
from simstudy.study.plugins import loading as plugins
from simstudy.study.spec import own_statistics

gc.set_threshold(100_000, 50, 100)  # tracing makes millions of objects that stay
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def hs():
    return simstudy.holzinger_swineford()


def forget_plugins():
    plugins._LOADED.clear()
    measures._OWN.clear()
    own_statistics._STATISTICS.clear()
    for table in (methods._METHODS, populations._PLUGINS):
        for name in [name for name, cls in table.items() if "simstudy_plugin" in cls.__module__]:
            del table[name]


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    forget_plugins()


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The regression study, run in one go by one worker."""
    return run(tmp_path_factory.mktemp("reference"))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, and gives its exit code and all that it printed."""

    def invoke(*words):
        monkeypatch.setattr(sys, "argv", ["simstudy", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return invoke
