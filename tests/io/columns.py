"""Seeded columns as users have them, and the error rates of the checks on them: `python tests/io/columns.py`."""

import numpy as np

from simstudy.io.checks.code_detection import likely_codes, may_hold_codes
from simstudy.io.checks.summary_arithmetic import summaries

SIZES = (30, 100, 300, 2000)


def rating(rng, n, low=1, high=5):
    centre, spread = rng.uniform(0.3, 0.7), rng.uniform(0.2, 0.35)
    return np.clip(np.rint(low + (high - low) * rng.normal(centre, spread, n)), low, high)


HONEST = {
    "z-scores": lambda rng, n: rng.normal(size=n),
    "one decimal": lambda rng, n: rng.normal(rng.uniform(0, 6), 1.3, n).round(1),
    "test scores": lambda rng, n: rng.normal(rng.uniform(20, 110), rng.uniform(5, 20), n).round(),
    "t with 3 df": lambda rng, n: rng.standard_t(3, n).round(2),
    "lognormal incomes": lambda rng, n: rng.lognormal(rng.uniform(3, 11), rng.uniform(0.5, 1.5), n).round(),
    "Pareto incomes": lambda rng, n: ((1 + rng.pareto(rng.uniform(1, 3), n)) * 10 ** rng.uniform(1, 4)).round(),
    "top-coded incomes": lambda rng, n: np.minimum(rng.lognormal(10.5, 0.7, n).round(), 99999),
    "spending with zeros": lambda rng, n: rng.lognormal(5, 1.2, n).round() * (rng.random(n) < 0.4),
    "Poisson counts": lambda rng, n: rng.poisson(rng.uniform(0.3, 8), n),
    "zero-inflated counts": lambda rng, n: rng.poisson(rng.uniform(1, 12), n) * (rng.random(n) < 0.4),
    "negative binomial counts": lambda rng, n: rng.negative_binomial(rng.uniform(0.3, 2), rng.uniform(0.03, 0.6), n),
    "household sizes": lambda rng, n: 1 + rng.poisson(1.5, n),
    "ages": lambda rng, n: np.clip(rng.normal(rng.uniform(40, 75), 14, n).round(), 18, 99),
    "years": lambda rng, n: rng.integers(1950, 2025, n),
    "dummies": lambda rng, n: rng.random(n) < rng.choice([0.01, 0.1, 0.5]),
    "effect codes": lambda rng, n: rng.choice([[-1, 1, 1], [-1, 0, 1]][rng.integers(2)], n),
    "percentages": lambda rng, n: (100 * rng.beta(*rng.uniform(0.2, 4, 2), n)).round(),
    "0 or 100": lambda rng, n: 100 * (rng.random(n) < 0.1),
    "reaction times": lambda rng, n: (rng.normal(400, 50, n) + rng.exponential(150, n)).round(),
    "scores at a ceiling": lambda rng, n: np.minimum(rng.normal(80, 15, n).round(), rng.choice([99, 100])),
    "ratings": lambda rng, n: rating(rng, n, rng.integers(2), rng.choice([4, 5, 7, 9, 10])),
    "bipolar ratings": lambda rng, n: rating(rng, n, -3, 3),
    "differences": lambda rng, n: rating(rng, n, 1, 7) - rating(rng, n, 1, 7),
}
LARGE = [(-999,), (-99, -98), (-9,), (999,), (998, 999), (9999,), (-999, 999), (-9999, -8888, 9999)]
SMALL = [(88,), (77,), (99,), (97, 98, 99), (99.99,), (-8,), (-9, -8, -7), (-99, 99)]
CODED = {
    "1 to 5": (lambda rng, n: rating(rng, n), [*LARGE, *SMALL, (9,), (-1,), (8, 9), (-2, -1), (-1, 9), (9, 99)]),
    "0 or 1": (lambda rng, n: rng.random(n) < 0.4, [*LARGE, *SMALL, (9,), (8, 9)]),
    "0 to 10": (lambda rng, n: rating(rng, n, 0, 10), [*LARGE, *SMALL]),
    "scale scores": (lambda rng, n: np.abs(rng.normal(5, 1.2, n)), [*LARGE, *SMALL, (-1,)]),
    "z-scores": (HONEST["z-scores"], [*LARGE, *SMALL[:5], (-99, 99)]),
    "ages": (lambda rng, n: rng.integers(18, 66, n), [*LARGE, (-1,)]),
    "incomes": (lambda rng, n: rng.lognormal(10, 0.7, n).round(), [(-999,), (-9,), (-1,), (9999998, 9999999)]),
}
STATISTICS = {
    "sums": [np.sum],
    "means": [np.mean],
    "means and SDs": [np.mean, lambda rows, axis: rows.std(axis, ddof=1)],
    "SDs": [lambda rows, axis: rows.std(axis, ddof=1)],
}


