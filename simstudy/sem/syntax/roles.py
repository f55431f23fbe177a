"""The part that each variable plays in a model, from which lavaan's defaults follow."""

from simstudy.sem.syntax.selectors import KINDS
from simstudy.sem.syntax.statements import Entry, Syntax


class Roles:
    """The variables, sorted by the part that each plays."""

    def __init__(self, syntax: Syntax) -> None:
        entries = [term.entry for term in syntax.terms]
        self.latent = syntax.latent
        self.observed = syntax.observed
        # lavaan makes `f =~ 0` an indicator of itself, so that by default it covaries with nothing.
        self.phantoms = {e.lhs for e in syntax.written if e.op == "=~" and e.rhs == "0"}
        self.exploratory = {factor for _, factors in syntax.exploratory for factor in factors}
        self.indicators = {e.rhs for e in entries if e.op == "=~"} | self.phantoms
        self.outcomes = {e.lhs for e in entries if e.op == "~"}
        self.regressors = {e.rhs for e in entries if e.op == "~"}
        self.endogenous = self.indicators | self.outcomes
        self.final = self.outcomes - self.indicators - self.regressors  # outcomes that predict nothing
        # As in lavaan, a predictor whose variance, covariance or mean the text mentions is modelled like any other.
        mentioned = {name for e in entries if e.op not in ("=~", "~") for name in e.ends}
        self.exogenous = tuple(v for v in self.observed if v in self.regressors - self.endogenous - mentioned)

    def kind(self, entry: Entry) -> str:
        """The entry's kind of parameter, as `selectors.CLASSES` spells it."""
        if entry.op != "~~":
            return KINDS[entry.op]
        if entry.is_variance:
            return "variance"
        residual = all(v in self.endogenous and v not in self.latent for v in entry.ends)
        return "residual_covariance" if residual else "covariance"
