"""Least squares with absorbed fixed effects."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamreg import limits
from streamreg.arrays import Array, raw_values, take
from streamreg.errors import DataError, LimitError
from streamreg.estimators.effect_levels import EffectScan, level_keys
from streamreg.estimators.least_squares import Solved, check_keys, classical, require_rows, wald_f
from streamreg.estimators.solution import TRUSTED, estimate
from streamreg.execution.scan import Scan
from streamreg.execution.threads import in_order
from streamreg.formula.columns import Columns
from streamreg.models.model import Effect, Model
from streamreg.models.model_matrix import ModelMatrixBuilder
from streamreg.models.normal_equations import NormalEquations
from streamreg.moments.layout import KeySet, Layout, union
from streamreg.moments.levels import Lookup
from streamreg.moments.rows import Rows
from streamreg.moments.sums import COUNT
from streamreg.numerics import double_double as dd
from streamreg.numerics.codes import TupleIndex
from streamreg.numerics.solve import diagonal
from streamreg.numerics.vcov_factors import outer_sums
from streamreg.vcov.heteroskedastic import aligned, dense_gram

# What may be left of a column that the effects absorb: after subtracting sums, and after subtracting in each row.
_BLUR_OF_SUMS = 1e-7
_BLUR_OF_ROWS = (1e-12, 1e-8)  # with one effect, and with more


def _without_levels(effects: list[KeySet], dead: list[Lookup], rows: Rows) -> Rows:
    found = [
        each.find([*rows.groups, *(rows.keys[key] for key in keys)], len(rows)) >= 0
        for keys, each in zip(effects, dead, strict=True)
    ]
    gone = np.any(found, axis=0)
    return rows.with_flagged(np.flatnonzero(gone), 0).take(np.flatnonzero(~gone)) if gone.any() else rows


def _without_singletons(scan: Scan) -> tuple[Scan, EffectScan, Array]:
    first = EffectScan.of(scan)
    require_rows(scan.design, first.moments)
    check_keys(scan.design, first.moments)
    dead = [np.flatnonzero(each) for each in first.singleton_levels()]
    if not any(map(len, dead)):
        return scan, first, np.zeros(len(first.moments))
    effects, before = scan.design.effects, first.moments.row_counts[COUNT]
    lookups = [
        Lookup([take(column, index) for column in level_keys(first.moments, keys)])
        for keys, index in zip(effects, dead, strict=True)
    ]
    del first
    scan = scan.viewed(partial(_without_levels, effects, lookups))
    second = EffectScan.of(scan)
    if not second.moments.row_counts[COUNT].any():
        raise DataError(
            "Every row is alone at its level of a fixed effect, so nothing is left to fit. Absorb a coarser effect."
        )
    return scan, second, before - second.moments.row_counts[COUNT]


def _level_sums(system: NormalEquations, effect: KeySet) -> Array:
    """(levels, columns): the sum of each column over each level's rows."""
    moments = system.moments
    own = moments.tables[effect].cells
    sums = np.zeros((own.shape[1], len(system.columns)))
    index = None
    for keys in system.key_sets:
        table = union(effect, keys)
        cells, level = moments.tables[table].cells, np.arange(own.shape[1])
        if table != effect:
            index = index or TupleIndex(len(own))
            position = np.argsort(index.encode(list(own)))
            level = position[index.find([cells[0], *(cells[1 + table.index(key)] for key in effect)])]
        atoms, placed = system.placed(keys, table, cells)
        sums[level, placed] = moments.tables[table].products[0, moments.layout.tables[table].position(0, atoms)]
    return sums


