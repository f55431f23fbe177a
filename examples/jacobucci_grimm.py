"""The tables and figures of Jacobucci and Grimm (2018): python examples/jacobucci_grimm.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import simstudy
from simstudy.analysis.diagram import plot_diagram

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)

# Tables 1 and 2: one factor for six of Holzinger and Swineford's tests, with the first three loadings shrunk.
tests = simstudy.holzinger_swineford()[[f"x{i}" for i in range(1, 7)]]
scores, n = (tests - tests.mean()) / tests.std(), len(tests)
loadings = [f"f=~{name}" for name in tests]


def as_published(model, data, method, penalize, **settings):
    """The paper's penalties and priors act on the raw scale."""
    scale = {} if method == "ml" else {"relative": False}
    return simstudy.fit(model, data, method, penalize, seed=1, **scale, **settings)


def one_factor(method, penalize, **settings):
    model = "f =~ x1 + x2 + x3 + x4 + x5 + x6"
    return as_published(model, scores, method, penalize, std_lv=True, meanstructure=True, **settings)


COLUMNS = {  # the paper's λ is half of ours
    "ML": ("ml", {}, [0.418, 0.212, 0.202, 0.851, 0.845, 0.839, 4656.5]),
    "N(0, .01)": ("bayes_ridge", {"variance": 0.01}, [0.309, 0.154, 0.140, 0.835, 0.835, 0.819, 4662.3]),
    "ridge .17": ("ridge", {"lambdas": [0.34]}, [0.308, 0.149, 0.139, 0.832, 0.832, 0.819, 4661.8]),
    "N(0, .005)": ("bayes_ridge", {"variance": 0.005}, [0.244, 0.120, 0.107, 0.830, 0.832, 0.810, 4669.9]),
    "ridge .34": ("ridge", {"lambdas": [0.68]}, [0.246, 0.116, 0.107, 0.833, 0.836, 0.818, 4669.2]),
}
table = pd.DataFrame(index=pd.Index([*loadings, "BIC"], name="parameter"))
for label, (method, settings, printed) in COLUMNS.items():
    fit = one_factor(method, loadings[:3], **settings)
    bic = -2 * fit.measures["logl"] + 18 * np.log(n)  # the paper counts every parameter, however much it is shrunk
    table[f"{label} printed"] = printed
    table[f"{label} ours"] = [*fit.estimates["estimate"][:6].round(3), round(bic, 1)]
table.to_csv(folder / "tables-1-2.csv")

# Figure 1: a normal and a Laplace prior of the same variance.
figure, x = Figure(figsize=(6, 3.2), layout="constrained"), np.linspace(-4, 4, 401)
axes = figure.subplots(subplot_kw={"xlabel": "Parameter", "ylabel": "Density"})
axes.plot(x, stats.norm.pdf(x), label="Normal")
axes.plot(x, stats.laplace.pdf(x, scale=0.5**0.5), "--", label="Laplace")
axes.legend(frameon=False)
figure.savefig(folder / "figure-1.png", dpi=120)

# Figure 2: all six loadings shrunk, by 30 penalties and by the 30 priors that match them.
ml = one_factor("ml", ()).estimates.set_index("parameter")["estimate"][loadings]
figure = Figure(figsize=(9, 6), layout="constrained")
grid = figure.subplots(2, 2, sharex="row", sharey=True)
PANELS = (("ridge", "mean", np.geomspace(0.02, 8, 30)), ("lasso", "mode", np.linspace(0.02, 1.1, 30)))
for (left, right), (penalty, estimate, lambdas) in zip(grid, PANELS, strict=True):
    scales = simstudy.prior_scale(penalty, lambdas, n)
    own = {"variance" if penalty == "ridge" else "scale": scales[0], "sweep": scales.tolist(), "estimate": estimate}
    path = one_factor(penalty, loadings, lambdas=lambdas.tolist()).path
    sweep = one_factor(f"bayes_{penalty}", loadings, max_draws=2000, **own).path  # two modes never converge
    sweep["lambda"] = simstudy.penalty_strength(penalty, sweep["scale"], n)
    for axes, rows, title in ((left, path, penalty), (right, sweep, f"bayes_{penalty}, posterior {estimate}")):
        rows = rows.set_index("lambda")
        axes.plot((rows[loadings] / ml)[rows["status"] != "not_converged"], ".-", label=loadings, linewidth=1)
        axes.axhline(0, color="black", linewidth=0.5)
        axes.set(title=title, xlabel="λ" if axes is left else "The λ that matches the prior")
        axes.set_xscale("log" if penalty == "ridge" else "linear")
    left.set_ylabel("Estimate / ML estimate")
figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
figure.savefig(folder / "figure-2.png", dpi=120)

# Table 3 and Figure 3, on SIMULATED data: the paper's cases are not published, so its ML column is the population.
# It does not give the covariates' distribution. Here they are standard normal, and correlate .3.
COVARIATES = ["fine", "gross", "learn", "control", "interp", "ext", "int", "gk"]
NAMES = [f"{factor}~{name}" for factor in "is" for name in COVARIATES] + ["i~1", "s~1"]
NAMES += [f"s=~y{wave}" for wave in range(2, 7)] + [f"y{wave}~~y{wave}" for wave in range(1, 8)]
NAMES += ["i~~i", "s~~s", "i~~s"]
PRINTED = {
    "ml": """1.73 .53 3.83 -.52 -1.58 -.25 -.63 3.32 1.15 -1.74 .40 -3.55 1.70 -2.36 1.42 12.41 37.52 137.92
        .09 .14 .35 .71 .87 47.44 22.97 65.09 184.01 164.51 77.58 199.94 106.63 301.02 -53.35""",
    "lasso": """1.03 0 3.12 0 -.88 0 0 2.65 .50 -1.04 0 -2.80 1.00 -1.54 .71 11.69 37.50 137.90
        .09 .14 .35 .71 .87 46.09 23.76 66.12 184.72 164.41 77.70 199.73 102.02 297.19 -52.60""",
    "balasso": """1.81 0 2.90 -.11 -.24 .01 -.01 3.34 .05 -.02 0 -.04 -.01 -.03 .01 12.15 37.53 137.84
        .09 .14 .35 .71 .87 46.98 24.09 66.82 184.62 164.84 78.34 200.48 107.86 309.97 -53.65""",
}
table = pd.DataFrame({f"{method} printed": map(float, text.split()) for method, text in PRINTED.items()}, NAMES)
waves = "y1 + y2 + y3 + y4 + y5 + y6 + y7"
fixed = f"i =~ {waves.replace('y', '1*y')}\ns =~ 0*y1 + 1*y7\n"
lines = [f"{a} ~~ {1 if a == b else 0.3}*{b}" for j, a in enumerate(COVARIATES) for b in COVARIATES[j:]]
lines += ["{}~{}*{}".format(name.rpartition("~")[0], value, name.rpartition("~")[2]) for name, value in
          table["ml printed"].items()]  # fmt: skip
simulated = simstudy.simulate(fixed + "\n".join(lines), n=500, seed=2018)
model = fixed + f"s =~ y2 + y3 + y4 + y5 + y6\ni + s ~ 1 + {' + '.join(COVARIATES)}\ni ~~ s\n{waves} ~ 0*1"
fits = {method: as_published(model, simulated, method, "regressions") for method in PRINTED}
for method, fit in fits.items():
    table[f"{method} on simulated data"] = fit.estimates.set_index("parameter")["estimate"].round(2)
table["ml se on simulated data"] = fits["ml"].estimates.set_index("parameter")["se"].round(3)
table.to_csv(folder / "table-3-simulated.csv", index_label="parameter")
figure = plot_diagram(fits["lasso"])
figure.suptitle("The lasso's model, on simulated data")
figure.savefig(folder / "figure-3.png", dpi=120)
