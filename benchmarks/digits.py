"""python -m benchmarks.digits: correct digits on NIST's sets in $STREAMREG_REFERENCE, beside the peers'."""

import json
import os
from pathlib import Path

import streamreg as sr
from tests.support import digits

folder = Path(os.environ["STREAMREG_REFERENCE"]) / "nist"
peers = json.loads((folder / "peers.json").read_text())
print(
    "| Set | streamreg | float64 ceiling | statsmodels QR | statsmodels default | Normal equations "
    "|\n|---|--:|--:|--:|--:|--:|"
)
for name, certified in json.loads((folder / "certified.json").read_text()).items():
    if name in peers and not name.startswith("_"):
        fit = sr.fit(certified["formula"], folder / f"{name}.csv")
        ours = {"coef": digits(fit.coef.values(), certified["coef"]), "se": digits(fit.se.values(), certified["se"])}
        others = (peers[name][each] for each in ("ceiling", "statsmodels_qr", "statsmodels_pinv", "normal_equations"))
        cells = (f"{each['coef']:.1f} / {each['se']:.1f}" for each in (ours, *others))
        print(f"| {name.capitalize()} | {' | '.join(cells)} |")
