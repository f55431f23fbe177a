"""Which methods are best on a measure in each condition, as far as paired differences can tell."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from simstudy.analysis.measures.definitions import Measure
from simstudy.analysis.measures.jackknife import JackknifeEstimate
from simstudy.analysis.measures.registry import find_measure
from simstudy.analysis.measures.replications import Replications
from simstudy.analysis.measures.summary import Request
from simstudy.analysis.measures.targets import Targets

if TYPE_CHECKING:
    from simstudy.analysis.results import Results

LEAST_PAIRS = 10  # with fewer shared samples, no difference counts as clear
_ALPHA = 0.05


class Rival(NamedTuple):
    """A method beside the leader. `difference` is its value minus the leader's, on the samples that they share."""

    method: str
    difference: float
    mcse: float
    is_worse: bool


class Ranking(NamedTuple):
    """One measure in one condition. The leader is the method with the best value."""

    condition: dict[str, Any]
    leader: str
    value: float
    mcse: float
    rivals: list[Rival]

    @property
    def best(self) -> list[str]:
        """The leader, and the methods that are not clearly worse."""
        return [self.leader, *(rival.method for rival in self.rivals if not rival.is_worse)]

    @property
    def worse(self) -> list[str]:
        return [rival.method for rival in self.rivals if rival.is_worse]


def is_ranked(name: str) -> bool:
    """Whether a measure has a direction in which it gets better."""
    measure = find_measure(name)
    return bool(measure.better) or measure.ideal is not None or name == "coverage"


def rankings(
    results: Results, targets: dict[str, str], rule: str | None, common: bool, admissible: bool
) -> dict[str, list[Ranking]]:
    """For each measure, on its target, the ranking in each condition in which two methods can be compared."""
    found: dict[str, list[Ranking]] = {name: [] for name in targets}
    requests = {name: Request.parse(name, target, rule) for name, target in targets.items()}
    for by_method in results.conditions(common, admissible):
        for name, request in requests.items():
            found[name] += _rank(by_method, request)
    return found


def _rank(by_method: list[Replications], request: Request) -> Iterator[Ranking]:
    """Yield the ranking, if there is one. The methods that take part are most of those whose target is one set."""
    measure = find_measure(request.measures[0])
    comparable: dict[frozenset[str], dict[Replications, JackknifeEstimate]] = {}
    for replications in by_method:
        estimate, members = _estimate(replications, request)
        if estimate and np.isfinite(_loss(measure, replications, estimate.value[0])):
            comparable.setdefault(members, {})[replications] = estimate
    if len(estimates := max(comparable.values(), key=len, default={})) < 2:
        return
    # A method with a few lucky fits must not lead, since nothing could be clearly worse than it.
    leader = min(
        estimates,
        key=lambda own: (estimates[own].n_used[0] < LEAST_PAIRS, _loss(measure, own, estimates[own].value[0])),
    )
    rivals = [_compare(own, leader, request, len(estimates) - 1) for own in estimates if own is not leader]
    yield Ranking(leader.condition, leader.method, estimates[leader].value[0], estimates[leader].mcse[0], rivals)


def _compare(rival: Replications, leader: Replications, request: Request, comparisons: int) -> Rival:
    """A rival is clearly worse if a paired t test says so, at 5% over all of the comparisons with the leader.

    Where a measure has an ideal value, the rival must be further from it on whichever side the leader truly lies.
    """
    measure = find_measure(request.measures[0])
    ours, theirs = _estimate(rival.paired_with(leader), request)[0], _estimate(leader.paired_with(rival), request)[0]
    if ours is None or theirs is None:
        return Rival(rival.method, np.nan, np.nan, False)
    difference = ours.minus(theirs)
    if measure.better:
        gaps = [difference if measure.better == "lower" else theirs.minus(ours)]
    else:
        own, other = ours.values - _ideal(measure, rival), theirs.values - _ideal(measure, leader)
        gaps = [JackknifeEstimate(np.sign(own[0]) * own - side * other, difference.used) for side in (1, -1)]
    pairs = int((ours.used & theirs.used).sum())
    critical = stdtrit(pairs - 1, 1 - _ALPHA / 2 / comparisons)
    is_worse = pairs >= LEAST_PAIRS and all(
        gap.value[0] > max(critical * gap.mcse[0], 1e-4 * abs(theirs.value[0]), 1e-12) for gap in gaps
    )
    return Rival(rival.method, difference.value[0], difference.mcse[0], is_worse)


def _estimate(replications: Replications, request: Request) -> tuple[JackknifeEstimate | None, frozenset[str]]:
    """The measure for its one target, if it is defined, and the parameters in that target."""
    targets = Targets(replications, request.targets)
    (result,) = request.evaluate(replications, targets)
    if not len(result.names) or not result.estimate.n_used[0]:
        return None, frozenset()
    return result.estimate, frozenset(() if find_measure(result.measure).scope == "fit" else targets.members(0))


def _loss(measure: Measure, replications: Replications, value: float) -> float:
    if measure.better:
        return value if measure.better == "lower" else -value
    return abs(value - _ideal(measure, replications))


def _ideal(measure: Measure, replications: Replications) -> float:
    """The measure's ideal value or, for coverage, the level of the method's intervals. NaN if that is unknown."""
    if measure.ideal is not None:
        return measure.ideal
    level = replications.lookup.results.nominal_level(replications.method)
    return np.nan if level is None else level