def _solved_effects(
    system: NormalEquations, found: EffectScan, scale: Array, threads: int
) -> tuple[list[Effect], Array, Array]:
    """The effects of every column, the cross-products that they explain, and how many parameters they are."""
    moments, effects, size = system.moments, system.columns.design.effects, len(system.moments)
    order = sorted(range(len(effects)), key=lambda at: -len(found.counts[at]))
    groups = [moments.tables[effects[at]].cells[0] for at in order]
    weights = [moments.tables[effects[at]].products[0, 0] for at in order]
    if sum(map(len, weights)) * len(system.columns) > limits.EFFECT_CELLS:
        raise LimitError(
            f"The effects' levels times the columns are past the limit of {limits.EFFECT_CELLS:,}. "
            "Absorb the categories too."
        )
    scales = [scale[0] if size == 1 else scale[group] for group in groups]
    sums = [_level_sums(system, effects[at]) / each for at, each in zip(order, scales, strict=True)]
    if len(effects) == 1:
        means, left = [sums[0] / weights[0][:, None]], [0.0]
        redundant, probes = np.zeros(size), [np.zeros(len(weights[0]))]
    else:
        demeaner = _demeaner(found, order, weights, threads)
        means, left = demeaner.solve(sums)
        redundant, probes = demeaner.redundancy(groups, size)
    explained: Any = sum(
        outer_sums(mean, each + rest, group, size)
        for mean, each, rest, group in zip(means, sums, left, groups, strict=True)
    )
    explained = (explained + explained.mT) / 2 * scale[:, :, None] * scale[:, None, :]
    solved = {
        at: Effect(group, level_keys(moments, effects[at])[len(moments.groups) :], weight, mean * each, probe)
        for at, group, weight, mean, each, probe in zip(order, groups, weights, means, scales, probes, strict=True)
    }
    parameters = sum(np.bincount(group, minlength=size) for group in groups) - redundant
    return [solved[at] for at in range(len(effects))], explained, parameters


def _demeaner(found: EffectScan, order: list[int], weights: list[Array], threads: int) -> Any:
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


def _demeaned(builder: ModelMatrixBuilder, rows: Rows) -> Rows:
    x = builder.locate(rows)
    response = builder.centred_response(rows, x) - x.base
    return replace(rows, atoms=[rows.atoms[0], *x.dense(builder.width), response])


@np.errstate(all="ignore")
def fit_with_effects(scan: Scan) -> tuple[Scan, Model, Solved]:
    """Also returns the scan without its singletons, for further passes."""
    scan, found, singletons = _without_singletons(scan)
    design, moments = scan.design, found.moments
    system = NormalEquations.of(Columns.of(design, moments), moments)
    everything, columns, weight = slice(0, len(moments)), system.columns, moments.sum(0, 0)[0]
    gram = system.gram()
    source_blur, float64_squares = (
        system.rounding(gram, everything),
        diagonal(gram[0]) + system.float64_squares(everything),
    )
    scale = np.sqrt(np.where(float64_squares > 0, float64_squares, 1))
    effects, explained, absorbed = _solved_effects(system, found, scale, scan.execution.workers)
    del found

    def fitted(within: Array, precision: float, float64_squares: Array) -> Solved:
        rounding = replace(source_blur, fine=np.maximum(source_blur.fine, scale * precision))
        return Solved(moments, system, estimate(columns, columns.active, within, rounding, float64_squares, weight))

    within = dd.add(gram, dd.lift(-explained))
    result = fitted(within, _BLUR_OF_SUMS, float64_squares)
    if (result.estimates.error_growth > TRUSTED).any():
        # The effects take nearly all of some column, so what is left is summed row by row, not found by subtraction.
        count = columns.regressor_count
        empty = np.zeros((len(moments), count))
        means_only = Model(columns, moments, system.center.T, empty, empty, empty, empty, empty, empty, {}, effects)
        view = partial(_demeaned, ModelMatrixBuilder(means_only, with_instruments=True))
        within = dense_gram(aligned(scan.moments(bool(scan.groups), view, Layout.of(len(columns) + 1)), means_only))
        result = replace(fitted(within, _BLUR_OF_ROWS[len(effects) > 1], float64_squares * 0), needed_exact_sums=True)
    model = replace(classical(result, absorbed), effects=effects)
    ss_within = np.where(model.fitted, within[0, :, -1, -1], np.nan)
    return scan, model.with_figures(f_statistic=wald_f(model), ss_within=ss_within, n_singletons=singletons), result
