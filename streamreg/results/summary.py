"""The summary of a fit: a heading, the coefficients, the fit statistics and notes."""

import html
from collections import Counter
from dataclasses import dataclass

import numpy as np

from streamreg.arrays import Array
from streamreg.formula.expr import YES, Call, label
from streamreg.models.model import Model
from streamreg.moments.sums import DROPPED, MISSING
from streamreg.names import listing
from streamreg.postestimation.goodness_of_fit import fit_statistics
from streamreg.postestimation.history import History
from streamreg.results import tables, text
from streamreg.results.text import number

SHOWN_GROUPS = 10
_PENALTY_TITLES = {"ridge": "Ridge regression", "lasso": "Lasso", "elastic_net": "Elastic net"}
_STRATEGIES = {
    "stream": "streamed",
    "sql": "summed in the database",
    "spark": "summed on Spark",
    "merge": "merged from shards",
    "refresh": "merged from partitions",
}


@dataclass(frozen=True)
class Summary:
    heading: list[str]
    cells: text.Grid
    numeric: list[bool]
    footing: list[str]

    def __str__(self) -> str:
        heading, footing = ("\n".join(map(text.printable, lines)) for lines in (self.heading, self.footing))
        return "\n\n".join(filter(None, [heading, text.as_text(self.cells, self.numeric), footing]))

    def markdown(self) -> str:
        heading, footing = ("  \n".join(map(text.markdown_text, lines)) for lines in (self.heading, self.footing))
        return "\n\n".join(filter(None, [heading, text.as_markdown(self.cells, self.numeric), footing]))

    def html(self) -> str:
        heading, footing = (
            '<p style="white-space:pre-wrap">' + "<br>".join(map(html.escape, lines)) + "</p>"
            for lines in (self.heading, self.footing)
        )
        return f"<div>{heading}{text.as_html(self.cells, self.numeric)}{footing}</div>"


def method_name(model: Model) -> str:
    if model.penalty is not None:
        return _PENALTY_TITLES[model.penalty.kind]
    if model.design.has_instruments:
        return "Two-stage least squares"
    return "Weighted least squares" if model.design.weights and model.family.is_least_squares else model.family.title


def dropped_rows(model: Model) -> str | None:
    row_counts = model.moments.row_counts.sum(axis=1)
    reasons = [
        f"{name} {count:,.0f}" for name, count in zip(model.design.inputs, row_counts[MISSING:], strict=True) if count
    ]
    parts = (
        [f"{row_counts[DROPPED]:,.0f} dropped for missing values" + (f" ({listing(reasons)})" if reasons else "")]
        if row_counts[DROPPED]
        else []
    )
    if singletons := np.sum(model.statistics.known().get("n_singletons", 0)):
        parts.append(f"{singletons:,.0f} singletons dropped")
    return "; ".join(parts) or None


def heading(model: Model, history: History | None) -> list[str]:
    design, spec = model.design, model.design.spec
    rows = f"{model.n_obs.sum():,.0f} rows, {_STRATEGIES.get(model.strategy, model.strategy)}"
    lines = [
        f"{method_name(model)}: {' '.join(spec.formula.split())}",
        "; ".join(filter(None, [rows, dropped_rows(model)])),
    ]
    options = [
        f"{name}: {value}"
        for name, value in (("Weights", spec.weights), ("Frequency", spec.frequency), ("Offset", spec.offset))
        if value
    ]
    if isinstance(design.response, Call) and design.response.name == YES:
        options.append(f"Event: {label(design.response)} = Yes (or yes, Y, true)")
    if design.declared and design.declared.zones:
        options.append(f"Time zone: {', '.join(f'{zone} for {name}' for name, zone in design.declared.zones.items())}")
    if design.effects:
        sizes = (
            f"{design.key_label(keys)} ({len(effect.weight):,} levels)"
            for keys, effect in zip(design.effects, model.effects, strict=True)
        )
        options.append(f"Fixed effects: {', '.join(sizes)}")
    if model.vcov.is_robust:
        clusters = (
            "" if (count := model.statistics.n_clusters) is None or len(model) > 1 else f", {count[0]:,.0f} clusters"
        )
        options.append(f"Standard errors: {tables.vcov_name(model)}{clusters}")
    if history is not None and (window := history.windowed) is not None and len(window):
        options.append(f"Window: the last {len(window):,} partitions, {window[0].as_py()} to {window[-1].as_py()}")
    return lines + options


