"""Which values of a column are likely to be codes for a missing value.

A code is a conventional number, such as -999 or 88, that the column's other values do not lead up to. Each test asks
how likely an honest column is to look like this one. The limits on those chances trade false alarms against missed
codes, and tests/io/test_missing_codes.py measures both.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammainc

_ONES = [10**digits // 9 for digits in range(2, 13)]  # 11, 111, …
_NINES = [9 * ones for ones in _ONES]
_FRACTIONS = [float(f"{d * whole}.{d * part}") for d in "789" for whole in range(1, 6) for part in range(1, 5)]
_COMMON = [7, 8, 9, *_FRACTIONS, *np.float32(_FRACTIONS).tolist()]
_COMMON += [code for ones in _ONES for code in (7 * ones, 8 * ones, 9 * ones - 2, 9 * ones - 1, 9 * ones)]
_RARE = [code for ones in _ONES for code in (5 * ones, 6 * ones, *range(9 * ones - 9, 9 * ones - 2))]
_ONLY_NEGATIVE = [*range(1, 7), *(10**power for power in range(1, 10)), *(d * n for n in _ONES for d in range(1, 5))]
# Each code's rarity: the rarer a code is, the more evidence it takes.
_CODES = frozendict(
    {-code: 10 for code in _ONLY_NEGATIVE}
    | {sign * code: rarity for codes, rarity in ((_RARE, 10), (_COMMON, 1)) for code in codes for sign in (1, -1)}
)
_INNER_CODES = np.array([sign * nines for nines in _NINES[:8] for sign in (1, -1)], dtype=float)
_TAIL = 20  # cases from which the weight of a tail is estimated
_FAR = 1.5  # times as far from the median as any other value
_REMOTE = 10  # times the range of the other values


class _Frequencies(NamedTuple):
    """A column's distinct values in rising order, and how often each occurs."""

    values: np.ndarray
    counts: np.ndarray

    def part(self, keep: slice | np.ndarray) -> _Frequencies:
        return _Frequencies(self.values[keep], self.counts[keep])

    def mirrored(self) -> _Frequencies:
        return _Frequencies(-self.values[::-1], self.counts[::-1])

    @property
    def step(self) -> float:
        """The resolution of the values: the smallest distance between two, and at most 1."""
        return float(np.diff(self.values).min(initial=1))

    @property
    def median(self) -> float:
        below = self.counts.cumsum()
        return float(self.values[np.searchsorted(below, below[-1] / 2)])


def may_hold_codes(data: np.ndarray) -> np.ndarray:
    """For each column of a cases × columns matrix, whether `likely_codes` could find anything. This test is quick."""
    low, high = np.fmin.reduce(data, initial=np.inf), np.fmax.reduce(data, initial=-np.inf)
    with np.errstate(invalid="ignore"):
        inner = (data > low) & (data < high)
        span = data.max(axis=0, where=inner, initial=-np.inf) - data.min(axis=0, where=inner, initial=np.inf)
        remote = high - low > _REMOTE * span
    at_an_end = [least in _CODES or most in _CODES for least, most in zip(low.tolist(), high.tolist(), strict=True)]
    return remote | at_an_end | (low < -77) | (high > 77)


def likely_codes(column: np.ndarray) -> list[float]:
    """The likely codes in a column, in rising order. They are removed one end at a time, as one may hide another."""
    frequencies, found = _Frequencies(*np.unique(column[np.isfinite(column)], return_counts=True)), []
    while (
        codes := _at_top(frequencies.mirrored(), -1)
        or _at_top(frequencies, 1)
        or _behind_outliers(frequencies)
        or _spikes(frequencies)
    ):
        found += codes
        frequencies = frequencies.part(~np.isin(frequencies.values, codes))
    return sorted(found)


def blends_in(value: float, others: np.ndarray) -> bool:
    """Whether a value lies among a column's other values, or where their tail could well reach."""
    frequencies = _Frequencies(*np.unique(others[np.isfinite(others)], return_counts=True))
    if len(frequencies.values) < 2 or value < 0 <= frequencies.values[0]:
        return False
    if value < frequencies.values[0]:
        value, frequencies = -value, frequencies.mirrored()
    if abs(value) < 10:
        return bool(value <= frequencies.values[-1] + 1)
    return not _is_far(value, frequencies)


