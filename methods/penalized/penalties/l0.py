"""The L0 penalty, which counts the non-zero parameters. Its estimates are those of the best subset."""

from simstudy.methods.penalized.subsets import PowerPenalty
from simstudy.methods.registry import register


@register("l0")
class L0(PowerPenalty):
    formula = "minimize F_ML + λ · the number of non-zero θ"

    @property
    def exponent(self) -> float:
        return 0.0
