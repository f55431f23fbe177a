"""How often each method converges at its default settings:

    python benchmarks/convergence.py [REPLICATIONS [STUDY [KEY=VALUE ...]]]

The studies in convergence/ are the three workloads' populations and three hard cases. Results are kept in runs/, so
an interrupted run goes on where it stopped.
"""

import sys
from pathlib import Path

import pandas as pd

import simstudy
from simstudy.methods.registry import method_names

if __name__ == "__main__":
    names, overrides = sys.argv[2:3], [f"replications={(sys.argv[1:2] or [200])[0]}", *sys.argv[3:]]
    for study in sorted(Path(__file__).with_name("convergence").glob("*.yaml")):
        if not names or study.stem in names:
            fits = simstudy.run(study, overrides, out=f"runs/convergence/{study.stem}").fits
            by_method = fits.assign(ok=fits["status"] == "ok").groupby("method", observed=True)
            table = {"converged %": 100 * by_method["ok"].mean(), "seconds": by_method["seconds"].mean()}
            if "divergences" in fits:
                table["divergent %"] = 100 * by_method["divergences"].sum() / by_method["draws"].sum()
            print(f"\n{study.stem}\n{pd.DataFrame(table).reindex(method_names()).round(4)}", flush=True)
