"""Least squares with absorbed fixed effects."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamreg import limits
from streamreg.arrays import Array, raw_values, take
from streamreg.errors import DataError, LimitError
from streamreg.estimators.classical import build_model
from streamreg.estimators.effect_levels import EffectLevels, level_keys
from streamreg.estimators.estimate import Estimate
from streamreg.estimators.precision import needs_refinement, solve_until_precise
from streamreg.estimators.solution import Solution
from streamreg.estimators.solver import check_rows, solve_gram
from streamreg.execution.executor import Executor
from streamreg.execution.scan import View
from streamreg.execution.threads import in_order
from streamreg.formula.columns import Columns
from streamreg.models.effects import Effect, WithinGram
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrixBuilder
from streamreg.models.normal_equations import NormalEquations
from streamreg.moments.layout import KeySet, Layout, union
from streamreg.moments.levels import Lookup
from streamreg.moments.rows import Rows
from streamreg.moments.sums import COUNT, merge
from streamreg.numerics import double_double as dd
from streamreg.numerics.codes import TupleIndex
from streamreg.numerics.solve import diagonal
from streamreg.numerics.vcov_factors import outer_sums

# What may be left of a column that the effects absorb: after subtracting sums, and after subtracting in each row.
_NOISE_OF_SUMS = 1e-7
_NOISE_OF_ROWS = (1e-12, 1e-8)  # with one effect, and with more


def _drop_levels(effects: list[KeySet], levels: list[Lookup], rows: Rows) -> Rows:
    found = [
        each.find([*rows.groups, *(rows.keys[key] for key in keys)], len(rows)) >= 0
        for keys, each in zip(effects, levels, strict=True)
    ]
    is_gone = np.any(found, axis=0)
    return rows.drop(is_gone) if is_gone.any() else rows


def _gather_without_singletons(executor: Executor) -> tuple[EffectLevels, View | None, Array]:
    """Return the levels, the view that drops the singletons if there are any, and each group's number of them."""
    found, effects = EffectLevels.gather(executor), executor.design.effects
    check_rows(executor.design, found.moments)
    singletons, n_before = [np.flatnonzero(each) for each in found.singleton_levels()], found.moments.row_counts[COUNT]
    if not any(map(len, singletons)):
        return found, None, np.zeros(len(n_before))
    lookups = [
        Lookup([take(column, index) for column in level_keys(found.moments, keys)])
        for keys, index in zip(effects, singletons, strict=True)
    ]
    del found  # so that the levels of both passes are not in memory at once
    view = partial(_drop_levels, effects, lookups)
    found = EffectLevels.gather(executor.with_view(view))
    if not found.moments.row_counts[COUNT].any():
        raise DataError(
            "Every row is alone at its level of a fixed effect, so nothing is left to fit. Absorb a coarser effect."
        )
    return found, view, n_before - found.moments.row_counts[COUNT]


def _level_sums(equations: NormalEquations, effect: KeySet) -> Array:
    """Return the sum of each column over each level's rows, as (levels, columns)."""
    moments = equations.centred
    own = moments.tables[effect].cells
    sums = np.zeros((own.shape[1], len(equations.columns)))
    index = None
    for keys in equations.key_sets:
        table = union(effect, keys)
        cells, level = moments.tables[table].cells, np.arange(own.shape[1])
        if table != effect:
            index = index or TupleIndex(len(own))
            position = np.argsort(index.encode(list(own)))
            level = position[index.find([cells[0], *(cells[1 + table.index(key)] for key in effect)])]
        atoms, placed = equations.place_blocks(keys, table, cells)
        sums[level, placed] = moments.tables[table].products[0, moments.layout.tables[table].position(0, atoms)]
    return sums


def _solve_effects(
    equations: NormalEquations, found: EffectLevels, scale: Array, threads: int
) -> tuple[list[Effect], Array, Array]:
    """Regress every column of X on the effects' dummies D, with the columns over `scale`.

    Return the coefficients A as effects, the cross-products A'D'X that they explain, and the rank of D.
    """
    moments, size = equations.centred, len(equations.centred)
    order = sorted(range(len(found.counts)), key=lambda at: -len(found.counts[at]))  # the largest is solved exactly
    key_sets = [equations.columns.design.effects[at] for at in order]
    groups = [moments.tables[keys].cells[0] for keys in key_sets]
    weights = [moments.tables[keys].products[0, 0] for keys in key_sets]
    if sum(map(len, weights)) * len(equations.columns) > limits.EFFECT_CELLS:
        raise LimitError(
            f"The effects' levels times the columns are past the limit of {limits.EFFECT_CELLS:,}. "
            "Absorb the categories too."
        )
    scales = [scale[0] if size == 1 else scale[group] for group in groups]
    sums = [_level_sums(equations, keys) / each for keys, each in zip(key_sets, scales, strict=True)]
    if len(order) == 1:
        means, unfitted = [sums[0] / weights[0][:, None]], [np.zeros(1)]
        redundant, null_vectors = np.zeros(size), [np.zeros(len(weights[0]))]
    else:
        demeaner = _make_demeaner(found, order, weights, threads)
        means, unfitted = demeaner.solve(sums)
        redundant, null_vectors = demeaner.redundancy(groups, size)
    effects, explained, rank = [], np.zeros((size, scale.shape[1], scale.shape[1])), -redundant
    for at in np.argsort(order):
        levels = level_keys(moments, key_sets[at])[len(moments.groups) :]
        effects.append(Effect(groups[at], levels, weights[at], means[at] * scales[at], null_vectors[at]))
        explained += outer_sums(means[at], sums[at] + unfitted[at], groups[at], size)
        rank += np.bincount(groups[at], minlength=size)
    return effects, (explained + explained.mT) / 2 * scale[:, :, None] * scale[:, None, :], rank


