"""Ordered answers, however a file codes them."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.io.options import Reading
from simstudy.io.samples import prepare
from simstudy.sem.model.polychoric.moments import polychoric_moments
from simstudy.sem.syntax.options import Analysis

MODEL, WORDS = "f =~ y1 + y2 + y3", ["never", "rarely", "Often", "always"]
POPULATION = {"model": "f =~ .7*y1 + .7*y2 + .7*y3", "standardized": True, "likert": {"thresholds": [-1, 0.2, 0.8]}}
CODES = simstudy.simulate(POPULATION, 200, seed=1).astype(int)
LABELS = CODES.map(lambda code: WORDS[code - 1])


def moments(data, ordered=True, model=MODEL, **reading):
    return polychoric_moments(prepare(Analysis(model=model, ordered=ordered), data, Reading(**reading)))[0].vector


@pytest.mark.parametrize(
    ("data", "reading"),
    [
        (CODES - 1, {}),
        (CODES.replace({3: 4, 4: 5}) - 3, {}),
        (LABELS.astype(pd.CategoricalDtype(["unused", *WORDS], ordered=True)), {}),
        ((5 - CODES).astype(pd.CategoricalDtype([4, 3, 2, 1], ordered=True)), {}),
        (5 - CODES, {"categories": [4, 3, 2, 1]}),
        (LABELS.map(lambda word: f" {word.upper()}"), {"categories": WORDS}),
        (LABELS.assign(y2=CODES["y2"]), {"categories": WORDS}),
        (LABELS.assign(y3=CODES["y3"].map(" dcba".__getitem__)), {"categories": {"y*": WORDS, "y3": list("dcba")}}),
    ],
)
def test_every_coding_gives_the_same_moments(data, reading):
    assert moments(data, **reading) == pytest.approx(moments(CODES))


def test_labels_in_a_file_may_be_missing(tmp_path):
    labels, codes = LABELS.copy(), CODES.astype(float)
    labels.iloc[:3, 0], codes.iloc[:3, 0] = ["", "NA", "don't know"], np.nan
    labels.to_csv(tmp_path / "answers.csv", index=False)
    found = moments(tmp_path / "answers.csv", categories=WORDS, missing_values="don't know")
    assert found == pytest.approx(moments(codes))


def test_thresholds_in_the_syntax_make_a_variable_ordered():
    assert moments(CODES, (), MODEL + "\ny1 + y2 + y3 | t1") == pytest.approx(moments(CODES))


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (LABELS, {}, "from the lowest to the highest in categories"),
        (LABELS.astype("category"), {}, "from the lowest to the highest in categories"),
        (LABELS, {"categories": WORDS[:3]}, "'always', which is not among its categories"),
        (LABELS, {"categories": [*WORDS, "often"]}, "name a label twice"),
        (LABELS, {"categories": {"z": WORDS}}, "categories names the column 'z'"),
        (CODES.assign(y2=np.arange(200) % 40), {}, r"at most 20 different values, and these have more: y2 \(40\)"),
        (CODES.assign(y2=1), {}, "constant or empty: y2"),
        (CODES.assign(y2=np.where(CODES.index < 5, 99, CODES["y2"])), {}, "looks like a code"),
        (CODES.cov(), {"sample_nobs": 200}, "'ordered' needs the cases"),
        (CODES, {"ordered": ["y1", "y22"]}, "names no variable: y22"),
        (CODES, {"ordered": "f"}, "these are factors: f"),
        (CODES, {"model": "y1 ~ y2", "ordered": ["y1", "y2"]}, "predictors cannot be ordered"),
        (CODES, {"estimator": "ml"}, "estimator ml cannot go with 'ordered'"),
        (CODES, {"ordered": False, "estimator": "WLSMV"}, "is for ordered variables"),
        (CODES, {"ordered": False, "estimator": "dwls"}, "is for ordered variables"),
        (CODES, {"ordered": False, "parameterization": "theta"}, "is for ordered variables"),
        (CODES, {"missing": "fiml"}, "fiml cannot go with 'ordered'"),
        (CODES, {"meanstructure": False}, "need a mean structure"),
        (CODES, {"model": MODEL + "\ny1 | t4"}, "y1 has 4 categories"),
        (CODES, {"model": MODEL + "\ny1 ~~ 1*y1"}, "set parameterization=theta"),
        (CODES, {"model": MODEL + "\n.p2. == .p3."}, "Use a label of your own"),
        (CODES, {"method": "bayes", "criteria": ["loo", "ppp"]}, "criteria loo cannot go with 'ordered'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, options, words):
    with pytest.raises(simstudy.InputError, match=words):
        simstudy.fit(data=data, **{"model": MODEL, "ordered": True} | options)
