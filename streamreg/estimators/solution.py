"""Coefficients from Gram matrices: ordinary and two-stage least squares."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from streamreg.arrays import Array
from streamreg.formula.columns import Columns
from streamreg.models.normal_equations import NormalEquations
from streamreg.numerics import double_double as dd
from streamreg.numerics.solve import ColumnTolerance, Factorization, diagonal, solve

TRUSTED = 2.0**14  # the amplification of float64 rounding that still leaves about 12 digits
_RELATION_SLACK = 64.0


@dataclass(frozen=True)
class Estimates:
    """A row for each group, in terms of the centred columns."""

    coef: Array  # (groups, regressors); 0 where not kept
    root: Array  # (groups, regressors, regressors): of the covariance, for errors of variance 1
    kept: Array
    relations: Array  # (groups, regressors, aliased): a row x can be predicted if |x relations| <= 1
    ss_error: Array
    error_growth: Array  # of the rounding in the sums, in the worst direction
    score_basis: Array | None = None  # two-stage only: from a row of all columns to its whitened first-stage fit
    first_stage: Array | None = None  # (groups, 4): explained and residual squares at the least F, their ranks
    # What robust tests of the first stages need, with E endogenous columns and Q excluded instruments.
    instrument_basis: Array | None = None  # (groups, columns, Q): to those, orthonormal and with the rest taken out
    stage_coef: Array | None = None  # (groups, E, Q), in that basis
    stage_residuals: Array | None = None  # (groups, columns, E), as weights on the columns
    stage_ss_error: Array | None = None  # (groups, E); NaN for a column that is not kept

    def reordered(self, position: Array) -> "Estimates":
        """Return the estimates with column j taken from `position[j]`."""
        own = position[: self.coef.shape[1]]
        return replace(
            self,
            coef=self.coef[:, own],
            root=self.root[:, own[:, None], own],
            kept=self.kept[:, own],
            relations=self.relations[:, own],
            score_basis=None if self.score_basis is None else self.score_basis[:, position[:-1, None], own],
            instrument_basis=None if self.instrument_basis is None else self.instrument_basis[:, position[:-1]],
            stage_residuals=None if self.stage_residuals is None else self.stage_residuals[:, position[:-1]],
        )


def _relations(solution: Factorization, active: Array, weight: Array, count: int) -> Array:
    aliased = (active & ~solution.kept)[:, :count]
    width = int(aliased.sum(axis=1).max(initial=0))
    if not width:
        return np.zeros((len(aliased), count, 0))
    slack = np.maximum(
        _RELATION_SLACK * np.sqrt(solution.tolerance[:, :count] / np.maximum(weight, 1e-300)[:, None]), 1e-100
    )
    order = np.argsort(~aliased, axis=1, kind="stable")[:, None, :width]
    return np.take_along_axis(solution.basis[:, :count, :count] * (aliased / slack)[:, None, :], order, axis=2)


def subsystem(gram: Array, active: Array, rounding: ColumnTolerance, index: Array) -> Factorization:
    """The solution on some of the columns, of which the last is the response."""
    return solve(gram[:, :, index[:, None], index], active[:, index], rounding.columns(index))


def estimate(
    columns: Columns, active: Array, gram: Array, rounding: ColumnTolerance, float64_squares: Array, weight: Array
) -> Estimates:
    """Solve each group's Gram matrix, with the columns entering in their `solving_order`."""
    order = columns.solving_order
    if (order[1:] > order[:-1]).all():
        return _estimate(columns, active, gram, rounding, float64_squares, weight)
    found = _estimate(
        columns,
        active[:, order],
        gram[:, :, order[:, None], order],
        rounding.columns(order),
        float64_squares[:, order],
        weight,
    )
    return found.reordered(np.argsort(order))


