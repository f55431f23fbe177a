import sys

import pytest
from study_support import run

from simstudy.cli.main import main
from simstudy.data import registry as populations
from simstudy.methods import registry as methods
from simstudy.study import plugins


def forget_plugins():
    plugins._LOADED.clear()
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
