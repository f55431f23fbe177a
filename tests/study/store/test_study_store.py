import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from study_support import HERE, PROBES, assert_same, check, chunks, run

import simstudy
from simstudy import InputError
from simstudy.study.store.chunks import chunk_schema
from simstudy.study.store.folder import Store, merge


@pytest.fixture
def folder(reference):
    return Path(shutil.copytree(reference.folder, "copy"))


def stored_fits(folder):
    """Counted without simstudy, and with any duplicates."""
    return int((pd.read_parquet(Path(folder, "chunks"))["position"] == 0).sum())


def test_stored_estimates_are_those_of_an_independent_regression(reference):
    assert len(reference.fits) == 4 * 2 * 10
    rows = reference.estimates.set_index(["n", "slope", "replication", "method", "parameter"])
    for condition in check().conditions:
        data, (n, slope) = condition.scenario.draw(3)[0].columns, condition.levels.values()
        expected = np.linalg.lstsq(np.column_stack([data["x1"], data["x2"], np.ones(n)]), data["y"])[0]
        assert rows.loc[(n, slope, 3, "ols", "y~x2"), "estimate"] == pytest.approx(expected[1], abs=1e-12)
        found = rows.loc[(n, slope, 3, "half", "y~x1")]
        assert (found["estimate"], found["truth"]) == pytest.approx((expected[0] / 2, slope), abs=1e-12)


def test_tables_follow_the_contract(reference):
    fits, estimates, keys = reference.fits, reference.estimates, ["n", "slope", "replication", "method"]
    assert list(fits["method"].cat.categories) == ["ols", "half"]
    pd.testing.assert_frame_equal(fits[keys].take(estimates["fit"]).reset_index(drop=True), estimates[keys])
    assert (fits["n_used"] == fits["n"]).all()
    assert fits.groupby(keys[:3])[["checksum", "given_seed"]].nunique().eq(1).all(axis=None)
    assert fits["checksum"].nunique() == 40
    assert reference.design["methods"]["half"]["settings"]["shrink"] == 1


def test_other_tools_read_the_chunks(reference):
    expected = chunk_schema({"n": "integer", "slope": "number"})
    assert all(pq.read_schema(path).equals(expected) for path in chunks(reference.folder))
    raw = pd.read_parquet(reference.folder / "chunks")
    means = [
        table.groupby(["n", "slope", "method", "parameter"])["estimate"].mean() for table in (raw, reference.estimates)
    ]
    assert means[0].to_dict() == pytest.approx(means[1].to_dict())


def test_only_what_is_new_is_computed(folder, reference):
    before = chunks(folder)
    assert_same(run(folder), reference)
    assert chunks(folder) == before
    results = run(folder, "replications=12", "conditions.n=30,45,60", "methods.grid={use:ols,shrink:[2,3]}")
    assert stored_fits(folder) == len(results.fits) == 12 * 6 * 4
    old = results.fits.merge(reference.fits, on=["n", "slope", "replication", "method"])
    assert (old["pid_x"] == old["pid_y"]).all()
    assert list(results.fits["n"].unique()) == [30, 45, 60]
    assert len(run(folder, "methods=half", "replications=2").fits) == 12 * 6 * 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["seed=8"], "seed was 7 and is now 8"),
        (["analysis.model='y ~ x1'"], 'analysis.model lost "y~x2"'),
        (["analysis.model='y ~ x1'", "methods=ml"], 'analysis.model lost "y~x2"'),
        (["analysis.model='y ~ x1'", "conditions.n=90"], 'analysis.model was "y ~ x1 + x2" and is now "y ~ x1"'),
        (["analysis.penalize='y~x1'"], "analysis.penalize"),
        (["methods.half.shrink=2"], "methods.half.settings.shrink was 1 and is now 2"),
        (["methods.half.analysis.model='y ~ x1'"], "methods.half.analysis.model"),
        (["population.model='y ~ ${conditions.slope}*x1 + .1*x2'"], "  - population"),
        (["conditions.s=1", "methods.half.shrink=${conditions.s}"], "conditions.s was absent"),
    ],
)
def test_a_changed_study_is_refused_by_name(folder, overrides, message):
    before = sorted(folder.rglob("*"))
    with pytest.raises(InputError, match=re.escape(message)):
        run(folder, *overrides)
    assert sorted(folder.rglob("*")) == before


def test_spelling_is_no_part_of_the_specification(folder, reference):
    Path("probes.py").write_text(
        PROBES.read_text().replace("slopes = ", "# a remark\n        slopes =  ") + "\nOTHER = 1\n"
    )
    overrides = ("analysis.model='y~x1+x2 # the same'", "methods.half.shrink=1.0", "methods.ols.shrink=0")
    assert_same(run(folder, *overrides, plugins=["probes.py"]), reference)
    assert stored_fits(folder) == 80


