"""Rows that hold the sums, means or other statistics of other rows, told by their arithmetic.

A row is a summary when its values equal a statistic to as many decimals as they show, and a case would hardly do so
by chance. All matrices are rows × variables, with NaN for missing values.
"""

from collections.abc import Collection

import numpy as np

_EDGE = 10  # rows at either end of a table, which may all be summaries
_BY_CHANCE = 1e-5  # for a row at an end; the rows in between share this chance
_BY_CHANCE_IF_LABELLED = 0.01
_SCREENED = 4  # columns
_SCREENED_ROWS = 10_000  # below these, only sums and the last rows are looked for
_MOST_FOUND = 50


def summaries(data: np.ndarray, labelled: Collection[int]) -> dict[int, str]:
    """The statistic that each summary row holds, by position. `labelled` rows have a label such as "Total"."""
    filled = np.flatnonzero(np.isfinite(data).any(axis=1))
    rows = data if len(filled) == len(data) else data[filled]
    if len(rows) < 4:
        return {}
    with np.errstate(all="ignore"):
        found = _of_labelled(rows, np.flatnonzero(np.isin(filled, list(labelled)))) if labelled else {}
        found = {int(filled[i]): kind for i, kind in (found | _of_all_others(rows)).items()}
        for step in (1, -1):
            below = _below_their_cases(rows[::step]) or _sums_of_groups(rows[::step])
            found |= {int(filled[::step][i]): kind for i, kind in below.items()}
    return dict(sorted(found.items()))


def _below_their_cases(rows: np.ndarray) -> dict[int, str]:
    """The summary rows that follow a block of cases, and those that then summarize all the blocks, by position."""
    found: dict[int, str] = {}
    start = 0
    while len(found) < _MOST_FOUND and (first := _first_summary(rows[start:], bool(found))):
        end = start + first
        own = rows[start:end]
        every = rows[[i for i in range(end) if i not in found]] if found else own
        start = end + 1
        for i in range(end, min(end + _EDGE, len(rows))):
            # Beside a summary at the end of the table, the arithmetic is enough for the next.
            limit = 1 if i == end or i >= len(rows) - _EDGE else _BY_CHANCE_IF_LABELLED**2
            if kind := _statistic(rows[i], own, limit) or _statistic(rows[i], every, limit):
                found[i], start = kind, i + 1
    return found


def _first_summary(rows: np.ndarray, expected: bool) -> int | None:
    """The position of the first row that summarizes all above it. It is `expected` if an earlier block had one."""
    candidates = _candidates(rows)
    last = [i for i in candidates if i >= len(rows) - _EDGE]
    for i in candidates[: len(candidates) - len(last)]:
        if _statistic(rows[i], rows[:i], _BY_CHANCE / len(rows) * (100 if expected else 1)):
            return i
    # At the end, a row that could be a case, such as the minima, may be followed by one that could not.
    for own_limit in (0.5, 1):
        for i in last:
            if _statistic(rows[i], rows[:i], own_limit):
                at_the_end = expected or _statistic(rows[-1], rows[:i], 1)
                limit = _BY_CHANCE / (len(rows) - i) ** 2 if at_the_end else _BY_CHANCE / len(rows) / _EDGE
                if any(_statistic(row, rows[:i], limit) for row in rows[i:]):
                    return i
    return None


def _candidates(rows: np.ndarray) -> list[int]:
    """The few rows that are worth testing against all the rows above them."""
    if len(rows) < 4:
        return []
    found = _near_running_statistics(rows[:_SCREENED_ROWS], 1)
    if len(rows) > _SCREENED_ROWS:
        found += _near_running_statistics(rows, len(rows) - _EDGE)
        size = np.abs(np.nan_to_num(rows[:, 0]))
        found += (
            np.flatnonzero(size > _SCREENED_ROWS / 2 * np.median(size[size > 0]))[:1].tolist() if size.any() else []
        )
    return sorted({i for i in found if i > 2})


