"""Least squares with classical errors: one pass, then algebra."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import DataError
from streamreg.estimators.solution import TRUSTED, Estimates, estimate_system, joined
from streamreg.execution.in_database import InDatabase
from streamreg.execution.scan import Scan
from streamreg.execution.threads import in_order
from streamreg.formula.columns import Columns
from streamreg.formula.design import Design
from streamreg.formula.expr import label
from streamreg.formula.key_check import check_key
from streamreg.models.model import Model
from streamreg.models.normal_equations import NormalEquations, total_squares
from streamreg.moments.levels import Lookup
from streamreg.moments.sums import COUNT, DROPPED, MISSING, Moments, merge
from streamreg.numerics.solve import diagonal
from streamreg.numerics.vcov_factors import wald


@dataclass(frozen=True)
class Solved:
    moments: Moments
    system: NormalEquations
    estimates: Estimates
    needed_exact_sums: bool = False

    @property
    def untrusted(self) -> Array:
        """Groups whose float64 sums cannot give the promised digits."""
        return ~(self.estimates.error_growth <= TRUSTED)


class NoRowsError(DataError):
    moments: Moments


def require_rows(design: Design, moments: Moments) -> None:
    if moments.row_counts[COUNT].sum() > 0:
        return
    error = NoRowsError("There are no rows to fit. Check the source, `where` and the weights.")
    if dropped := moments.row_counts[DROPPED].sum():
        worst = list(design.inputs)[int(moments.row_counts[MISSING:].sum(axis=1).argmax())]
        error = NoRowsError(
            f"No rows are left: all {dropped:,.0f} have a missing value, most often in {worst!r}. "
            "Leave that column out."
        )
    error.moments = moments
    raise error


def check_keys(design: Design, moments: Moments) -> None:
    for key, values in moments.levels.items():
        check_key(label(design.keys[key]), values)
    for expr, values in zip(design.by[::-1], moments.groups[::-1], strict=False):
        check_key(label(expr), values)


def solved(design: Design, moments: Moments, threads: int = 1, center: Array | None = None) -> Solved:
    require_rows(design, moments)
    check_keys(design, moments)
    moments = moments.sort(design.group_orders)
    system = NormalEquations.of(Columns.of(design, moments), moments, center)
    slabs = list(system.slabs())
    parts = in_order(lambda groups: estimate_system(system, groups), slabs, threads if len(slabs) > 1 else 1)
    return Solved(moments, system, joined(list(parts)))


def streamed(scan: Scan) -> Solved:
    """Float64 sums first. The groups for which they prove too coarse, if any, are read again and summed exactly."""
    design, threads = scan.design, scan.execution.workers
    exact = not scan.source.cheap_to_read and (bool(scan.groups) or len(design.layout.tables) > 1)
    first = solved(design, scan.moments(exact), threads)
    if exact or not first.untrusted.any():
        return replace(first, needed_exact_sums=exact)
    if not scan.source.cheap_to_read:
        return first  # with no keys, each run of rows has passed a stricter test of its own
    if not scan.executor.has_same_rows:
        return replace(solved(design, scan.over(scan.source).moments(True), threads), needed_exact_sums=True)
    trusted, doubted = (first.moments.select(np.flatnonzero(mask)) for mask in (~first.untrusted, first.untrusted))
    lookup = Lookup(doubted.groups)
    again = scan.moments(True, lambda rows: rows.in_groups(lambda groups, size: lookup.find(groups, size) >= 0))
    return replace(solved(design, merge([trusted, again]), threads), needed_exact_sums=True)


def _better_shift(moments: Moments, shift: Sequence[float]) -> list[float] | None:
    """The means, if the first rows proved to be far from typical."""
    atoms, weight = range(1, len(shift)), moments.sum(0, 0)[0].sum()
    means, squares = (
        np.array([moments.sum(atom * is_square, atom)[0].sum() for atom in atoms]) / weight for is_square in (0, 1)
    )
    return [0.0, *means.tolist()] if ((means - shift[1:]) ** 2 > 4 * np.abs(squares - means**2)).any() else None


def in_database(scan: Scan, plan: InDatabase) -> Solved | None:
    """None if the strategy is auto and the database's sums will not do."""
    return plan.attempt(lambda: _solve_in_database(scan, plan))


