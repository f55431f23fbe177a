#!/bin/sh
# How these folders were written. Run it in a copy of this folder, with simstudy at commit 73bf199.
set -e
run() { study=$1; folder=$2; shift 2; simstudy run "$study.yaml" --out "$folder" --plugin plugin.py --jobs 1 "$@"; }
run methods methods
run retired retired
run models models
run levels noisy 'conditions.b=range(0.2,0.35,0.1)' 'methods.shrunk.shrink=range(0.2,0.35,0.1)'
run levels twins
run levels twins 'conditions.b=range(0.2,0.35,0.1)'
run levels pooled
mkdir edited && cp plugin_slopes.py edited && sed 's/1 + self/2 + self/' plugin.py > edited/plugin.py
simstudy run levels.yaml conditions.n=90 --out pooled --plugin edited/plugin.py --jobs 1
python -c "
import simstudy
results = simstudy.load('methods')
results.fits.to_csv('methods/fits.csv', index=False)
results.estimates.to_csv('methods/estimates.csv', index=False)"