def _at_top(frequencies: _Frequencies, sign: int) -> list[float]:
    """The codes above all other values. With a `sign` of -1 the values are mirrored, so the codes are below."""
    values = frequencies.values
    for cut in range(len(values) - 1, 0, -1):
        if sign * values[cut] not in _CODES:
            break
        if _stands_apart(frequencies.part(slice(cut, None)), frequencies.part(slice(cut)), sign):
            return (sign * values[cut:]).tolist()
    return [sign * float(values[-1])] if _is_remote(frequencies) else []


def _behind_outliers(frequencies: _Frequencies) -> list[float]:
    """Codes that lie far out, though one or two other values lie further still."""
    for sign, side in ((1, frequencies), (-1, frequencies.mirrored())):
        for outliers in (1, 2):
            inner = side.part(slice(-outliers))
            if len(inner.values) > 5 and inner.values[-1] >= 77 and (codes := _at_top(inner, sign)):
                below = inner.values[: -len(codes)]
                if inner.values[-len(codes)] - below[-1] > 3 * (below[-1] - below[0]):
                    return codes
    return []


def _stands_apart(codes: _Frequencies, rest: _Frequencies, sign: int) -> bool:
    """Whether conventional codes lie too far above the rest of the column to be values like them."""
    nearest, count, top = float(codes.values[0]), int(codes.counts.sum()), float(rest.values[-1])
    code = sign * nearest
    if nearest < 0:
        return False  # such as 7 as the lowest value
    if len(rest.values) == 1:
        return abs(code) >= 77 and _CODES[code] == 1 and nearest - top > abs(top)
    if code < 0 and top <= 0 and _only_negatives_are_codes(codes, rest):
        return True
    if -12 < code < 0 and _CODES[code] > 1:
        return False
    if abs(code) < 10 and rest.step == 1:
        is_rating = sign == 1 and rest.values[0] >= 1
        has_no_holes = top - rest.values[-2] == 1 or (is_rating and len(rest.values) > 3)
        limit = (0.05 if 9 in codes.values else 0.005) if is_rating else 0.0005
        return has_no_holes and _chance_of_landing(nearest, int(codes.counts.max()), rest) < limit
    rarity = _CODES[code]
    if nearest - top > 3 * (top - rest.values[0]) and (rarity == 1 or count > 1 or abs(top) <= 10):
        return True
    # About ten numbers of each order of magnitude are codes, so an honest value is one by this chance.
    coincidence = min(1, 10 * rarity * rest.step / abs(code))
    # Several equal values at the top may be a ceiling, however unlikely their number is.
    limit = min(1e-4 / coincidence, 0.05 if count > 1 else 1)
    if not _is_far(nearest, rest):
        limit = 1e-6 if rarity == 1 and nearest - top > 3 * rest.step else 0
    return _chance_of_gap(nearest, count, rest) < limit


def _only_negatives_are_codes(codes: _Frequencies, rest: _Frequencies) -> bool:
    """Whether the only negative values of a column are codes, and not half of a bipolar scale or of a contrast.

    Both arguments are mirrored.
    """
    is_centred = abs(codes.values @ codes.counts + rest.values @ rest.counts) < 1e-9
    if is_centred or np.array_equal(codes.values, -rest.values[rest.values < 0][::-1]):
        return False
    if codes.values[0] == 1 and rest.values[-1] == 0 and rest.step == 1:
        # A distribution that reaches below zero thins out. It piles up neither at zero, as counts do, nor at -1.
        zeros, is_wide = rest.counts[-1], -rest.values[0] >= 5 * min(len(codes.values), 3)
        return bool(is_wide and (zeros >= max(10, 0.8 * rest.counts.max()) or codes.counts[0] >= 3 * zeros + 10))
    nearest = float(codes.values[0])
    is_common = _CODES[-nearest] == 1
    is_rating = rest.step == 1 and rest.values[0] >= -10 and (is_common or rest.values[-1] <= -1)
    limit = 0.001 if is_common or nearest == 1 else 1e-5
    if is_rating or (rest.step < 1 and codes.counts[0] > 1):  # among fractions, equal whole numbers are telling
        limit = 0.1
    return _chance_of_landing(nearest, int(codes.counts[0]), rest) < limit


