"""The report's findings in plain words."""

import math

import numpy as np
import pyarrow as pa

from streamreg.diagnostics.findings import Findings
from streamreg.formula.expr import Call, column_names, label
from streamreg.models.model import Model
from streamreg.results import tables
from streamreg.results.text import number
from streamreg.stats.moments import COUNT

_EXPLAINED_TERMS = 3


def _logged(expr: object) -> str | None:
    return label(expr.args[0]) if isinstance(expr, Call) and expr.name == "log" else None


def _slopes(model: Model) -> list[str]:
    """The clearest effects of numeric terms that stand alone, so that "other things equal" means something."""
    design = model.design
    estimate, error = (each[0] for each in tables.estimates(model))
    uses = [
        name for block in design.regressors for expr in design.atoms[block.atom] for name in set(column_names(expr))
    ]
    found = []
    for start, block in zip(model.columns.starts, design.regressors, strict=False):
        atom = design.atoms[block.atom]
        if (
            block.keys
            or len(atom) != 1
            or not np.isfinite(estimate[start])
            or any(uses.count(name) > 1 for name in column_names(atom[0]))
        ):
            continue
        cause, change = f"one more unit of {label(atom[0])}", estimate[start]
        if name := _logged(atom[0]):
            cause, change = f"1% more {name}", change * math.log(1.01)
        response, way = label(design.response), "higher" if change > 0 else "lower"
        ratio_of = {"binomial": f"odds of {response}", "poisson": f"expected {response}"}.get(
            design.spec.family, _logged(design.response)
        )
        result = (
            f"{number(abs(math.expm1(min(change, 700))) * 100, 3)}% {way} {ratio_of}"
            if ratio_of
            else f"{response} {way} by {number(abs(change), 3)}"
        )
        strength = abs(estimate[start]) / error[start] if error[start] > 0 else 0
        doubt = " The data are also consistent with no effect." if 0 < strength < 2 else ""
        found.append((strength, f"Other terms being equal, {cause} goes with {result}.{doubt}"))
    return [sentence for _, sentence in sorted(found, reverse=True)[:_EXPLAINED_TERMS]]


@np.errstate(all="ignore")
def about_the_fit(model: Model) -> list[str]:
    figures, response = tables.figures(model), label(model.design.response)
    rows = f"{model.moments.tally[COUNT].sum():,.0f} rows"
    if model.design.by:
        explained = figures["r2"][np.isfinite(figures["r2"])]
        typical = (
            f" In the median group it accounts for {np.median(explained):.1%} of the variation in {response}."
            if len(explained)
            else ""
        )
        return [f"The model was fitted to each of {len(model):,} groups, on {rows} in all.{typical}"]
    if model.design.spec.family != "gaussian":
        opening = (
            f"On {rows}, the model removes {1 - figures['deviance'][0] / figures['null_deviance'][0]:.1%} of the "
            f"deviance of {response}."
        )
    else:
        about = "" if model.design.has_intercept or model.effects else " about zero"
        opening = f"On {rows}, the model accounts for {figures['r2'][0]:.1%} of the variation in {response}{about}."
        if model.effects:
            opening += f" Of what the fixed effects leave, the other terms account for {figures['r2_within'][0]:.1%}."
        if np.isfinite(sigma := figures["sigma"][0]):
            opening += f" A typical error is {number(sigma, 3)}."
    return [opening, *_slopes(model)]


def about_the_residuals(findings: Findings, tests: pa.Table) -> list[str]:
    """With many rows a test rejects any departure, so its size is given too."""
    if not len(tests):
        return []
    (spread, normality), (skewness, kurtosis) = tests.to_pylist(), findings.shape
    lines = []
    if spread["p_value"] is not None and spread["p_value"] < 0.01:
        remedy = (
            "The standard errors allow for that."
            if findings.model.design.spec.is_robust
            else "Robust errors (vcov HC1) allow for that."
        )
        lines.append(
            "The spread of the errors varies with the predictors, which account for "
            f"{spread['statistic'] / findings.profile.powers[0]:.2%} of the variation in their squares. {remedy}"
        )
    elif spread["p_value"] is not None:
        lines.append("There is no clear sign that the spread of the errors varies with the predictors.")
    shape = f"skewness {skewness:.2f} and kurtosis {kurtosis:.2f}, against 0 and 3"
    if normality["p_value"] is not None and normality["p_value"] < 0.01:
        lines.append(f"The errors are not normal ({shape}). That matters most for new-observation intervals.")
    else:
        lines.append(f"The errors are close to normal ({shape}).")
    return lines
