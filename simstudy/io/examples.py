"""Real data that ship with the package. See datasets/CREDITS.txt."""

from importlib.resources import files

import pandas as pd


def holzinger_swineford() -> pd.DataFrame:
    """Nine mental ability tests (x1 to x9) of 301 children in two schools, as lavaan distributes them.

    Holzinger, K., and Swineford, F. (1939). A study in factor analysis: The stability of a bifactor solution.
    """
    with files("simstudy.io").joinpath("datasets", "holzinger_swineford.csv").open("rb") as file:
        return pd.read_csv(file)
