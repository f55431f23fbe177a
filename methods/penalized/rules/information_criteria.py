"""λ by the lowest BIC, AIC or extended BIC."""

from simstudy.methods.penalized.tuning import Search, Selection, TuningRule, lowest, tuning_rule


@tuning_rule("bic", "aic", "ebic")
class InformationCriterion(TuningRule):
    def select(self, criterion: str, search: Search) -> Selection:
        return lowest(search.path, search.criteria[criterion])
