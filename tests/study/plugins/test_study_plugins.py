"""Which edits of a plugin change what its fits mean. Each study is checked twice in this one process."""

import subprocess
import sys
from pathlib import Path

import pytest
from study_support import STUDY, run

from simstudy import InputError
from simstudy.errors import RunError
from simstudy.study.runner import open_study
from simstudy.study.spec.planning import make_manifest
from simstudy.study.store.folder import Store

FILES = {
    "mine.py": """
from math import floor as cut
from pathlib import Path

import numpy as np
import near
import pack.inner
from far import scaled
from scipy import stats

import simstudy

HERE = Path(__file__).parent
TABLE = {"a": 1.0}
TABLE.update(b=2.0)
TABLE["c"] = 3.0
for key in "de":
    TABLE[key] = 4.0
SHAPES = {}
SHAPES.update(noise=stats.norm(0, 5))
RULES = dict()

def fill(table):
    table["f"] = 6.0
    RULES.update(twice=lambda x: 2 * x)

fill(TABLE)
AT_IMPORT = np.loadtxt(HERE / "early.txt")
CACHE = {}

@simstudy.register("mine")
class Mine(simstudy.Method):
    extra: str = "setting.txt"
    shrink: float = 0.0
    gain = 1.0

    def fit(self, sample, seed):
        \"\"\"A docstring.\"\"\"
        import late
        from later import bonus

        CACHE[seed] = path = HERE / "data" / "weights.txt"
        with open("calls.log", "a") as log:
            log.write("fit")
        value = sum(TABLE.values()) + SHAPES["noise"].std() + RULES["twice"](1) + cut(0.5) + AT_IMPORT * self.gain
        value += near.offset() + scaled(1) + pack.inner.DEEP + late.VALUE + bonus()
        value += np.loadtxt(path) + np.loadtxt(self.extra) + np.loadtxt(HERE / f"size_{sample.n}.txt")
        columns = {"estimate": np.full(len(sample.model.parameters), value)}
        return simstudy.Fit(method=self, sample=sample, parameters=sample.model.parameters, columns=columns)

setattr(Mine, "gain", 7.0)

@simstudy.register_population("noise")
class Noise(simstudy.Population):
    slope: float
    variables = ("x1", "x2", "y")

    def draw(self, n, rng):
        return simstudy.Draw({name: near.SPREAD * rng.normal(size=n) for name in self.variables})
""",
    "near.py": "import farther\nSPREAD = 1.5\nUNUSED = 1\n\ndef offset():\n    return 10 + farther.BASE\n",
    "farther.py": "BASE = 20\n",
    "far.py": "FACTORS = []\nFACTORS += [30]\n\ndef scaled(x):\n    return x * FACTORS[0]\n",
    "pack/__init__.py": "",
    "pack/inner.py": "from .leaf import DEEP\n",
    "pack/leaf.py": "DEEP = 40\n",
    "late.py": "VALUE = 50\n",
    "later.py": "def bonus():\n    import latest\n    return 60 + latest.LAST\n",
    "latest.py": "LAST = 70\n",
    "early.txt": "80\n",
    "data/weights.txt": "90\n",
    "setting.txt": "95\n",
    "size_30.txt": "97\n",
}
SMALL = ("methods=mine", "replications=1", "conditions.slope=0.5", "conditions.n=30")
NOISE = ("population=noise", "population.slope=${conditions.slope}")


@pytest.fixture(autouse=True)
def _files():
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def edit(name, old, new):
    assert old in FILES[name]
    Path(name).write_text(FILES[name].replace(old, new))


