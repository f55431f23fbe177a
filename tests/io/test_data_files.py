"""Users' files and frames give the clean file's sample, or a message that names the cause."""

import re
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simstudy import InputError
from simstudy.io.options import DataWarning

pytestmark = pytest.mark.filterwarnings("error::simstudy.io.options.DataWarning")

FRAME = pd.DataFrame({"a": [1.5, -2.25, 3.0, 4.125, 0.5], "b": [2.0, np.nan, 1.5, 7.0, 3.5], "note": list("vwxyz")})
CLEAN = "a,b,note\n1.5,2,v\n-2.25,NA,w\n3,1.5,x\n4.125,7,y\n0.5,3.5,z\n"
EXPECTED = FRAME[["a", "b"]].to_numpy()
MATRIX = [[2.0, 0.5], [0.5, 3.0]]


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
    with pytest.raises(InputError, match="Column 'b', row 5 holds '#DIV/0!', which is an Excel error"):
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
        (CLEAN + CLEAN, "line 7 holds 'a', so the column names are among the cases"),
        ("0.5,1,u\n" + CLEAN, "names are in line 2, but numbers stand above them in line 1"),
        (CLEAN.replace("note\n", "note\nHeight,Weight,Note\n"), "line 2 holds 'Height'.*second header row"),
        (CLEAN.replace("4.125", "#REF!"), "line 5 holds '#REF!', which is an Excel error"),
        (CLEAN.replace("4.125", "4%"), "line 5 holds '4%'.*without units, percent signs"),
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


def test_missing_value_codes_are_declared(read):
    assert_array_equal(read(CLEAN.replace("NA", "-999.0"), missing_values=-999).groups[0], EXPECTED)
    assert_array_equal(read(CLEAN.replace("NA", "refused"), missing_values=[-9, "refused"]).groups[0], EXPECTED)
    assert_array_equal(read(CLEAN.replace("NA", "refused"), missing_values={"b": "Refused"}).groups[0], EXPECTED)
    with pytest.raises(InputError, match="Column 'b', line 3 holds 'refused'"):
        read(CLEAN.replace("NA", "refused"), missing_values={"a": "refused"})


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


@pytest.mark.parametrize("text", [",a,b\na,1,.25\nb,.25,1\nSD,2,3\n", ",a,b\na,1\nb,.25,1\nmean,0,0\nsd,2,3\n"])
def test_correlations_are_rescaled_by_their_standard_deviations(read, text):
    assert_allclose(read(text, sample_nobs=50, sample_cov_rescale=False).covariances[0], [[4, 1.5], [1.5, 9]])


def test_correlations_alone_are_fitted_only_on_request(read):
    with pytest.raises(InputError, match=r"holds correlations.*row called 'sd'.*unit_variances=true"):
        read("a,b\n1,.5\n.5,1\n", sample_nobs=50)
    sample = read("a,b\n1,.5\n.5,1\n", sample_nobs=50, unit_variances=True)
    assert_allclose(sample.covariances[0], [[0.98, 0.49], [0.49, 0.98]])


def test_groups_that_differ_in_case_stop_the_fit(read, hs):
    hs.loc[3:9, "school"] = "pasteur"
    with pytest.raises(InputError, match=r"Pasteur, pasteur.*row 3.*real_values=\{school:\[Pasteur,pasteur\]\}"):
        read(hs, "x1 ~ x2", group="school")
    sample = read(hs, "x1 ~ x2", group="school", real_values={"school": ["Pasteur", "pasteur"]})
    assert list(sample.counts) == [149, 7, 145]


def test_a_group_can_be_called_na(read, hs):
    frame = hs.assign(region=["EU", "NA"] * 150 + ["EU"])
    assert read(frame, "x1 ~ x2", group="region", real_values="NA").model.groups == ("EU", "NA")


def test_a_factor_hides_the_column_of_its_name(read, hs):
    with pytest.warns(DataWarning, match="not used: x9"):
        assert read(hs, "x9 =~ x1 + x2 + x3").model.columns == ("x1", "x2", "x3")


def with_notes(hs, notes, position, delimiter=","):
    rows = [[*map(str, row)] for row in [("id", "x1", "x4"), *hs[["id", "x1", "x4"]].itertuples(index=False)]]
    for line, fields in enumerate(rows, start=1):
        fields.insert(position, notes.get(line, "note" if line == 1 else "none"))
    return "".join(delimiter.join(fields) + "\n" for fields in rows)


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("position", [0, 2, 3])
@pytest.mark.parametrize(("first", "last"), [(11, 161), (2, 3), (300, 302)])
def test_stray_quotes_are_named(read, hs, delimiter, position, first, last):
    with pytest.raises(InputError, match=f"stray quote in line {first} .* line {last}"):
        read(with_notes(hs, {first: '"tall', last: '6"'}, position, delimiter), "x1 ~ x4")


