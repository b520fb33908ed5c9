"""The meat of a clustered covariance: the sum over clusters of the outer product of their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from streamreg.arrays import Array, raw_values, to_arrow
from streamreg.errors import DataError
from streamreg.execution.in_database import InDatabase
from streamreg.execution.scan import Scan
from streamreg.formula.design import Design
from streamreg.formula.key_check import accented, check_spellings
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrixBuilder
from streamreg.moments.hashing import hash_rows
from streamreg.moments.layout import KeySet, union
from streamreg.moments.rows import Rows
from streamreg.moments.sums import COUNT
from streamreg.numerics.vcov_factors import outer_sums
from streamreg.postestimation.scoring_sql import residual_sql
from streamreg.vcov.cluster_scores import Scores, ScoreTable
from streamreg.vcov.equation import Equation


@dataclass(frozen=True)
class _ClusterSums:
    ways: list[Scores]  # each cluster column, then their intersection
    spans: list[Array]  # for an effect and a cluster column, (2, levels): the least and greatest cluster hash

    @staticmethod
    def merge(parts: Sequence["_ClusterSums"]) -> "_ClusterSums":
        ways = [Scores.merge(each) for each in zip(*(part.ways for part in parts), strict=True)]
        spans = [np.array(each) for each in zip(*(part.spans for part in parts), strict=True)]
        return _ClusterSums(ways, [np.stack([each[:, 0].min(axis=0), each[:, 1].max(axis=0)]) for each in spans])


def _is_plainly_nested(design: Design, effect: KeySet) -> bool:
    return any(set(cluster) <= set(effect) for cluster in design.clusters)


def _maybe_nested(model: Model) -> list[tuple[int, KeySet]]:
    """The pairs of an effect and a cluster key for which only the rows can tell whether one lies within the other."""
    design = model.design
    doubtful = [at for at, effect in enumerate(design.effects) if not _is_plainly_nested(design, effect)]
    return list(product(doubtful, design.clusters))


class _ClusterReducer:
    def __init__(self, builder: ModelMatrixBuilder) -> None:
        self._builder, model = builder, builder.model
        clusters = model.design.clusters
        self._ways = clusters if len(clusters) == 1 else [*clusters, union(*clusters)]
        self._tables = [ScoreTable(len(way) + bool(model.moments.groups), builder.width) for way in self._ways]
        self._pairs = _maybe_nested(model)
        self._spans = [
            np.array([[2**64 - 1], [0]], np.uint64).repeat(len(model.effects[at].weight), axis=1)
            for at, _ in self._pairs
        ]

    def add(self, rows: Rows, is_summed: bool = False) -> None:
        if not len(rows):
            return
        x = self._builder.locate(rows, centred=is_summed)
        score = None
        if not is_summed:
            score, weight = self._builder.residual(rows, x)[0], rows.weight
            score = score if weight is None else score * weight
        group = [] if x.group is None else [to_arrow(x.group)]
        for table, way in zip(self._tables, self._ways, strict=True):
            table.add([*group, *(rows.keys[key] for key in way)], x.entries, score)
        hashes = {way: hash_rows([rows.keys[key] for key in way], len(rows)) for way in {way for _, way in self._pairs}}
        for (effect, way), span in zip(self._pairs, self._spans, strict=True):
            assert x.levels is not None
            np.minimum.at(span[0], x.levels[effect], hashes[way])
            np.maximum.at(span[1], x.levels[effect], hashes[way])

    def finish(self) -> _ClusterSums:
        return _ClusterSums([table.finish() for table in self._tables], self._spans)


def _parameters(model: Model, spans: list[Array]) -> Array:
    """k in the clustered correction. As in fixest, an effect that lies within clusters counts for nothing."""
    size, design = len(model), model.design
    nested = [np.full(size, _is_plainly_nested(design, keys)) for keys in design.effects]
    for (at, _), span in zip(_maybe_nested(model), spans, strict=True):
        nested[at] |= np.bincount(model.effects[at].group, span[0] != span[1], size) == 0
    everything = model.moments.row_counts[COUNT] - model.figures["df_resid"]
    counted = sum(
        ~within * (np.bincount(effect.group, minlength=size) - 1)
        for within, effect in zip(nested, model.effects, strict=True)
    )
    return np.where(np.any(nested, axis=0), np.minimum(model.kept.sum(axis=1) + 1 + counted, everything), everything)


def clustered_meat(scan: Scan, model: Model, equation: Equation, plan: InDatabase | None) -> tuple[Array, Array]:
    """The meat, and the least number of clusters."""
    basis, start = (
        equation.basis,
        partial(_ClusterReducer, ModelMatrixBuilder(model, with_instruments=True, first_stage=equation.residual)),
    )
    if plan is None:
        sums = scan.reduce(start, _ClusterSums.merge)
    else:
        reducer = start()
        for cells in plan.scores(residual_sql(model, plan.queries.compiler, equation.residual), model.center[0]):
            reducer.add(cells, is_summed=True)
        sums = reducer.finish()
    size = len(model)
    meat, least = np.zeros((size, basis.shape[2], basis.shape[2])), np.full(size, np.inf)
    spellings: dict[int, list[str]] = {key: [] for key in union(*model.design.clusters)}
    for sign, way, scores in zip((1, 1, -1), [*model.design.clusters, ()], sums.ways, strict=False):
        part, count = np.zeros_like(meat), np.zeros(size)
        for keys, x in scores.totals():
            for key, values in zip(way[::-1], keys[::-1], strict=False):
                spellings[key] += accented(values)
            x.group = raw_values(keys[0]) if model.moments.groups else None
            group = np.zeros(x.size, np.int64) if x.group is None else x.group
            count += np.bincount(group, minlength=size)
            whitened = np.concatenate([block for _, block in x.times(basis)])
            part += outer_sums(whitened, whitened, group, size)
        meat += part * np.where(count > 1, sign * count / (count - 1), np.nan)[:, None, None]
        least = np.minimum(least, count)
    for key, values in spellings.items():
        check_spellings(model.design.key_label((key,)), values)
    if not model.moments.groups and least[0] < 2:
        raise DataError(
            "There is only one cluster, so clustered errors are undefined. "
            "Cluster on another column, or use vcov='HC1'."
        )
    rows = model.moments.row_counts[COUNT]
    parameters = _parameters(model, sums.spans) + model.figures["df_resid"] - equation.df_resid
    return meat * ((rows - 1) / (rows - parameters))[:, None, None], least
