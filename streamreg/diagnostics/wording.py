"""The report's findings in plain words."""

import math

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array
from streamreg.diagnostics.findings import Findings
from streamreg.formula.expr import Call, Expr, column_names, label
from streamreg.models.model import Model
from streamreg.postestimation.goodness_of_fit import fit_statistics
from streamreg.results import tables
from streamreg.results.text import number

_EXPLAINED_TERMS = 3


def _name_in_log(expr: Expr) -> str | None:
    return label(expr.args[0]) if isinstance(expr, Call) and expr.name == "log" else None


def _in_words(model: Model, expr: Expr, slopes: Array) -> str:
    """What goes with a small step in one term. Several slopes are those of the groups."""
    cause = f"one more unit of {label(expr)}"
    if name := _name_in_log(expr):
        cause, slopes = f"1% more {name}", slopes * math.log(1.01)
    design, family = model.design, model.family
    response = label(design.response)
    if not family.is_least_squares and family.ratio_of is None:
        response = f"linear predictor of {response}"
    logged = _name_in_log(design.response) if family.is_least_squares else None
    ratio_of = family.ratio_of.format(response) if family.ratio_of else logged

    def change(slope: float) -> str:
        size = f"{number(abs(math.expm1(min(slope, 700))) * 100, 3)}%" if ratio_of else number(abs(slope), 3)
        return f"{size} {'higher' if slope > 0 else 'lower'}"

    sentence = f"{cause} goes with {change(float(np.median(slopes)))} {ratio_of or response}"
    if len(slopes) > 1:
        sentence += f" in the median group; the groups range from {change(slopes.min())} to {change(slopes.max())}"
    has_others = len(design.regressors) - design.has_intercept + len(design.effects) > 1
    return f"Other terms being equal, {sentence}." if has_others else f"{sentence[0].upper()}{sentence[1:]}."


def _slopes(model: Model) -> list[str]:
    """Return the clearest effects of numeric terms that stand alone, for which "all else equal" has a meaning."""
    design = model.design
    estimates, errors = tables.estimates(model)
    uses = [
        name for block in design.regressors for expr in design.atoms[block.atom] for name in set(column_names(expr))
    ]
    found = []
    for start, block in zip(model.columns.starts, design.regressors, strict=False):
        atom, kept = design.atoms[block.atom], model.kept[:, start]
        if (
            block.keys
            or len(atom) != 1
            or not kept.any()
            or any(uses.count(name) > 1 for name in column_names(atom[0]))
        ):
            continue
        slopes = estimates[kept, start]
        strength = float(np.median(np.nan_to_num(np.abs(slopes) / errors[kept, start])))
        doubt = " The data are also consistent with no effect." if 0 < strength < 2 else ""
        found.append((strength, _in_words(model, atom[0], slopes) + doubt))
    return [sentence for _, sentence in sorted(found, reverse=True)[:_EXPLAINED_TERMS]]


@np.errstate(all="ignore")
def about_the_fit(model: Model) -> list[str]:
    statistics, response = fit_statistics(model), label(model.design.response)
    rows = f"{model.n_obs.sum():,.0f} rows"
    if model.design.by:
        explained = statistics["r2"][np.isfinite(statistics["r2"])]
        typical = (
            f" In the median group it accounts for {np.median(explained):.1%} of the variation in {response}."
            if len(explained)
            else ""
        )
        return [f"The model was fitted to each of {len(model):,} groups, on {rows} in all.{typical}", *_slopes(model)]
    if not model.family.is_least_squares:
        opening = (
            f"On {rows}, the model removes {1 - statistics['deviance'][0] / statistics['null_deviance'][0]:.1%} of the "
            f"deviance of {response}."
        )
    else:
        about = "" if model.design.has_intercept or model.effects else " about zero"
        opening = f"On {rows}, the model accounts for {statistics['r2'][0]:.1%} of the variation in {response}{about}."
        if model.effects:
            opening += (
                f" Of what the fixed effects leave, the other terms account for {statistics['r2_within'][0]:.1%}."
            )
        if np.isfinite(sigma := statistics["sigma"][0]):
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
            if findings.model.vcov.is_robust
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