def _solve_in_database(scan: Scan, plan: InDatabase) -> Solved | None:
    is_forced = scan.execution.strategy == "sql"

    def attempt() -> Solved:
        return solved(scan.design, plan.moments(), scan.execution.workers)

    result = attempt()
    if result.untrusted.any() and is_forced and scan.groups:
        plan.queries = replace(plan.queries, shift_by_group=True)
        result = attempt()
    elif result.untrusted.any() and (shift := _better_shift(result.moments, plan.queries.shift)):
        plan.queries = replace(plan.queries, shift=shift)
        result = attempt()
    has_fit = result.moments.row_counts[COUNT] >= result.system.columns.active[
        :, : result.system.columns.regressor_count
    ].sum(axis=1)
    if not (result.untrusted & (has_fit | (scan.design.spec.partition is not None))).any():
        return result
    if is_forced:
        raise DataError(
            "The database's float64 sums cannot give 12 digits here: some columns are collinear or nearly so, or the "
            "fit is nearly perfect. Use strategy='auto' or 'stream', which sum in higher precision."
        )
    return None


def _condition_number(system: NormalEquations, estimates: Estimates) -> float:
    """Of X with its columns scaled to length one (Belsley), over the columns that are kept."""
    kept = np.flatnonzero(estimates.kept[0])
    if not len(kept) or system.columns.design.effects or estimates.first_stage is not None:
        return np.nan
    gram, root = system.gram()[0, 0][np.ix_(kept, kept)], estimates.root[0][np.ix_(kept, kept)]
    if system.center.any():
        restore = np.eye(len(kept))
        restore[0] += system.center[system.columns.atoms[kept], 0]
        gram, root = restore.T @ gram @ restore, (2 * np.eye(len(kept)) - restore) @ root
    norms = np.sqrt(diagonal(gram))
    root = root * norms[:, None]
    return float(np.sqrt(np.linalg.eigvalsh(gram / norms / norms[:, None])[-1] * np.linalg.eigvalsh(root @ root.T)[-1]))


def wald_f(model: Model) -> Array:
    """The test that every coefficient but the intercept is zero, with the model's own covariance."""
    first = int(model.design.has_intercept)
    tested = model.kept[:, first:]
    statistic = wald(model.coef[:, first:], model.root[:, first:], model.signs, tested) / np.maximum(
        tested.sum(axis=1), 1
    )
    return np.where((tested & np.isnan(model.errors[:, first:])).any(axis=1), np.nan, statistic)


@np.errstate(all="ignore")
def classical(result: Solved, absorbed: Array | int = 0) -> Model:
    """`absorbed` is the number of parameters that fixed effects took."""
    system, estimates, moments = result.system, result.estimates, result.moments
    columns, design = system.columns, system.columns.design
    count = moments.row_counts[COUNT]
    needed = columns.active[:, : columns.regressor_count].sum(axis=1)
    fitted = (count >= needed) & (count > 0)
    if not moments.groups and not fitted[0]:
        raise DataError(
            f"There are fewer rows ({count[0]:,.0f}) than columns to estimate ({needed[0]:,}). "
            "Use more rows or fewer terms."
        )
    kept = estimates.kept & fitted[:, None]
    figures = {}
    if estimates.first_stage is not None:
        explained, left, instruments, rank = estimates.first_stage.T
        if not moments.groups and np.isnan(explained[0]):
            raise DataError(
                "The instruments do not identify the endogenous terms. "
                "Give at least as many, each related to them and not collinear."
            )
        figures["first_stage_f"] = explained / instruments / (left / (count - rank - absorbed))
        fitted &= ~np.isnan(explained)
        kept &= fitted[:, None]
    rank = kept.sum(axis=1)
    df_resid = np.where(fitted, count - rank - absorbed, np.nan)
    ss_total = np.where(fitted, total_squares(design, moments), np.nan)
    ss_error = (
        np.where(df_resid == 0, 0, estimates.ss_error)
        if figures
        else np.minimum(estimates.ss_error * (df_resid != 0), ss_total)
    )
    sigma = np.sqrt(ss_error / df_resid)
    coef, bread = estimates.coef * kept, estimates.root * kept[:, :, None]
    df_model = np.where(fitted, rank - design.has_intercept, np.nan)
    figures |= {
        "df_resid": df_resid, "df_test": df_resid, "df_model": df_model, "ss_total": ss_total, "sigma": sigma,
        "ss_error": np.where(fitted, ss_error, np.nan), "f_statistic": (ss_total - ss_error) / df_model / sigma**2,
    }  # fmt: skip
    if estimates.first_stage is not None:
        figures["unidentified"] = 1.0 * ((count >= needed) & ~fitted)
    if not moments.groups:
        figures["condition_number"] = np.array([_condition_number(system, estimates)])
    model = Model(
        columns, moments, system.center.T, coef, kept, bread * sigma[:, None, None], np.ones(coef.shape), bread,
        estimates.relations, figures,
    )  # fmt: skip
    return model if estimates.first_stage is None else model.with_figures(f_statistic=wald_f(model))


def from_moments(design: Design, moments: Moments) -> Model:
    return classical(solved(design, moments))
