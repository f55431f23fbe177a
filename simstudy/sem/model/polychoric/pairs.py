"""The second stage: each pair's polychoric, polyserial or Pearson correlation, by ML given the first stage."""

from collections.abc import Callable, Iterator

import numpy as np

from simstudy.sem.model.polychoric import bivariate
from simstudy.sem.model.polychoric.bivariate import Scorer, Scores
from simstudy.sem.model.polychoric.margins import FAR, Cases, Margins, density, interval_probability

LIMIT = 0.999  # of a correlation's size, as in lavaan
_NUMBERS_AT_ONCE = 100_000
_KEPT_BLOCKS = 20
_STEPS = 60


class Pairs:
    """The correlations `rho` of the variables `first` and `second`, all (pair,), for pairs of one kind."""

    def __init__(
        self, cases: Cases, margins: Margins, first: np.ndarray, second: np.ndarray, kind: Callable[..., Scorer]
    ) -> None:
        self.cases, self.margins, self.first, self.second, self._kind = cases, margins, first, second, kind
        self.blocks, self._scorers = case_blocks(cases), dict[slice, Scorer]()
        self.rho = _solve(self._slope, self._start())
        self._latest: tuple[slice | None, np.ndarray] = None, np.zeros(0)
        self._information, self._on_margins = self._cross_information()

    def influence(self, block: slice) -> np.ndarray:
        """What each case adds to the error of ρ, with the shape (pair, case). It allows for the margins' errors."""
        in_rho = self._latest[1] if self._latest[0] == block else self._case_scores(self.rho, block, False)[0]
        through = self._on_margins @ self.margins.influence[:, block].mT
        return (in_rho - through[self.first, self.second] - through[self.second, self.first]) / self._information

    def _case_scores(self, rho: np.ndarray, block: slice, in_terms: bool) -> Scores:
        terms, seen = self.margins.terms[..., block].swapaxes(0, 1), self.cases.seen[:, block]
        scorer = self._scorers.get(block) or self._kind(terms[:, self.first], terms[:, self.second])
        if len(self._scorers) < _KEPT_BLOCKS:
            self._scorers[block] = scorer
        scores = scorer(rho[:, None], in_terms)
        return scores[0] * (seen[self.first] & seen[self.second]), *scores[1:]

    def _slope(self, rho: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood's derivative in ρ, and the sum of the squared scores."""
        each = ((self._case_scores(rho, block, False)[0], self.cases.weights[block]) for block in self.blocks)
        slope, information = np.sum([(scores @ weights, scores**2 @ weights) for scores, weights in each], axis=0)
        return slope, information

    def _start(self) -> np.ndarray:
        """The covariance of the responses' expected values, over their variances, which is ρ to first order."""
        lower, upper = self.margins.terms.swapaxes(0, 1)
        expected = (density(lower) - density(upper)) / interval_probability(lower, upper)
        expected = np.where(self.cases.thresholds[:, None] > 0, expected, lower) * self.cases.seen
        seen = self.cases.seen.astype(float)
        products = expected @ expected.T / np.maximum(seen @ seen.T, 1)
        variances = np.diag(products)
        return (products[self.first, self.second] / (variances[self.first] * variances[self.second])).clip(-0.9, 0.9)

    def _cross_information(self) -> tuple[np.ndarray, np.ndarray]:
        """Sums of the score in ρ times itself (pair, 1), and times those in the margin (variable, other, parameter)."""
        p, information = len(self.cases.y), np.zeros(len(self.rho))
        on_margins = np.zeros((p, p, self.margins.parameters.shape[1]))
        for block in self.blocks:
            in_rho, in_first, in_second = self._case_scores(self.rho, block, True)
            weighted, products = in_rho * self.cases.weights[block], np.zeros((2, p, p, in_rho.shape[1]))
            products[:, self.first, self.second] = in_first * weighted
            products[:, self.second, self.first] = in_second * weighted
            on_margins += (products @ self.margins.design[:, :, block].swapaxes(0, 1)).sum(axis=0)
            information += np.vecdot(weighted, in_rho)
            self._latest = block, in_rho
        return np.maximum(information, 1e-6)[:, None], on_margins


class TabulatedPairs(Pairs):
    """Ordered variables without predictors, whose cases in one cell of a cross-table have the same scores."""

    def __init__(self, cases: Cases, margins: Margins, first: np.ndarray, second: np.ndarray) -> None:
        self.size = size = cases.thresholds.max() + 1
        cuts = np.where(np.arange(size - 1) < cases.thresholds[:, None], margins.parameters[:, : size - 1], FAR)
        limits = np.pad(cuts.T, ((1, 1), (0, 0)), constant_values=((-FAR, FAR), (0, 0)))[..., None]
        self._cells = bivariate.Rectangles(limits[:, first], limits[:, second], slice(1, -1))
        self.codes = np.where(cases.seen & (cases.thresholds[:, None] > 0), cases.y, size).astype(int)
        counts = np.zeros((len(cuts) * size,) * 2)
        for block in case_blocks(cases):
            dummies = (self.codes[:, None, block] == np.arange(size)[:, None]).reshape(len(counts), -1).astype(float)
            counts += dummies @ dummies.T
        self.counts = counts.reshape(len(cuts), size, len(cuts), size)[first, :, second].transpose(1, 2, 0)
        # As in lavaan, an empty cell of a 2 × 2 table gets half a case, and the margins are kept. Else ρ would be ±1.
        is_binary, corner = (cases.thresholds[first] == 1) & (cases.thresholds[second] == 1), self.counts[:2, :2]
        signs = np.array([[1, -1], [-1, 1]])[..., None]
        corner += is_binary * signs * np.sign(((corner == 0) * signs).sum(axis=(0, 1))) / 2
        super().__init__(cases, margins, first, second, bivariate.both_ordered)

    def _cell_scores(self, rho: np.ndarray, in_terms: bool) -> list[np.ndarray]:
        return [score[..., 0] for score in self._cells(rho[:, None], in_terms)]

    def _case_scores(self, rho: np.ndarray, block: slice, in_terms: bool) -> Scores:
        codes, seen, count = np.minimum(self.codes[:, block], self.size - 1), self.cases.seen[:, block], len(rho)
        cells = (codes * (self.size * count))[self.first] + (codes * count)[self.second] + np.arange(count)[:, None]
        scores = [
            score.reshape(*score.shape[:-3], -1).take(cells, axis=-1) for score in self._cell_scores(rho, in_terms)
        ]
        return scores[0] * (seen[self.first] & seen[self.second]), *scores[1:]

    def _slope(self, rho: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (scores,) = self._cell_scores(rho, False)
        return (self.counts * scores).sum(axis=(0, 1)), (self.counts * scores**2).sum(axis=(0, 1))


def case_blocks(cases: Cases) -> list[slice]:
    """Parts of the cases that are small enough to be handled for all pairs at once."""
    p, n = cases.y.shape
    step = max(50, _NUMBERS_AT_ONCE // p**2)
    return [slice(first, first + step) for first in range(0, n, step)]


def fit_pairs(cases: Cases, margins: Margins) -> Iterator[Pairs]:
    """The pairs of each kind that the variables have."""
    ordered = cases.thresholds > 0
    below = np.tri(len(ordered), k=-1, dtype=bool)
    kinds = {
        bivariate.both_ordered: np.outer(ordered, ordered) & below,
        bivariate.first_ordered: np.outer(ordered, ~ordered),
        bivariate.both_continuous: np.outer(~ordered, ~ordered) & below,
    }
    for kind, chosen in kinds.items():
        if chosen.any():
            first, second = np.nonzero(chosen)
            is_tabulated = kind is bivariate.both_ordered and not cases.x.shape[1]
            yield (
                TabulatedPairs(cases, margins, first, second)
                if is_tabulated
                else Pairs(cases, margins, first, second, kind)
            )


def _solve(slope_at: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], rho: np.ndarray) -> np.ndarray:
    """The ρ within ±LIMIT at which each slope is 0, by secant steps. One that leaves the known bracket halves it."""
    low, high = np.full_like(rho, -LIMIT), np.full_like(rho, LIMIT)
    slope, information = slope_at(rho)
    for _ in range(_STEPS):
        low, high = np.where(slope > 0, rho, low), np.where(slope < 0, rho, high)
        proposal = rho + slope / np.maximum(information, 1e-300)
        is_inside = (low <= proposal) & (proposal <= high)
        step = np.where(is_inside, proposal, (low + high) / 2) - rho
        rho = rho + step
        if (np.abs(step) < np.where(is_inside, 1e-6, 1e-8)).all():  # the error after a secant step is far below it
            break
        before, (slope, outer) = slope, slope_at(rho)
        secant = (before - slope) / np.where(np.abs(step) > 1e-9, step, np.inf)
        information = np.where(secant > 0, secant, outer)
    return rho