def _statistic_lines(model: Model, level: float) -> list[str]:
    known = {name: float(values[0]) for name, values in fit_statistics(model, level).items()}
    shown = {name: number(value) for name, value in known.items()}
    shown |= {name: f"{known[name]:,.0f}" for name in ("df_model", "df_resid")}
    is_centred = model.design.has_intercept or model.design.effects
    df_test = model.statistics.df_test[0]
    p_value = text.p_value(known["f_p_value"])
    p_value = f"p {'< ' + p_value[1:] if p_value.startswith('<') else '= ' + p_value}"
    test = f"F({shown['df_model']}, {df_test:,.0f}) {shown['f_statistic']}"
    if np.isinf(df_test):
        test = f"Wald χ²({shown['df_model']}) {number(known['f_statistic'] * known['df_model'])}"
    lines = [
        [("alpha", "Penalty alpha {}; shrunk coefficients have no classical errors or p-values")],
        [
            (
                "sigma",
                f"σ {{}} ({level * 100:g}% interval {shown['sigma_low']} to {shown['sigma_high']}) on "
                f"{shown['df_resid']} degrees of freedom",
            )
        ],
        [("r2", "R² {}" if is_centred else "R² (uncentred) {}"), ("adj_r2", "adjusted {}"), ("r2_within", "within {}")],
        [("ss_regression", "SSR (regression) {}"), ("ss_error", "ESS (error) {}"), ("ss_total", "TSS (total) {}")],
        [
            ("deviance", f"Deviance {{}} on {shown['df_resid']} degrees of freedom"),
            ("null_deviance", "null deviance {}"),
        ],
        [
            ("f_statistic", f"{test}, {p_value}"),
            (
                "first_stage_f",
                "first-stage F {}" if model.vcov.tests_first_stage else "first-stage F (classical) {}",
            ),
            ("condition_number", "condition number {}"),
        ],
        [("log_likelihood", "Log-likelihood {}"), ("aic", "AIC {}"), ("bic", "BIC {}")],
    ]
    joined = (
        "   ".join(template.format(shown[name]) for name, template in line if not np.isnan(known[name]))
        for line in lines
    )
    return [line[0].upper() + line[1:] if line[0].isascii() else line for line in joined if line]


def _lacks_error(model: Model) -> Array:
    return model.kept & np.isnan(model.std_errors) & (model.penalty is None)


def _cause_of_no_error(model: Model) -> str:
    return "only one cluster for a term" if model.design.clusters else "rows that are fitted exactly"


def notes(model: Model) -> list[str]:
    found = []
    if len(model) == 1:
        if reference := tables.references(model)[0]:
            found.append(f"Reference levels: {reference}")
        if aliased := [
            model.columns.names[at] for at in np.flatnonzero(model.active[0] & ~model.kept[0] & model.fitted[0])
        ]:
            others = "earlier columns and the effects" if model.effects else "earlier columns"
            found.append(f"Aliased, being combinations of {others}: {listing(aliased, 30)}")
        if model.statistics.df_resid[0] == 0:
            found.append("There are as many parameters as rows, so there are no standard errors.")
        elif lacking := [model.columns.names[at] for at in np.flatnonzero(_lacks_error(model)[0])]:
            found.append(f"No standard error, because of {_cause_of_no_error(model)}: {listing(lacking, 30)}")
    elif blank := int(_lacks_error(model).any(axis=1).sum()):
        cause = _cause_of_no_error(model)
        found.append(f"Groups that lack standard errors, because of {cause} or no more rows than parameters: {blank:,}")
    if model.vcov.repaired.any():
        found.append("The two-way clustered covariance had negative eigenvalues, which were set to zero.")
    return found


def coefficient_cells(model: Model, level: float, groups: int = SHOWN_GROUPS) -> tuple[text.Grid, list[bool]]:
    group, table = tables.coefficients(model, level)
    count, width = int((group < groups).sum()), len(model.design.by)
    cells, numeric = text.grid(tables.with_groups(model, group[:count], table.slice(0, count)), width)
    letter = "z" if np.isinf(model.statistics.df_test).any() else "t"
    cells[0][width:] = ["term", "estimate", "std. error", letter, "p", f"{50 - level * 50:g}%", f"{50 + level * 50:g}%"]
    for row, each, statistic in zip(cells[1:], group, table["statistic"].slice(0, count).to_pylist(), strict=False):
        row[width + 1] = row[width + 1] or ("aliased" if model.fitted[each] else "not fitted")
        row[width + 3] = number(statistic, 4) if statistic is None or abs(statistic) < 1e3 else number(statistic)
    stop = width + 2 if model.penalty is not None else None
    return [row[:stop] for row in cells], numeric[:stop]


def summarise(model: Model, history: History | None, level: float = 0.95, grouped: bool = False) -> Summary:
    lines, by = heading(model, history), list(map(label, model.design.by))
    if not grouped:
        return Summary(lines, *coefficient_cells(model, level), _statistic_lines(model, level) + notes(model))
    counts = Counter(tables.statuses(model).to_pylist())
    lines.insert(
        1,
        f"{len(model):,} groups by {', '.join(by)}: "
        + ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items(), key=lambda item: -item[1])),
    )
    more = (
        [f"The first {SHOWN_GROUPS} groups are shown; tidy() and --format csv give them all."]
        if len(model) > SHOWN_GROUPS
        else []
    )
    named = set(tables.references(model)) - {None}
    if named and len(model) > 1:
        levels = named.pop() if len(named) == 1 else "they differ by group; see `reference` in glance()"
        more.append(f"Reference levels: {levels}")
    return Summary(lines, *coefficient_cells(model, level), more + notes(model))