def _chance_of_landing(value: float, count: int, rest: _Frequencies) -> float:
    """The chance that a geometric tail skips every step up to a value, and then puts `count` cases on it.

    With d cases a step at the top of the rest, g steps to the value and a decay of r a step, it is
    exp(−d(r + … + r^(g−1))) · P(Poisson(d·r^g) ≥ count), at the r that makes it largest. A tail does not fall off
    faster than it did on its last step.
    """
    step = rest.step
    if (steps := (value - rest.values[-1]) / step) < 1.5:
        return 1.0
    cases = rest.counts[::-1].cumsum()
    last = min(int(np.searchsorted(cases, 5)), len(cases) - 1)
    density = cases[last] / ((rest.values[-1] - rest.values[-1 - last]) / step + 1)
    if rest.values[-1] - rest.values[-2] == step:
        density = min(density, rest.counts[-1])
    fastest = min(0.5, rest.counts[-1] / rest.counts[-2])
    decay = 1 - np.geomspace(0.1 / min(steps, 1e12), 1 - fastest, 50)
    skipped = density * (decay - decay**steps) / (1 - decay)
    return float((np.exp(-skipped) * gammainc(count, density * decay**steps)).max())


def _chance_of_gap(value: float, count: int, rest: _Frequencies) -> float:
    """The chance that a Pareto tail leaves so wide a gap below its `count` largest cases.

    Let y₁ ≥ y₂ ≥ … be the logarithms of the distances from the median. The spacings Eᵢ = i(yᵢ − yᵢ₊₁) are independent
    and exponential (Rényi's representation), so with k = count and m further spacings the chance is
    (1 + Eₖ / (Eₖ₊₁ + … + Eₖ₊ₘ))^−m. Equal values are spread over their step, since rounding made them equal.
    """
    step, top = rest.step, rest.part(slice(-_TAIL - 1, None))
    spread = [
        level + step * (0.5 - (np.arange(min(cases, _TAIL + 1)) + 0.5) / cases)
        for level, cases in zip(top.values[::-1], top.counts[::-1], strict=True)
    ]
    origin = rest.median - step
    distances = np.append(value - step / 2, np.concatenate(spread)[: min(_TAIL, rest.counts.sum() // 3) + 1]) - origin
    spacings = -np.diff(np.log(distances)) * np.arange(count, count + len(distances) - 1)
    if len(spacings) < 2 or spacings[1:].sum() <= 0:
        return 1.0
    return float((1 + spacings[0] / spacings[1:].sum()) ** -(len(spacings) - 1))


def _is_far(value: float, rest: _Frequencies) -> bool:
    """Whether a value is over `_FAR` times as far above the median as the top of the rest."""
    return bool(value - rest.median > _FAR * (rest.values[-1] + rest.step - rest.median))


def _is_remote(frequencies: _Frequencies) -> bool:
    """Whether the top value is a code of the user's own, such as 1000 or -32768, by its distance alone."""
    values, counts = frequencies
    if len(values) < 6 or values[-1] == 0:
        return False
    return bool(values[-1] - values[-2] > (_REMOTE if counts[-1] > 1 else 1e4) * (values[-2] - values[0]))


def _spikes(frequencies: _Frequencies) -> list[float]:
    """Runs of nines among the other values that are far more frequent than any of those but zero and the two ends."""
    inner = frequencies.part(slice(1, -1))
    nines = np.isin(inner.values, _INNER_CODES)
    others = inner.counts[~nines & (inner.values != 0)]
    if len(others) < 10:
        return []
    return inner.values[nines & (inner.counts >= 3 * others.max() + 2)].tolist()
