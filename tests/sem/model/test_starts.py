"""Start values follow the data's units, however a factor is scaled."""

import pytest

import simstudy

EFFECTS_CODING = "".join(
    f"f{k} =~ NA*x{3 * k - 2} + a{k}*x{3 * k - 2} + b{k}*x{3 * k - 1} + c{k}*x{3 * k}; a{k} + b{k} + c{k} == 3\n"
    f"x{3 * k - 2} ~ i{k}*1; x{3 * k - 1} ~ j{k}*1; x{3 * k} ~ k{k}*1; f{k} ~ 1; i{k} + j{k} + k{k} == 0\n"
    for k in (1, 2, 3)
)


@pytest.mark.parametrize(
    ("multiple", "shift"), [(1, 0), (15, 100), (100, 500), (1e-3, 0), (-1e4, 1e6), ([1, 10, -3, 50, 1, 2, 1, 1, 9], 5)]
)
def test_effects_coding_gives_lavaans_fit_in_any_units(hs, multiple, shift):
    fit = simstudy.fit(EFFECTS_CODING, hs.filter(regex=r"x\d") * multiple + shift)
    assert fit.status == "ok"
    assert fit.measures["chisq"] == pytest.approx(85.306, abs=1e-3)