def _near_running_statistics(rows: np.ndarray, start: int) -> list[int]:
    """The positions, from `start` on, of rows whose first values are near a statistic of the rows above them."""
    screened = np.ascontiguousarray(rows[:, :_SCREENED].T)
    seen = np.isfinite(screened)
    known = np.where(seen, screened, 0)
    count, total, squares = (part.cumsum(axis=1)[:, start - 1 : -1] for part in (seen, known, known**2))
    mean = total / count
    variance = np.maximum(squares - total * mean, 0) / (count - 1)
    deviation = np.sqrt(variance)
    own, blank = screened[:, start:], ~seen[:, start:]
    # Rounding moves a value by less than this. On a short scale of whole numbers, being near the mean is no evidence.
    whole = own == np.rint(own)
    is_short = (deviation < 4) & ((whole | blank).sum(axis=1, keepdims=True) > 0.8 * own.shape[1])
    rounding = np.where(whole & ~is_short, 0.55, np.where(~whole & _decimals_at_most(own, 1), 0.055, 0.0055))
    slack = np.minimum(rounding, deviation / 2) + 1e-3 * deviation
    from_mean, from_total = np.abs(own - mean), np.abs(own - total)
    is_total = from_total <= slack + (from_mean > 3 * deviation) * (0.5 + 0.01 * np.abs(total))
    close = ((from_mean <= slack) | is_total | blank).all(axis=0) & ~blank.all(axis=0)
    inner = np.flatnonzero(close[:-_EDGE])
    if len(inner) > _SCREENED:  # ordinary cases can lie near the mean, so only the nearest are tested
        miss = np.nansum(np.fmin(from_mean[:, inner], from_total[:, inner]) / deviation[:, inner], axis=0)
        inner = inner[np.argsort(miss + (inner < _EDGE))[:_SCREENED]]
    # Any of the last rows may summarize the rows above an earlier one. Axes: statistic, column, first row, later row.
    edge = slice(-_EDGE, None)
    statistics = np.array([part[:, edge] for part in (deviation, variance, mean, total, count)])[..., None]
    tolerance = slack[:, None, edge] + np.zeros_like(statistics)
    tolerance[:2] += statistics[:2] / count[:, edge, None]  # for dividing by n
    is_near = (np.abs(own[:, None, edge] - statistics) <= tolerance) | blank[:, None, edge]
    extremes = np.array([np.fmax.reduce(screened, axis=1), np.fmin.reduce(screened, axis=1)])[..., None]
    is_extreme = ((own[:, edge] == extremes) & ~is_short[:, edge]).all(axis=1).any(axis=0)
    is_first = np.triu(is_near.all(axis=1).any(axis=0)).any(axis=1)
    outer = np.flatnonzero(close[edge] | is_first | is_extreme) + max(len(close) - _EDGE, 0)
    return [start + i for i in (*inner.tolist(), *outer.tolist())]