def register(*overrides, plugins=("mine.py",)):
    study = open_study(STUDY, [*SMALL, *overrides], plugins=plugins)
    Store("a").register(make_manifest(study, dict.fromkeys(study.conditions, 1), []))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("mine.py", "value +=", "value -="),
        ("mine.py", "b=2.0", "b=2.5"),
        ("mine.py", '["c"] = 3.0', '["c"] = 3.5'),
        ("mine.py", '"de"', '"d"'),
        ("mine.py", "norm(0, 5)", "norm(0, 6)"),
        ("mine.py", "6.0", "6.5"),
        ("mine.py", "2 * x", "3 * x"),
        ("mine.py", "floor as", "ceil as"),
        ("mine.py", "import numpy as np", "import numpy.ma as np\nnp.loadtxt = __import__('numpy').loadtxt"),
        ("mine.py", "7.0", "7.5"),
        ("near.py", "10", "11"),
        ("farther.py", "20", "21"),
        ("far.py", "30", "31"),
        ("far.py", "x *", "x +"),
        ("pack/leaf.py", "40", "41"),
        ("late.py", "50", "51"),
        ("later.py", "60", "61"),
        ("latest.py", "70", "71"),
        ("early.txt", "80", "81"),
        ("data/weights.txt", "90", "91"),
        ("setting.txt", "95", "96"),
        ("size_30.txt", "97", "98"),
    ],
)
def test_an_edit_is_refused_at_a_new_level_and_names_the_plugin(name, old, new):
    register()
    edit(name, old, new)
    with pytest.raises(InputError, match="The plugin 'mine' has been edited"):
        register("conditions.n=60")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("mine.py", "\nHERE = ", "\n# a remark\n\nimport os\nHERE  =  "),
        ("mine.py", "A docstring.", "Another."),
        ("mine.py", "CACHE = {}", "CACHE = {}\nOTHER = dict(TABLE)\nprint(TABLE)\nclass Other:\n    size = len(TABLE)"),
        ("near.py", "UNUSED = 1", "UNUSED = 2  # a remark\nclass Other: ..."),
        ("near.py", "1.5", "2.5"),  # only the population uses it
        ("later.py", "def bonus", "OTHER = 1\n\n\ndef bonus"),
    ],
)
def test_an_unrelated_edit_is_accepted(name, old, new):
    register()
    edit(name, old, new)
    register()
    register("conditions.n=60")


def test_a_population_and_a_new_point_of_a_grid_are_held_to_it_but_a_new_label_is_not():
    register(*NOISE, "methods.mine.shrink=[1]")
    edit("late.py", "50", "51")
    with pytest.raises(InputError, match="The plugin 'mine' has been edited"):
        register(*NOISE, "methods.mine.shrink=[2]")
    register(*NOISE, "methods.again.use=mine", "~methods.mine")
    edit("near.py", "1.5", "2.5")
    with pytest.raises(InputError, match="The plugin 'noise' has been edited"):
        register(*NOISE, "conditions.n=60", "methods.again.use=mine", "~methods.mine")


def test_a_plugin_that_stays_loaded_sees_the_edit_too():
    register()
    edit("farther.py", "20", "21")
    with pytest.raises(InputError, match="The plugin 'mine' has been edited"):
        register(plugins=())


def test_a_log_is_no_input_and_another_folder_gets_the_edited_code():
    def estimate(out, *overrides):
        return run(out, *SMALL, *overrides, plugins=["mine.py"]).estimates["estimate"].iloc[-1]

    first = estimate("a")
    assert estimate("a", "replications=2") == first
    edit("farther.py", "20", "21")
    assert estimate("b") == first + 1


def test_a_moved_plugin_is_the_same_plugin(monkeypatch, tmp_path):
    register()
    for name in FILES:
        Path("moved", name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).rename(Path("moved", name))
    Path("a").rename("moved/a")
    monkeypatch.chdir("moved")
    register()


def test_an_edit_during_a_run_stops_it_before_anything_is_saved():
    edit(
        "later.py",
        "    import latest",
        f"    __builtins__['open']({str(Path('late.py').resolve())!r}, 'w').write('VALUE = 0')\n    import latest",
    )
    with pytest.raises(RunError, match=r"late\.py, which a plugin uses, was changed during the run"):
        run("a", *SMALL, plugins=["mine.py"])
    assert not Path("a/chunks").exists()


def test_a_class_without_a_file_is_tracked_through_its_globals():
    """As in a notebook."""
    program = f"""
import simstudy
from simstudy.study.spec.planning import make_manifest
from simstudy.study.runner import open_study
from simstudy.study.store.folder import Store

TABLE = {{"a": 1}}
def helper():
    return TABLE["a"]

@simstudy.register("mine")
class Mine(simstudy.Method):
    def fit(self, sample, seed):
        return helper()

for TABLE["a"] in (1, 1, 2):
    study = open_study({str(STUDY)!r}, {SMALL})
    Store("a").register(make_manifest(study, dict.fromkeys(study.conditions, 1), []))
    print("accepted")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.count("accepted") == 2, done.stderr
    assert "The plugin 'mine' has been edited" in done.stderr