def test_a_plugins_code_is_part_of_the_specification(folder):
    Path("probes.py").write_text(PROBES.read_text().replace("(1 + self.shrink)", "(2 + self.shrink)"))
    with pytest.raises(InputError, match=r"methods\.ols\.code lost .*1 \+ self\.shrink"):
        run(folder, plugins=["probes.py"])


POPULATION = """
import numpy as np
from simstudy import Population, register_population
from simstudy.populations.contract import Draw

NOISE = 0.001
x = "unrelated"

def outcome(x, slope, rng):
    return slope * x[0] + NOISE * rng.normal(size=x.shape[1])

if True:
    @register_population("line")
    class Line(Population):
        slope: float
        variables = ("x1", "x2", "y")

        def draw(self, n, rng):
            x = rng.uniform(size=(2, n))
            return Draw({"x1": x[0], "x2": x[1], "y": outcome(x, self.slope, rng)})

        def true_values(self):
            return {"y~x1": self.slope}
"""


def test_a_plugins_population_runs_in_workers_and_what_it_uses_is_tracked():
    def run_with(text):
        Path("line.py").write_text(text)
        return run("a", "population=line", "population.slope=${conditions.slope}", plugins=[PROBES, "line.py"])

    slopes = run_with(POPULATION).estimates.query("method == 'ols' and parameter == 'y~x1'")
    np.testing.assert_allclose(slopes["estimate"], slopes["slope"], atol=0.01)
    assert (slopes["truth"] == slopes["slope"]).all()
    assert run_with(POPULATION.replace("unrelated", "changed")).missing == 0
    with pytest.raises(InputError, match=re.escape('population_code lost "NOISE = 0.001" and gained')):
        run_with(POPULATION.replace("0.001", "0.002"))


@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_damage_is_reported_and_recomputed(folder, reference, damage):
    path = chunks(folder)[0]
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data if damage == "flip" else path.read_bytes()[:-50])
    damaged = simstudy.load(folder)
    assert damaged.missing == 80 - len(damaged.fits) > 0
    assert path.name in damaged.notes[0]
    repaired = run(folder)
    assert path.name in repaired.notes[0]
    assert_same(repaired, reference)
    assert stored_fits(folder) == 80


def test_a_damaged_manifest_never_lets_two_studies_mix(folder):
    next(folder.glob("manifests/*")).write_text("{")
    with pytest.raises(InputError, match="manifest is damaged"):
        simstudy.load(folder)
    results = run(folder, "seed=8", "replications=1")
    assert len(results.fits) == 8
    assert "80 stored fits belong to no plan" in results.notes[-1]


def test_shards_merge_in_any_order_and_duplicates_count_once(folder, reference):
    third = run("a", shard="3/3")
    assert 24 <= len(third.fits) <= 32
    assert third.missing == 80 - len(third.fits)
    run("b", shard="1/3", jobs=2)
    run("a", shard="2/3")
    merge([Path("b"), Path("a")], Path("c"))
    assert stored_fits("c") == 80
    assert_same(simstudy.load("c"), reference)
    merge([Path("c")], folder)
    assert stored_fits(folder) == 160
    assert_same(simstudy.load(folder), reference)
    assert merge([Path("c")], folder) == (0, [])


def test_merge_refuses_another_study(folder):
    run("other", "seed=8", "replications=1", shard="1/1000")
    with pytest.raises(InputError, match="seed was 7 and is now 8"):
        merge([Path("other")], folder)
    assert len(Store(folder).manifests()) == 1


def test_levels_that_are_not_numbers_are_text():
    common = ("replications=1", "conditions.n=30", "conditions.slope=0.5", "methods.half.shrink=${conditions.by.size}")
    results = run("a", *common, "conditions.by=[{size:3},{size:1}]")
    assert list(results.fits["by"].cat.categories) == ['{"size": 3}', '{"size": 1}']
    slopes = results.estimates.query("parameter == 'y~x1'")["estimate"].to_numpy()
    assert slopes / slopes[0] == pytest.approx([1, 1 / 4, 1, 1 / 2])
    assert results.design["methods"]["half"]["settings"]["shrink"] == "${conditions.by.size}"


def test_format_1_stays_readable():
    results = simstudy.load(HERE / "format1")
    assert (len(results.fits), results.missing, results.notes) == (2 * 2 * 3, 0, ())
    expected = pd.read_csv(HERE / "format1" / "estimates.csv")
    found = results.estimates[list(expected)].astype({"method": str, "parameter": str})
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-13, atol=0)
    assert len(results.summary())


def test_a_newer_format_is_refused(folder):
    Store(folder).save("manifests", b'{"format": 999}')
    with pytest.raises(InputError, match="format 999, which needs a newer simstudy"):
        simstudy.load(folder)