def _sums_of_groups(rows: np.ndarray) -> dict[int, str]:
    """Last rows that together hold the sums of all the others, as a row for each group does."""
    first = np.nan_to_num(rows[:, 0])
    last = first[::-1][: min(_EDGE, len(rows) // 4)].cumsum()
    for count in np.flatnonzero(np.abs(2 * last - first.sum()) < 0.01 * np.abs(last)) + 1:
        together = np.nansum(rows[-count:], axis=0).round(10)
        if _statistic(together, rows[:-count], _BY_CHANCE / _EDGE**2, roundings=count) == "sums":
            return dict.fromkeys(range(len(rows) - count, len(rows)), "subtotals")
    return {}


def _of_all_others(rows: np.ndarray) -> dict[int, str]:
    """The row of sums that sorting has moved among the cases, if any. It holds half of each column's total."""
    i = int(np.argmax(np.abs(np.nan_to_num(rows[:, 0]))))
    if not abs(2 * rows[i, 0] - np.nansum(rows[:, 0])) <= 0.01 * abs(rows[i, 0]):
        return {}
    kind = _statistic(rows[i], np.delete(rows, i, axis=0), _BY_CHANCE)
    return {i: kind} if kind else {}


def _of_labelled(rows: np.ndarray, labelled: np.ndarray) -> dict[int, str]:
    """Labelled rows that summarize all the cases, or the block of cases above or below them."""
    cases = np.delete(np.arange(len(rows)), labelled)
    if len(cases) < 3:
        return {}
    blocks = np.split(cases, np.flatnonzero(np.diff(cases) > 1) + 1)
    outside = ((labelled < cases[0]) | (labelled > cases[-1])).tolist()
    found, exact = {}, {}
    for i, at_an_end in zip(labelled.tolist(), outside, strict=True):
        if not at_an_end and len(labelled) > 2 * _EDGE:
            continue  # so many labels are a category, or subtotals that their arithmetic alone will show
        after = sum(block[0] < i for block in blocks)
        limit = _BY_CHANCE_IF_LABELLED if at_an_end else _BY_CHANCE_IF_LABELLED / 5 / len(labelled) ** 2
        for block in blocks[max(after - 1, 0) : after + 1] + [cases] * (len(labelled) <= _EDGE or at_an_end):
            if kind := _statistic(rows[i], rows[block], limit):
                found[i] = kind
        if at_an_end and (kind := _statistic(rows[i], rows[cases], 1)):
            exact[i] = kind
    # On a rating scale, `Min` and `Max` look like cases. It takes both to tell.
    return found | exact if len(set(exact.values())) > 1 else found


def _statistic(row: np.ndarray, cases: np.ndarray, limit: float, roundings: int = 1) -> str | None:
    """The statistic of the cases that the row holds, if a case would hold it with a chance of at most `limit`.

    A row that was added up from several rounded rows has as many `roundings`.
    """
    count = np.isfinite(cases).sum(axis=0)
    used = np.isfinite(row) & (count > 1)
    if not used.any():
        return None
    row, cases, count = row[used], cases[:, used], count[used]
    equal = cases == row
    if limit < 1 and equal.all(axis=1).any():
        return None  # a duplicate, or one of several cases that were imputed by the means
    ties = equal.sum(axis=0)
    total, deviation = np.nansum(cases, axis=0), np.nanstd(cases, axis=0, ddof=1)
    sampled = cases[:: len(cases) // 200 + 1]
    mean, places = total / count, _last_place(sampled)
    step, shown = places.min(axis=0), _last_place(row)
    noise = np.where(step < 1, step, 0) / np.sqrt(count)  # the cases may have been rounded after they were summarized
    correction = np.array([np.ones(len(row)), 1 - 1 / count])  # for dividing by n − 1 or by n
    statistics = {
        "sums": (total, noise * count),
        "means": (mean, noise),
        "sums and means": (np.array([total, mean]), noise),
        "standard deviations": (deviation * np.sqrt(correction), noise),
        "variances": (deviation**2 * correction, noise * deviation),
        "numbers": (count, 0),
    }
    # A case can be the highest in every column, though hardly by equalling another case's fractions.
    if limit > _BY_CHANCE * 100 or ((ties == 1) & (step < 1)).all():
        statistics |= {"maxima": (np.nanmax(cases, axis=0), 0), "minima": (np.nanmin(cases, axis=0), 0)}
    if limit > _BY_CHANCE * 100:
        statistics["medians"] = (np.nanmedian(cases, axis=0), 0)
    # The density of cases at the row's values, in a heavy tail, times the share of cases that are as round.
    density = 0.4 / deviation / (1 + ((row - mean) / deviation) ** 2)
    density *= (np.where(shown < step, 0, (places >= shown).sum(axis=0)) + 0.5) / (len(places) + 0.5)
    for kind, (value, error) in statistics.items():
        # The row's values share their number of decimals, unless they were cut to significant digits.
        place = np.minimum(shown, np.maximum(shown.min(), np.abs(row) / 50))
        tolerance = np.where(step < 1, roundings, 1) * place / 2 + error + 1e-7 * np.abs(row)
        if np.atleast_2d(np.abs(row - value) <= tolerance).any(axis=0).all():
            chance = np.fmax(density * 2 * tolerance * _chance_of_new_value(sampled), ties / count)
            if kind != "sums":  # a few cases on a grid of fractions can give another's value exactly
                chance = np.fmax(chance, count**-3.0)
            # Common values are no evidence, however many columns have them, since answers go together.
            if np.where((chance > 0.1) | (ties > 2) & (chance > 0.03) | (deviation == 0), 1, chance).prod() <= limit:
                return kind
    return None


def _chance_of_new_value(cases: np.ndarray) -> np.ndarray:
    """For each column, the share of distinct values. It bounds the chance that a further case holds a new one."""
    return ((np.diff(np.sort(cases, axis=0), axis=0) != 0).sum(axis=0) + 1) / len(cases)


def _decimals_at_most(values: np.ndarray, decimals: int | np.ndarray) -> np.ndarray:
    scaled = values * 10.0**decimals
    return ~(np.abs(scaled - np.rint(scaled)) > 1e-9 + 1e-14 * np.abs(scaled))


def _last_place(values: np.ndarray) -> np.ndarray:
    """The unit of each number's last decimal: 0.01 for 4.25, and 1 for 300 and for NaN."""
    return 10.0 ** -(~_decimals_at_most(values[..., None], np.arange(12))).sum(axis=-1)