def _estimate(
    columns: Columns, active: Array, gram: Array, rounding: ColumnTolerance, float64_squares: Array, weight: Array
) -> Estimates:
    count = columns.regressor_count
    solution = solve(gram, active, rounding)
    error_growth = solution.error_growth(float64_squares * active).max(axis=1)
    relations = _relations(solution, active, weight, count)
    if not columns.design.has_instruments:
        return Estimates(
            solution.coef, solution.xtx_inv_factor, solution.kept[:, :-1], relations, solution.ss_error, error_growth
        )

    roles = columns.per_column([block.role for block in columns.design.blocks])
    exogenous, outer = np.flatnonzero(roles != "endogenous"), np.flatnonzero(roles != "instrument")
    first = subsystem(gram, active, rounding, exogenous)
    # The regressors and the response in an orthonormal basis of the instruments' span.
    cross = gram[:, :, outer[:, None], exogenous[:-1]]
    unit = dd.power_above(np.sqrt(np.abs(diagonal(gram[0]))))[:, exogenous[:-1]][:, None, :]
    projected = dd.inner(cross[0] / unit, first.xtx_inv_factor.mT * unit, cross[1] / unit)[0]
    second = solve(dd.inner(projected, projected), active[:, outer], rounding.columns(outer))
    residual = np.zeros((len(active), len(roles), 1))
    residual[:, outer, 0] = second.basis[:, :, -1]

    excluded, endogenous = roles[exogenous[:-1]] == "instrument", np.flatnonzero(roles == "endogenous")
    explained = (projected[:, endogenous][:, :, excluded] ** 2).sum(axis=2)
    left = np.maximum(diagonal(gram[0])[:, endogenous] - (projected[:, endogenous] ** 2).sum(axis=2), 0)
    with np.errstate(all="ignore"):
        weakest = np.where(solution.kept[:, endogenous], explained / left, np.inf).argmin(axis=1)[:, None]
    squares = [np.take_along_axis(each, weakest, axis=1)[:, 0] for each in (explained, left)]
    first_stage = np.column_stack([*squares, first.kept[:, :-1][:, excluded].sum(axis=1), first.kept.sum(axis=1)])
    first_stage[(solution.kept[:, :count] != second.kept[:, :-1]).any(axis=1)] = np.nan  # not identified
    ss_error = np.maximum(dd.congruence(gram, residual)[0, :, 0, 0], 0)

    whitening = np.zeros((len(active), len(roles) - 1, len(excluded)))
    whitening[:, exogenous[:-1]] = first.xtx_inv_factor
    stage_residuals = np.eye(len(roles) - 1)[:, endogenous] - whitening @ projected[:, endogenous].mT
    return Estimates(
        second.coef,
        second.xtx_inv_factor,
        second.kept[:, :-1],
        relations,
        ss_error,
        error_growth,
        score_basis=whitening @ (projected[:, :-1].mT @ second.xtx_inv_factor),
        first_stage=first_stage,
        instrument_basis=whitening[:, :, excluded],
        stage_coef=projected[:, endogenous][:, :, excluded],
        stage_residuals=stage_residuals,
        stage_ss_error=np.where(solution.kept[:, endogenous], left, np.nan),
    )


def estimate_system(system: NormalEquations, groups: slice) -> Estimates:
    gram, weight = system.gram(groups), system.moments.sum(0, 0)[0, groups]
    return estimate(
        system.columns,
        system.columns.active[groups],
        gram,
        system.rounding(gram, groups),
        system.float64_squares(groups),
        weight,
    )


def joined(parts: Sequence[Estimates]) -> Estimates:
    if len(parts) == 1:
        return parts[0]
    width = max(part.relations.shape[2] for part in parts)

    def join(name: str) -> Array | None:
        arrays = [getattr(part, name) for part in parts]
        if name == "relations":
            arrays = [np.pad(each, [(0, 0), (0, 0), (0, width - each.shape[2])]) for each in arrays]
        return None if arrays[0] is None else np.concatenate(arrays)

    return Estimates(*(join(each.name) for each in fields(Estimates)))  # type: ignore[arg-type]