def test_rows_that_pandas_swallowed_are_noticed(read, hs, tmp_path):
    (path := tmp_path / "notes.csv").write_text(with_notes(hs, {11: '"tall', 161: 'about 6"'}, 3))
    with pytest.raises(InputError, match=r"Column 'note', row 9 holds 151 lines.*stray quote"):
        read(pd.read_csv(path), "x1 ~ x4")


@pytest.mark.parametrize("position", [0, 2, 3])
@pytest.mark.parametrize("text", ["one\ntwo", "well, yes, no, maybe\nred, green, blue, 4\n\nend", "1\n2\n3", '6""\n'])
def test_text_may_run_over_several_lines(read, hs, position, text):
    assert read(with_notes(hs, {11: f'"{text}"'}, position), "x1 ~ x4").n == 301


def workbook(path, frame, stored=None):
    """openpyxl stores no value for a formula, so `stored` puts the type and the value into the sheet's XML."""
    frame.to_excel(path, index=False)
    if stored:
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        sheet, element = "xl/worksheets/sheet1.xml", f'<c r="B5" t="{stored[0]}"><f>3+4</f><v>{stored[1]}</v></c>'
        parts[sheet] = re.sub('<c r="B5".*?</c>', element, parts[sheet].decode()).encode()
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in parts.items():
                archive.writestr(name, content)
    return path


@pytest.mark.parametrize("stored", [None, ("n", 0)])
def test_a_formula_without_a_value_is_named(read, tmp_path, stored):
    with pytest.raises(InputError, match=r"row 5 holds '=3\+4', a formula with no stored value, in cell B5"):
        read(workbook(tmp_path / "data.xlsx", FRAME.replace(7.0, "=3+4"), stored))


@pytest.mark.parametrize(("stored", "value"), [(("n", 7), 7), (("str", ""), np.nan), (("e", "#N/A"), np.nan)])
def test_a_formula_gives_its_stored_value(read, tmp_path, stored, value):
    assert_array_equal(read(workbook(tmp_path / "data.xlsx", FRAME, stored)).groups[0][3, 1], value)


def test_excel_errors_and_formulas_matter_only_in_used_columns(read, tmp_path):
    frame = FRAME.assign(b=FRAME["b"].astype(object).fillna("#N/A"), note=["=A2", "#REF!", "x", "x", "y"])
    path = workbook(tmp_path / "data.xlsx", frame)
    assert_array_equal(read(path).groups[0], EXPECTED)
    with pytest.raises(InputError, match="cell C2"):
        read(path, group="note")


@pytest.mark.parametrize("error", ["#VALUE!", "#NUM!", "#NAME?", "#NULL!"])
def test_excel_errors_are_refused_by_name_or_declared(read, tmp_path, error):
    path = workbook(tmp_path / "data.xlsx", FRAME.assign(b=FRAME["b"].astype(object).fillna(error)))
    with pytest.raises(InputError, match=f"row 3 holds '{re.escape(error)}', which is an Excel error"):
        read(path)
    assert_array_equal(read(path, missing_values=error).groups[0], EXPECTED)


@pytest.mark.parametrize("extra", [1, 2])
def test_a_qualtrics_export(read, saved, extra):
    headers = {
        "a": ["How tall are you,\nroughly?", '{"ImportId":"QID1"}'],
        "b": ["And how heavy?", '{"ImportId":"QID2"}'],
        "ResponseId": ["Response ID", '{"ImportId":"_recordId"}'],
    }
    cases = FRAME.rename(columns={"note": "ResponseId"}).astype(str).fillna("")
    export = pd.concat([pd.DataFrame(headers).head(extra), cases], ignore_index=True)
    assert_array_equal(read(saved(export)).groups[0], EXPECTED)


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ";"])
def test_a_file_without_names(read, tmp_path, delimiter):
    FRAME.assign(note=1).to_csv(path := tmp_path / "data.dat", sep=delimiter, header=False, index=False, na_rep=".")
    with pytest.raises(InputError, match=r"no column names: line 1 holds numbers.*its 3 columns.*names=\["):
        read(path)
    assert_array_equal(read(path, names=["a", "b", "c"]).groups[0], EXPECTED)
    for names in (["a", "b"], ["a", "b", "c", "d"]):
        with pytest.raises(InputError, match=rf"3 cell\(s\) for {len(names)} columns in 'names'"):
            read(path, names=names)


def test_a_text_predictor_is_to_be_recoded(read, saved, hs):
    with pytest.raises(InputError, match=r"text \(male, female\).*as 0 and 1.*group=sex") as refusal:
        read(saved(hs.assign(sex=hs["sex"].map({1: "male", 2: "female"}))), "x1 ~ sex")
    assert "missing" not in str(refusal.value)
