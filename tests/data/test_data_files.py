"""Users' files and frames give the clean file's sample, or a message that names the cause."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simstudy import InputError
from simstudy.data.reading import DataWarning, Reading
from simstudy.data.samples import prepare
from simstudy.sem.options import Analysis

pytestmark = pytest.mark.filterwarnings("error::simstudy.data.reading.DataWarning")

FRAME = pd.DataFrame({"a": [1.5, -2.25, 3.0, 4.125, 0.5], "b": [2.0, np.nan, 1.5, 7.0, 3.5], "note": list("vwxyz")})
CLEAN = "a,b,note\n1.5,2,v\n-2.25,NA,w\n3,1.5,x\n4.125,7,y\n0.5,3.5,z\n"
EXPECTED = FRAME[["a", "b"]].to_numpy()
MATRIX = [[2.0, 0.5], [0.5, 3.0]]


@pytest.fixture
def read(tmp_path):
    def read(data, model="a ~~ b", group=None, **options):
        if isinstance(data, str | bytes):
            (tmp_path / "data.csv").write_bytes(data.encode() if isinstance(data, str) else data)
            data = tmp_path / "data.csv"
        return prepare(Analysis(model=model, group=group), data, Reading(**options))

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("NA", ""),
        CLEAN.replace("NA", ".").replace("-", "−"),
        CLEAN.replace(",v", ',"one, and\ntwo"'),
        '"a" "b"\n"1" 1.5 2\n"2" -2.25 NA\n"3" 3 1.5\n"4" 4.125 7\n"5" 0.5 3.5\n',
    ],
)
def test_spellings_of_one_table(read, text):
    sample = read(text)
    assert_array_equal(sample.groups[0], EXPECTED)
    assert sample.dropped == 0


WRITERS = {
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
    "parquet": lambda path: FRAME.set_index("a").to_parquet(path),
    "dta": lambda path: FRAME.to_stata(path, write_index=False),
    "sav": lambda path: pyreadstat.write_sav(FRAME.fillna(-9), str(path), missing_ranges={"b": [-9]}),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_other_formats(read, tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    WRITERS[suffix](path)
    assert_array_equal(read(path).groups[0], EXPECTED)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match="Cannot read"):
        read(path)


def test_excel_sheets_and_failed_formulas(read, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as book:
        FRAME.replace(7.0, "#DIV/0!").to_excel(book, sheet_name="draft", index=False)
        FRAME.to_excel(book, sheet_name="final", index=False)
    with pytest.raises(InputError, match=r"Several sheets.*draft, final"):
        read(path)
    with pytest.raises(InputError, match="Column 'b', row 5 holds '#error'"):
        read(path, sheet="draft")
    assert_array_equal(read(path, sheet="final").groups[0], EXPECTED)


@pytest.mark.parametrize("data", [FRAME.convert_dtypes(), FRAME.astype(object), FRAME.to_dict("list")])
def test_frames_and_mappings(read, data):
    assert_array_equal(read(data).groups[0], EXPECTED)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.replace("4.125", "four"), "Column 'a', line 5 holds 'four'"),
        (CLEAN.replace("4.125", '"4,125"'), "line 5 holds '4,125', but the decimal mark is a point"),
        (CLEAN.replace("4.125", "4,125"), "Line 5 of the data has 4 cell"),
        (CLEAN.replace("4.125,", ""), "Line 5 of the data has 2 cell"),
        (CLEAN.replace("4.125,7,y", "4,125,7,"), "Line 5 of the data has 4 cell"),
        ("a b\n2\n.5 3\n", "sample_nobs"),
        (CLEAN.replace(",w", ',"w'), "Line 3.*stray quote"),
        (CLEAN.replace("note", "b"), "more than one column called: b"),
        (CLEAN.replace("a,", "A,", 1), "lack these variables of the model: a. Did you mean 'A'"),
        (CLEAN + "6.875,14,Total\n", "Line 7 of the data says 'Total'"),
        ('a,b\n"1,200",2\n3,1\n5,5\n', "set decimal=comma"),
        ("a;b\n1.200;2\n3;1\n5;5\n", "set decimal=point"),
        (CLEAN.replace("v", "é").encode("cp1252"), "encoding=cp1252"),
        ("", "empty"),
        ("a,b\n", "no rows"),
        (",a,b\na,2,.5\nb,.5,3\n", "sample_nobs"),
        (FRAME.assign(a=1), "constant or empty: a"),
        (FRAME.assign(b=FRAME["a"]), "copies.*: a, b"),
        (FRAME.assign(a=pd.date_range("2020", periods=5)), "Column 'a', row 0 holds '2020"),
        (FRAME.replace(7.0, np.inf), "Infinite values in: b"),
        (EXPECTED, "DataFrame"),
    ],
)
def test_refusals(read, data, message):
    with pytest.raises(InputError, match=message):
        read(data)


def test_options_settle_what_is_ambiguous(read):
    assert read('a,b\n"1,200",2\n3,1\n5,5\n', decimal="comma").groups[0][0, 0] == 1.2
    assert_array_equal(read(CLEAN.encode("utf-16"), encoding="utf-16").groups[0], EXPECTED)


def test_missing_value_codes_are_declared_or_pointed_out(read):
    assert_array_equal(read(CLEAN.replace("NA", "-999.0"), missing_values=-999).groups[0], EXPECTED)
    assert_array_equal(read(CLEAN.replace("NA", "refused"), missing_values=[-9, "refused"]).groups[0], EXPECTED)
    with pytest.warns(DataWarning, match="Column 'b' holds -999"):
        assert read(CLEAN.replace("NA", "-999")).groups[0][1, 1] == -999


def test_a_title_is_skipped_with_a_warning(read):
    with pytest.warns(DataWarning, match="names are in line 3"):
        assert_array_equal(read("Study 2, wave 1\n\n" + CLEAN).groups[0], EXPECTED)


def test_group_labels_that_look_alike_are_one_group(read, hs):
    spellings = ["É cole", "E\u0301 cole", " É\u00a0cole"]
    frame = hs.assign(site=[spellings[row % 3] if row < 150 else "other" for row in range(301)])
    assert read(frame, "x1 ~ x2", group="site").model.groups == ("É cole", "other")


def test_groups_come_in_order_of_appearance(read, hs):
    frame = hs.assign(code=3.0 - hs["sex"])
    frame.loc[5, "code"] = np.nan
    with pytest.warns(DataWarning, match="1 of 301 cases"):
        sample = read(frame, "x1 ~ x2", group="code")
    assert sample.model.groups == ("2", "1")
    assert list(sample.counts) == [(frame["code"] == code).sum() for code in (2, 1)]


@pytest.mark.parametrize(
    "data",
    [
        ",a,b\na,2,.5\nb,.5,3\n",
        "b,a\n3,.5\n.5,2\n",
        "name,a,b\nb,.5,3\na,2,\n",
        "a b\n2\n.5 3\n",
        "b,a,\n.5,2,a\n3,.5,b\n",
        "a b\na 2 .5\nb .5 3\n",
        pd.DataFrame(MATRIX, index=["a", "b"], columns=["a", "b"]),
    ],
)
def test_a_covariance_matrix_is_rescaled_to_n(read, data):
    sample = read(data, sample_nobs=50)
    assert sample.n == 50
    assert_allclose(sample.covariances[0], np.multiply(MATRIX, 49 / 50))


def test_covariances_and_means_by_group_equal_the_cases(read, hs):
    schools = {name: cases[["x1", "x2"]] for name, cases in hs.groupby("school", sort=False)}
    matrices = {name: pd.concat([cases.cov(), cases.agg(["mean"])]) for name, cases in schools.items()}
    given, cases = read(matrices, "x1 ~ x2", sample_nobs=[156, 145]), read(hs, "x1 ~ x2", group="school")
    assert given.model.parameters == cases.model.parameters
    assert_allclose(given.means, cases.means)
    assert_allclose(given.covariances, cases.covariances)


@pytest.mark.parametrize(
    ("text", "model", "message"),
    [
        ("a,b\n2,.4\n.5,3\n", "a ~~ b", "not symmetric for a and b"),
        ("a,b\n2,5\n5,3\n", "a ~~ b", "not positive definite"),
        ("a,b\n2,.5\n.5,3\n", "a ~ 1 + b", "means are needed"),
        (CLEAN, "a ~~ b", "must be a covariance matrix"),
    ],
)
def test_covariance_refusals(read, text, model, message):
    with pytest.raises(InputError, match=message):
        read(text, model, sample_nobs=50)
