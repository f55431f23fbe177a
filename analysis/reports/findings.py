"""What a study found, in sentences that paired differences support. Each names the table that shows it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from simstudy.analysis.measures.ranking import LEAST_PAIRS, Ranking
from simstudy.analysis.reports.caveats import FAILURES, failures
from simstudy.analysis.reports.rounding import condition_text, count_text, series, with_error
from simstudy.analysis.results import Results

HOW_TO_READ = (
    "In each condition the method with the best value leads. Another is clearly worse if their paired difference, on "
    f"at least {LEAST_PAIRS} shared samples, is significant at 5% over all comparisons with that leader. The rest are "
    "among the best. Nothing is adjusted for the number of conditions or measures, and a clear difference can be small."
)
_MAX_NAMED = 3


class Finding(NamedTuple):
    """Some sentences under a heading, and the id of the table from which they follow."""

    heading: str
    text: str
    table: str


def ranking_text(results: Results, rankings: Sequence[Ranking]) -> str:
    """Sentences on which methods are best on one measure, and on where that changes."""
    total = len(rankings)
    if not any(ranking.worse for ranking in rankings):
        return f"No method is clearly better than another in {_some(total, total, 'any')}."
    best = Counter(method for ranking in rankings for method in ranking.best)
    alone = Counter(ranking.leader for ranking in rankings if len(ranking.best) == 1)
    most = max((best[method], alone[method]) for method in best)
    favourites = [method for method in results.methods if (best[method], alone[method]) == most]
    # Two methods that are best equally often, but in different places, are told apart by where that changes.
    places = {method: [method in ranking.best for ranking in rankings] for method in favourites}
    favourites = [method for method in favourites if places[method] == places[favourites[0]]]
    subject = f"{series(favourites)} {'is' if len(favourites) == 1 else 'are'}"
    if most[1] == most[0]:
        sentences = [f"{subject} clearly best in {_some(most[1], total)}."]
    else:
        clearly = f", and clearly best in {most[1]:,}" if most[1] else ""
        sentences = [f"{subject} among the best in {_some(most[0], total)}{clearly}."]
    sentences += _changes(results, rankings, favourites[0])
    compared = {rival.method for ranking in rankings for rival in ranking.rivals}
    if never := [method for method in results.methods if method in compared and method not in best]:
        sentences.append(f"{series(never)} {'is' if len(never) == 1 else 'are'} never among the best.")
    else:
        last, count = Counter(method for ranking in rankings for method in ranking.worse).most_common(1)[0]
        sentences.append(f"{last} is clearly worse than the leader most often, in {count_text(count, 'condition')}.")
    if absent := [method for method in results.methods if method not in {*compared, *best}]:
        sentences.append(f"Not compared, for lack of this measure on the same parameters: {series(absent)}.")
    return " ".join(sentences)


def _changes(results: Results, rankings: Sequence[Ranking], favourite: str) -> Iterator[str]:
    """Yield a sentence for each of the methods that most often lead where the favourite is clearly worse."""
    beaten = [ranking for ranking in rankings if favourite in ranking.worse]
    leaders = Counter(ranking.leader for ranking in beaten).most_common()
    for leader, count in leaders[:_MAX_NAMED]:
        where = _where(results, rankings, [ranking for ranking in beaten if ranking.leader == leader])
        yield f"{leader} leads, and is clearly better than {favourite}, in {count_text(count, 'condition')}{where}."
    if rest := sum(count for _, count in leaders[_MAX_NAMED:]):
        yield f"Others are clearly better than {favourite} in {rest:,} more."


def _where(results: Results, rankings: Sequence[Ranking], chosen: Sequence[Ranking]) -> str:
    """The levels that the chosen conditions share or, failing that, the factor's level in which most of them lie."""
    varying = [name for name in results.varying if len({ranking.condition[name] for ranking in rankings}) > 1]
    first = chosen[0].condition
    if shared := {name: first[name] for name in varying if all(own.condition[name] == first[name] for own in chosen)}:
        there = sum(shared.items() <= ranking.condition.items() for ranking in rankings)
        among = "" if there == len(chosen) else f"of the {there:,} "
        return f" {among}with {condition_text(shared)}"
    ours, everywhere = (
        Counter((name, ranking.condition[name]) for ranking in some for name in varying) for some in (chosen, rankings)
    )
    name, level = top = max(ours, key=lambda key: ours[key] / everywhere[key])
    is_concentrated = ours[top] / everywhere[top] > 1.5 * len(chosen) / len(rankings)
    return f", {ours[top]:,} of them with {condition_text({name: level})}" if is_concentrated else ""


def ranking_rows(results: Results, rankings: Sequence[Ranking]) -> list[list[str]]:
    """For each condition: its levels, the leader's value, and the differences of the best and of the worse from it."""

    def rivals(ranking: Ranking, is_worse: bool) -> str:
        chosen = sorted(
            (own for own in ranking.rivals if own.is_worse == is_worse), key=lambda own: abs(own.difference)
        )
        return "; ".join(f"{own.method} {with_error(own.difference, own.mcse)}" for own in chosen)

    return [
        [
            condition_text({name: ranking.condition[name] for name in results.varying}),
            f"{ranking.leader} {with_error(ranking.value, ranking.mcse)}",
            rivals(ranking, False),
            rivals(ranking, True),
        ]
        for ranking in rankings
    ]


def failure_text(results: Results) -> str:
    """Sentences on which methods failed, how often, and in which condition most."""
    sentences = [f"{results.missing:,} planned fits are not stored yet."] if results.missing else []
    failed, totals = failures(results), results.fits.groupby("method", observed=True).size()
    if failed.empty:
        return " ".join([*sentences, f"All {len(results.fits):,} stored fits converged."])
    by_method = failed.groupby("method", observed=True)["fits"].sum().sort_values(ascending=False, kind="stable")
    for method, count in by_method.head(_MAX_NAMED).items():
        own = failed[failed["method"] == method]
        status = own.groupby("status", observed=True)["fits"].sum().idxmax()
        by_condition = own.groupby(list(results.varying), observed=True, as_index=False)["fits"].sum()
        worst = by_condition.loc[by_condition["fits"].idxmax()]
        where = condition_text({name: by_condition[name][worst.name] for name in results.varying})
        sentences.append(
            f"{method} failed in {count:,} of {totals[method]:,} fits (most often: {FAILURES[status]}), "
            f"with {int(worst['fits']):,} in its worst condition, {where}."
        )
    if rest := by_method.index[_MAX_NAMED:].tolist():
        sentences.append(f"{count_text(by_method.iloc[_MAX_NAMED:].sum(), 'fit')} of {series(rest)} failed too.")
    return " ".join([*sentences, "Failed fits are left out of the comparisons."])


def _some(count: int, total: int, every: str = "all") -> str:
    if total == 1:
        return "the one condition compared"
    return (
        f"{count:,} of {total:,} conditions"
        if count < total
        else f"{every} {'of the ' * (every == 'any')}{total:,} conditions"
    )
