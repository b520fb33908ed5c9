"""python -m benchmarks.chart: draws docs/speed.svg from the table in docs/benchmarks.md."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
TITLES = {
    "tall": "Parquet, 20M × 10",
    "wide": "Parquet, 2M × 100",
    "categorical": "250 dummies, 10M rows",
    "postgresql": "PostgreSQL, 2M × 10",
    "panel": "100,000 effects, clustered",
    "groups": "100,000 separate fits",
    "logit": "Logistic, 10M × 10",
    "lasso_cv": "Cross-validated lasso",
}
NOT_PEERS = ("streamreg", "reading only", "with HC1", "ill-conditioned", "strategy=", "the plain fit")

fastest, workload = {}, None
for line in (DOCS / "benchmarks.md").read_text().splitlines():
    cells = [cell.strip() for cell in line.split("|")[1:-1]]
    if len(cells) == 6:
        workload = cells[0] or workload
        if workload in TITLES and not cells[1].startswith(NOT_PEERS):
            fastest[workload] = min(fastest.get(workload, (float("inf"), "")), (float(cells[4]), cells[1]))

matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "streamreg"})
axes = Figure(figsize=(7.5, 3), layout="constrained").subplots()
ratios, peers = zip(*(fastest[name] for name in TITLES), strict=True)
bars = axes.barh(list(TITLES.values()), ratios, color="#1f4e79")
axes.bar_label(bars, [f"{ratio:.1f}× {peer}" for ratio, peer in zip(ratios, peers, strict=True)], padding=4)
axes.axvline(1, color="#6b7280", linewidth=0.8, zorder=0)
axes.set(xlim=(0, max(ratios) * 1.5), xlabel="times as fast as the fastest peer")
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
axes.figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
