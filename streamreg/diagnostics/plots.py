"""The figures. They are made without pyplot, so they need no display and leave no state behind."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from streamreg.arrays import Array
from streamreg.combinations import MEAN_INTERVAL, NEW_ROW_INTERVAL, allows
from streamreg.diagnostics import bins
from streamreg.diagnostics.findings import Findings
from streamreg.diagnostics.residuals import plotted_atoms
from streamreg.errors import DataError
from streamreg.formula.design import INTERCEPT
from streamreg.formula.expr import label
from streamreg.models.fitted_values import FittedValues
from streamreg.models.model import Model
from streamreg.moments.rows import Rows
from streamreg.numerics.distributions import normal_quantile
from streamreg.postestimation.prediction import PredictOptions, interval_columns, used_keys
from streamreg.results import tables
from streamreg.results.over_time import rolling
from streamreg.results.text import printable

_INK, _ACCENT, _GREY = "#1f4e79", "#c2410c", "#6b7280"
_DENSITY = LinearSegmentedColormap.from_list("density", ["#dbe7f3", _INK])
MOST_INTERVALS, MOST_TERMS = 40, 6
Named = Iterator[tuple[str, Figure]]


def _literal(text: Any, longest: int = 40) -> str:
    """To matplotlib, a pair of dollar signs would start a formula."""
    text = printable(str(text))
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def _axes(across: str, up: str, height: float = 3.3) -> Any:
    axes = Figure(figsize=(4.8, height), layout="constrained").subplots()
    axes.set(xlabel=_literal(across, 60), ylabel=_literal(up))
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return axes


def _intervals(names: list[Any], rows: list[dict[str, Any]], across: str) -> Figure:
    axes = _axes(across, "", max(1.8, 0.9 + 0.22 * len(rows)))
    estimate, low, high = (
        np.array([row[name] for row in rows], float) for name in ("estimate", "conf_low", "conf_high")
    )
    places = np.arange(len(rows))
    axes.hlines(places, low, high, color=_INK)
    axes.plot(estimate, places, "o", color=_INK, markersize=4)
    if axes.get_xlim()[0] < 0 < axes.get_xlim()[1]:
        axes.axvline(0, color=_GREY, linewidth=0.8)
    axes.set_yticks(places, [_literal(name, 28) for name in names])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    return axes.figure


def _density(axes: Any, across: Array, up: Array, counts: Array) -> None:
    axes.pcolormesh(across, up, np.ma.masked_equal(counts.T, 0), cmap=_DENSITY, norm=PowerNorm(0.5, 0, counts.max()))


def _residuals(findings: Findings, at: int, name: str) -> Figure:
    is_glm = not findings.model.family.is_least_squares
    axes, counts = _axes(name, "Pearson residual" if is_glm else "standardized residual"), findings.bins.counts[at]
    edges = findings.edges(at, bins.ACROSS)
    _density(axes, edges, bins.RESIDUAL_EDGES, counts)
    # Sparse columns are pooled, so that the line shows a trend and not single rows.
    rows, centres = counts.sum(axis=1), (edges[1:] + edges[:-1]) / 2
    pool = (np.cumsum(rows) - rows / 2) // min(200, max(rows.sum() / 12, 1))
    pool = np.unique(pool, return_inverse=True)[1]
    size, across, up = (np.bincount(pool, each) for each in (rows, rows * centres, findings.bins.sums[at]))
    axes.axhline(0, color=_GREY, linewidth=0.8)
    axes.plot(across[size > 0] / size[size > 0], up[size > 0] / size[size > 0], color=_ACCENT, linewidth=1.6)
    used = np.flatnonzero(counts.any(axis=0))
    reach = np.abs(bins.RESIDUAL_EDGES[[used[0], used[-1] + 1]]).max()
    axes.set_ylim(-reach, reach)
    return axes.figure


def _histogram(findings: Findings) -> Figure:
    axes, counts, edges = (
        _axes("standardized residual", "rows"),
        findings.bins.counts[0].sum(axis=0),
        bins.RESIDUAL_EDGES,
    )
    axes.stairs(counts, edges, fill=True, color="#8fb0d1")
    grid = np.linspace(edges[0], edges[-1], 200)
    axes.plot(
        grid,
        counts.sum() * (edges[1] - edges[0]) * np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi),
        color=_ACCENT,
        label="normal",
    )
    axes.legend(frameon=False)
    return axes.figure


def _quantiles(findings: Findings) -> Figure:
    axes, counts = _axes("normal quantile", "standardized residual"), findings.bins.fine
    used = np.flatnonzero(counts)
    expected = normal_quantile((np.cumsum(counts) - counts / 2)[used] / counts.sum())
    axes.plot(expected[[0, -1]], expected[[0, -1]], color=_ACCENT, linewidth=1.2)
    axes.plot(expected, (bins.FINE_EDGES[used] + bins.FINE_EDGES[used + 1]) / 2, ".", color=_INK, markersize=3)
    return axes.figure


def _fitted_line(findings: Findings, atom: int) -> Figure:
    model, design = findings.model, findings.model.design
    axes = _axes(design.atom_label(atom), label(design.response))
    grid = findings.edges(1, bins.ACROSS)
    _density(axes, grid, findings.edges(-1, bins.UP), findings.bins.scatter)
    fitted = FittedValues(model)
    x = fitted.builder.build(Rows([grid if at else np.ones(len(grid)) for at in range(len(design.atoms))]))

    def predict(interval: str | None) -> list[Array]:
        return interval_columns(PredictOptions(model, interval), fitted, x, fitted.linear_predictor(x))

    axes.plot(grid, predict(None)[0], color=_ACCENT, label="fit")
    if allows(model, MEAN_INTERVAL):
        _, low, high = predict("confidence")
        axes.fill_between(grid, low, high, color=_ACCENT, alpha=0.3, linewidth=0, label="95% for the mean")
    if allows(model, MEAN_INTERVAL, NEW_ROW_INTERVAL):
        _, low, high = predict("prediction")
        axes.plot(grid, low, "--", grid, high, "--", color=_ACCENT, linewidth=1)[0].set_label("95% for a new row")
    axes.legend(frameon=False, fontsize=8)
    return axes.figure


def _main_terms(terms: list[str]) -> list[str]:
    return [term for term in dict.fromkeys(terms) if term != INTERCEPT][:MOST_TERMS] or [INTERCEPT]


def _group_name(row: dict[str, Any], columns: list[str]) -> str:
    return ", ".join("NULL" if row[name] is None else str(row[name]) for name in columns)


def _groups(model: Model) -> Named:
    import pyarrow.compute as pc

    table = tables.tidy(model)
    table = table.filter(table["estimate"].is_valid())
    by = table.column_names[: len(model.design.by)]
    for term in _main_terms(pc.unique(table["term"]).to_pylist()):
        own = table.filter(pc.equal(table["term"], term)).sort_by("estimate")
        if len(own) <= MOST_INTERVALS:
            rows = own.to_pylist()
            yield f"{term} by group", _intervals([_group_name(row, by) for row in rows], rows, f"coefficient of {term}")
        else:
            axes = _axes(f"coefficient of {term}", "groups")
            axes.hist(own["estimate"].to_numpy(), 50, color="#8fb0d1")
            yield f"{term} by group", axes.figure


def _over_time(findings: Findings) -> Named:
    import pyarrow.compute as pc

    model, history = findings.model, findings.history
    if history is None or model.effects or len(history.partitions) < 2 or len(model) > 10:
        return
    window = history.window if history.window and history.window < len(history.partitions) else None
    try:
        table = rolling(model, history, window, 0.95)
    except DataError:  # the partitions have no order in time
        return
    by, ends = table.column_names[1 : 1 + len(model.design.by)], pc.unique(table["partition"]).to_pylist()
    places = {end: at for at, end in enumerate(ends)}
    for term in _main_terms(pc.unique(table["term"]).to_pylist()):
        axes = _axes(f"last of {window} partitions" if window else "all partitions up to", term)
        lines: dict[str, list[Any]] = {}
        for row in table.filter(pc.equal(table["term"], term)).to_pylist():
            lines.setdefault(_group_name(row, by), []).append(
                [places[row["partition"]], row["estimate"], row["conf_low"], row["conf_high"]]
            )
        for name, points in lines.items():
            across, estimate, low, high = np.array(points, float).T
            (line,) = axes.plot(across, estimate, label=_literal(name, 20).lstrip("_"), color=None if by else _INK)
            axes.fill_between(across, low, high, color=line.get_color(), alpha=0.18, linewidth=0)
        ticks = np.unique(np.linspace(0, len(ends) - 1, 4).astype(int))
        axes.set_xticks(ticks, [_literal(str(ends[tick]).rpartition("/")[2], 16) for tick in ticks])
        if by:
            axes.legend(frameon=False, fontsize=8)
        yield f"{term} over time", axes.figure


def figures(findings: Findings) -> dict[str, dict[str, Figure]]:
    """Return the figures by section, then by title."""
    model, design = findings.model, findings.model.design
    atoms, fit = plotted_atoms(design), {}
    if not design.by and model.kept.any():
        rows = [row for row in tables.tidy(model).to_pylist() if row["estimate"] is not None]
        rows = ([row for row in rows if row["term"] != INTERCEPT] or rows)[:MOST_INTERVALS]
        fit["Coefficients"] = _intervals([row["term"] for row in rows], rows, "estimate, with its 95% interval")
    if len(atoms) == 1 and not (design.by or used_keys(design) or design.offset_atom):
        fit["Fitted line"] = _fitted_line(findings, atoms[0])
    names = ["fitted value", *map(design.atom_label, atoms)]
    shapes = {"Histogram of residuals": _histogram(findings), "Normal Q-Q plot": _quantiles(findings)}
    return {
        "fit": fit,
        "groups": dict(_groups(model)) if design.by else {},
        "time": dict(_over_time(findings)),
        "residuals": {f"Residuals against {name}": _residuals(findings, at, name) for at, name in enumerate(names)},
        "shape": shapes if model.family.is_least_squares else {},
    }
