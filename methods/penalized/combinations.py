"""The combinations of a penalty's settings and a model that are refused before any fit."""

import math
from typing import Any

from simstudy.errors import InputError
from simstudy.methods.penalized.tuning import tuning_rules
from simstudy.methods.structure import by_coordinate, by_set
from simstudy.sem.discrepancy import Generative, discrepancy_of
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.exploratory import rotating_blocks

MAX_POINTS = 10_000  # on the grid of several λ


def check_combinations(method: Any, model: Model) -> None:
    penalties, rows = method.penalties, method.row_blocks(model)
    by_coordinate(model, method.row_weights(model)), by_set(model, method.row_weights(model))
    of_coordinate, fusing = by_coordinate(model, rows), set(by_set(model, rows).tolist())
    if (points := math.prod(len(own.lambdas or ()) or own.n_lambdas for own in penalties)) > MAX_POINTS:
        raise InputError(
            f"The blocks have {points:,} combinations of λ, and the limit is {MAX_POINTS:,}. Lower n_lambdas."
        )
    sets = [own.sets(model, model.penalized & (of_coordinate == b)) for b, own in enumerate(penalties)]
    features = {"several blocks": len(penalties) > 1, "pairwise()": bool(fusing)}
    for number, penalty in enumerate(penalties):
        cannot_fuse = not penalty.can_be_a_block or sets[number] or (number in fusing and not penalty.can_fuse)
        _refuse(penalty.name, {"pairwise()": bool(fusing and cannot_fuse)})
        _refuse(penalty.name, {"several blocks": len(penalties) > 1 and not penalty.can_be_a_block})
    if tuning_rules()[method.criterion].selects_sets:
        _refuse(
            f"criterion={method.criterion}",
            features | {f"inference={method.inference}": method.inference not in (None, "split")},
        )
    if rotating_blocks(model) and not model.penalized[model.exploratory_loadings].all():
        raise InputError("A penalty takes the place of an efa() block's rotation. Add all its loadings to 'penalize'.")
    if method.inference in ("debiased", "polyhedral"):
        features = features if method.inference == "polyhedral" else {}
        _refuse(
            f"inference={method.inference}",
            features | {"a factor whose loadings are all penalized": not model.is_anchored(~model.penalized)},
        )
    if method.inference == "polyhedral":
        others = {
            penalties[0].name: penalties[0].name != "lasso",
            f"criterion={method.criterion}": "ic" not in method.criterion,
        }
        _refuse(
            "inference=polyhedral",
            others | {"uls on continuous data": not isinstance(discrepancy_of(model), Generative)},
        )


def _refuse(subject: str, features: dict[str, bool]) -> None:
    for feature in (feature for feature, is_present in features.items() if is_present):
        raise InputError(f"{subject} cannot go with {feature}.")
