"""Chris Brown's Bayesian SEM tutorial, step by step, on a SIMULATED series: python examples/brown.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import simstudy
from simstudy.analysis import check_plots, posterior_plots
from simstudy.analysis.diagram import plot_diagram

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)

# 1. The data. The tutorial's file is not available, so these 21 years are drawn from about its loadings.
#    The catch's errors carry over from year to year, as they did there.
rng, years = np.random.default_rng(1995), pd.RangeIndex(1995, 2016, name="year")
loadings = pd.Series({"streamflow": 0.75, "ndvi": 0.70, "log_cpue": 0.61})
errors = rng.normal(size=(len(years), 3))
for year in range(1, len(years)):
    errors[year, 2] = 0.8 * errors[year - 1, 2] + 0.6 * errors[year, 2]
values = np.outer(rng.normal(size=len(years)), loadings) + errors * np.sqrt(1 - loadings.to_numpy() ** 2)
data = pd.DataFrame(values, years, loadings.index)
data = (data - data.mean()) / data.std()

# 2. The model: one factor of variance 1, which `std_lv` sets below.
model = "condition =~ streamflow + ndvi + log_cpue"

# 3. The tutorial's priors. A later entry overrides an earlier one, and the one-sided prior fixes the factor's sign.
priors = {
    "intercepts": "normal(0, 10)",
    "loadings": "normal(0, 1)",
    "condition=~streamflow": "exponential(1.8)",
    "variances": "exponential(0.1)[sd]",
}

# 4. The fit. The factor's yearly values are integrated out, and recovered in step 8.
fit = simstudy.fit(model, data, "bayes", std_lv=True, meanstructure=True, priors=priors, estimate="median", seed=1)
print(fit)

figures = {
    # 5. Convergence: traces with R-hat and ESS, and pairs, in which a ridge or a second cloud would show.
    "traces": posterior_plots.plot_traces(fit),
    "pairs": posterior_plots.plot_pairs(fit),
    # 6. The loadings: posteriors, and medians on the diagram.
    "violins": posterior_plots.plot_violins(fit),
    "diagram": plot_diagram(fit),
    # 7. Assumptions: normal residuals, linearity, and independence over the years.
    "qq": check_plots.plot_qq(fit),
    "observed": check_plots.plot_observed(fit),
    "autocorrelation": check_plots.plot_autocorrelation(fit),
    # 8. Each year's predictions, with 90% bands.
    "predictions": check_plots.plot_predictions(fit),
}
for name, figure in figures.items():
    figure.suptitle("Simulated data", fontsize=9)
    figure.savefig(folder / f"{name}.png", dpi=100)

# 9. Intervals, and the probability that each loading is positive.
table = fit.estimates.merge(fit.convergence)
table[["parameter", "estimate", "lower", "upper", "p_positive", "rhat", "ess_bulk"]].round(3).to_csv(
    folder / "estimates.csv", index=False
)