def _make_demeaner(found: EffectLevels, order: list[int], weights: list[Array], threads: int) -> Any:
    from streamreg.numerics.demean import Demeaner, EffectCodes

    ones = np.ones(0)

    def chunks() -> Iterator[EffectCodes]:
        nonlocal ones
        for batch in found.edges.read():
            ones = ones if len(ones) >= batch.num_rows else np.ones(batch.num_rows)
            weight = raw_values(batch["weight"]) if "weight" in batch.schema.names else ones[: batch.num_rows]
            yield EffectCodes([raw_values(batch[at]) for at in order], weight)

    def each(function: Callable[[EffectCodes], Any]) -> Iterable[Any]:
        return in_order(function, chunks(), threads if found.edges.rows > 1 << 17 and len(found.edges) > 1 else 1)

    return Demeaner(weights, each, chunks)


def _demean(builder: ModelMatrixBuilder, rows: Rows) -> Rows:
    x = builder.build(rows)
    return replace(rows, atoms=[rows.atoms[0], *x.dense(builder.width), builder.centred_response(rows, x) - x.base])


def _sum_demeaned_rows(executor: Executor, equations: NormalEquations, effects: list[Effect]) -> Array:
    columns, moments = equations.columns, equations.moments
    builder = ModelMatrixBuilder(columns, equations.center.T, moments.groups, effects, with_instruments=True)
    start = executor.scan.accumulators(exact=bool(moments.groups), layout=Layout.of(len(columns) + 1))
    return executor.with_view(partial(_demean, builder)).reduce(start, merge).align(moments).dense_gram()


def solve_within(equations: NormalEquations, gram: Array, within: WithinGram, float64_squares: Array) -> Solution:
    """`gram` is the equations' own, from before the effects were taken out."""
    groups = slice(0, len(equations.moments))
    return solve_gram(equations, groups, within.gram, within.widen(equations.tolerance(gram, groups)), float64_squares)


def build_within_model(
    solution: Solution, effects: list[Effect], within: WithinGram, n_singletons: Array | None
) -> Model:
    model = replace(build_model(solution, within.n_parameters), effects=effects, within=within)
    ss_within = np.where(model.fitted, within.gram[0, :, -1, -1], np.nan)
    return model.with_statistics(ss_within=ss_within, n_singletons=n_singletons)


@np.errstate(all="ignore")
def fit_within(executor: Executor) -> Estimate:
    """Estimate b = (X'MX)^-1 X'My, where M takes out the effects' dummies (Frisch and Waugh 1933; Lovell 1963).

    X'MX is X'X less what the effects explain, so one pass gives it. Dropping singletons (Correia 2015) takes another.
    """
    found, view, n_singletons = _gather_without_singletons(executor)
    equations = NormalEquations.of(Columns.of(executor.design, found.moments), found.moments)
    gram = equations.gram()
    squares = diagonal(gram[0]) + equations.float64_squares(slice(0, len(found.moments)))
    lengths = np.sqrt(np.abs(squares))
    scale = np.where(lengths > 0, lengths, 1)
    effects, explained, n_parameters = _solve_effects(equations, found, scale, executor.workers)
    del found  # the rows' levels are large, and are no longer needed

    def solve(row_by_row: bool) -> tuple[Solution, WithinGram]:
        if not row_by_row:
            within = WithinGram(dd.add(gram, dd.lift(-explained)), lengths * _NOISE_OF_SUMS, n_parameters)
            return solve_within(equations, gram, within, squares), within
        # The effects take nearly all of some column, so that subtracting sums would cancel its digits.
        demeaned = _sum_demeaned_rows(executor if view is None else executor.with_view(view), equations, effects)
        within = WithinGram(demeaned, lengths * _NOISE_OF_ROWS[len(effects) > 1], n_parameters)
        return solve_within(equations, gram, within, np.zeros_like(squares)), within

    solution, within = solve_until_precise(solve)
    model = build_within_model(solution, effects, within, n_singletons)
    return Estimate(model, solution.is_exact, solution.first_stage, view)


def recover_within_gram(model: Model) -> WithinGram:
    """Return the model's demeaned cross-products. One of format version 1 did not keep them, but its sums give them."""
    if model.within is not None:
        return model.within
    equations = model.normal_equations()
    explained: Any = sum(
        outer_sums(effect.means, _level_sums(equations, keys), effect.group, len(model))
        for effect, keys in zip(model.effects, model.design.effects, strict=True)
    )
    gram, n_parameters = equations.gram(), model.n_obs - model.statistics.df_resid - model.kept.sum(axis=1)
    squares, demeaned = np.abs(diagonal(gram[0])), dd.add(gram, dd.lift(-(explained + explained.mT) / 2))
    within = WithinGram(demeaned, np.sqrt(squares) * _NOISE_OF_SUMS, n_parameters)
    if not model.fitted.all() or needs_refinement(solve_within(equations, gram, within, squares)).any():
        raise DataError("This model was saved by an earlier version, without the sums that this needs. Fit it again.")
    return within