def detected(column):
    column = np.asarray(column, dtype=float)
    return likely_codes(column) if may_hold_codes(column[:, None])[0] else []


def false_alarms(kind, repeats, sizes=SIZES):
    rng = np.random.default_rng(1)
    return np.mean([bool(detected(HONEST[kind](rng, n))) for n in sizes for _ in range(repeats)])


def missed_codes(kind, repeats, sizes=SIZES):
    """For each set of codes, the share of columns in which one is not named. They replace 1 value, 3 or 40%."""
    rng = np.random.default_rng(2)
    draw, sets = CODED[kind]

    def misses(codes, n, count):
        column = np.asarray(draw(rng, n), dtype=float)
        column[:count] = np.resize(codes, count)
        return not set(column[:count]) <= set(detected(column))

    return {
        codes: np.mean([misses(codes, n, k) for n in sizes for k in (1, 3, 2 * n // 5) for _ in range(repeats)])
        for codes in sets
    }


def cases(rng, kind, n):
    """Two to eight columns of one kind, whose ranks are correlated. Some tables are sorted or centred."""
    latent = rng.normal(size=(n, 1)) * rng.uniform(0, 2) + rng.normal(size=(n, rng.integers(2, 9)))
    columns = [np.sort(HONEST[kind](rng, n))[scores.argsort().argsort()] for scores in latent.T]
    rows = np.array(columns, dtype=float).T
    if rng.random() < 0.2:
        rows = rows[rows.sum(axis=1).argsort()]
    return rows - rows.mean(axis=0) if rng.random() < 0.1 else rows


def false_summaries(kind, repeats, sizes=(8, *SIZES)):
    rng = np.random.default_rng(3)
    return np.mean([bool(summaries(cases(rng, kind, n), ())) for n in sizes for _ in range(repeats)])


def missed_summaries(kind, statistics, repeats, sizes=SIZES):
    """The share of tables that pass although they end in unlabelled statistics, rounded to two decimals."""
    rng = np.random.default_rng(4)
    tables = [cases(rng, kind, n) for n in sizes for _ in range(repeats)]
    extended = [np.vstack([rows, *(f(rows, axis=0).round(2) for f in STATISTICS[statistics])]) for rows in tables]
    return np.mean([not summaries(rows, ()) for rows in extended])


if __name__ == "__main__":
    print(f"{'Honest data':26}{'as codes':>10}{'as summaries':>14}   missed {', '.join(STATISTICS)}")
    for kind in HONEST:
        missed = "".join(f"{missed_summaries(kind, statistics, 10):8.1%}" for statistics in STATISTICS)
        print(f"{kind:26}{false_alarms(kind, 250):10.2%}{false_summaries(kind, 60):14.2%}{missed}")
    for kind in CODED:
        rates = missed_codes(kind, 8)
        worst = {codes: f"{rate:.0%}" for codes, rate in rates.items() if rate}
        print(f"Missed codes among {kind}: {np.mean(list(rates.values())):.2%}", worst)
