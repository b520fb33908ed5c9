"""The covariance for errors that are correlated within clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from streamreg.arrays import Array, raw_values, to_arrow
from streamreg.errors import DataError
from streamreg.execution.executor import Executor
from streamreg.formula.design import Design
from streamreg.formula.key_check import check_spellings, find_accented
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrix
from streamreg.moments.hashing import hash_rows
from streamreg.moments.layout import KeySet, union
from streamreg.moments.rows import Rows
from streamreg.numerics.vcov_factors import outer_sums
from streamreg.vcov.cluster_scores import Scores, ScoreTable
from streamreg.vcov.sandwich import Equation, Meat, Sandwich


@dataclass(frozen=True)
class _ClusterSums:
    ways: list[Scores]  # each cluster column, then their intersection
    spans: list[Array]  # for an effect and a cluster column, (2, levels): the least and greatest cluster hash

    @staticmethod
    def merge(parts: Sequence["_ClusterSums"]) -> "_ClusterSums":
        ways = [Scores.merge(each) for each in zip(*(part.ways for part in parts), strict=True)]
        spans = [np.array(each) for each in zip(*(part.spans for part in parts), strict=True)]
        return _ClusterSums(ways, [np.stack([each[:, 0].min(axis=0), each[:, 1].max(axis=0)]) for each in spans])


def _signed_ways(design: Design) -> list[tuple[KeySet, int]]:
    """Two ways of clustering both count the pairs of rows in their intersection, so that is taken off once."""
    ways = [(way, 1) for way in design.clusters]
    return ways if len(ways) == 1 else [*ways, (union(*design.clusters), -1)]


def _is_plainly_nested(design: Design, effect: KeySet) -> bool:
    return any(set(cluster) <= set(effect) for cluster in design.clusters)


def _maybe_nested(model: Model) -> list[tuple[int, KeySet]]:
    """Return the pairs of an effect and a cluster key of which only the rows can tell whether they are nested."""
    design = model.design
    doubtful = [at for at, effect in enumerate(design.effects) if not _is_plainly_nested(design, effect)]
    return list(product(doubtful, design.clusters))


class _ClusterReducer:
    def __init__(self, equation: Equation) -> None:
        self._equation, self._builder, model = equation, equation.fitted_values.builder, equation.model
        self._ways = [way for way, _ in _signed_ways(model.design)]
        self._tables = [ScoreTable(len(way) + bool(model.moments.groups), self._builder.width) for way in self._ways]
        self._pairs = _maybe_nested(model)
        self._spans = [
            np.array([[2**64 - 1], [0]], np.uint64).repeat(len(model.effects[at].weight), axis=1)
            for at, _ in self._pairs
        ]

    def add(self, rows: Rows) -> None:
        if len(rows):
            x, weight = self._builder.build(rows), rows.weight
            score = self._equation.score(rows, x)[0]
            self._add(rows, x, score if weight is None else score * weight)

    def add_totals(self, cells: Rows) -> None:
        if len(cells):
            self._add(cells, self._builder.build(cells, is_centred=True), None)

    def _add(self, rows: Rows, x: ModelMatrix, score: Array | None) -> None:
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


def _count_parameters(model: Model, spans: list[Array]) -> Array:
    """Return k of the clustered correction. As in fixest, an effect that lies within clusters counts for nothing."""
    size, design = len(model), model.design
    nested = [np.full(size, _is_plainly_nested(design, keys)) for keys in design.effects]
    for (at, _), span in zip(_maybe_nested(model), spans, strict=True):
        nested[at] |= np.bincount(model.effects[at].group, span[0] != span[1], size) == 0
    k_all, k_unnested = model.n_obs - model.statistics.df_resid, model.kept.sum(axis=1) + 1
    for is_nested, effect in zip(nested, model.effects, strict=True):
        k_unnested += np.where(is_nested, 0, np.bincount(effect.group, minlength=size) - 1)
    return np.where(np.any(nested, axis=0), np.minimum(k_unnested, k_all), k_all)


def _sum_outer_products(equation: Equation, way: KeySet, scores: Scores) -> tuple[Array, Array]:
    """Return each group's sum of s s' over its clusters, and their number. The keys of `way` are checked on the way."""
    model, size, width = equation.model, len(equation.model), equation.basis.shape[2]
    products, count = np.zeros((size, width, width)), np.zeros(size)
    spellings: dict[int, list[str]] = {key: [] for key in way}
    for keys, totals in scores.totals():
        for key, values in zip(way[::-1], keys[::-1], strict=False):
            spellings[key] += find_accented(values)
        group = raw_values(keys[0]) if model.moments.groups else np.zeros(totals.size, np.int64)
        totals = replace(totals, group=group if model.moments.groups else None)
        whitened = np.concatenate([block for _, block in totals.times(equation.basis)])
        products += outer_sums(whitened, whitened, group, size)
        count += np.bincount(group, minlength=size)
    for key, values in spellings.items():
        check_spellings(model.design.key_label((key,)), values)
    return products, count


class Clustered(Sandwich):
    """The meat is G / (G - 1) (n - 1) / (n - k) times the sum of s s' over G clusters' total scores s.

    See Liang and Zeger (1986). With two ways, it is the sum of their meats less that of their intersection (Cameron,
    Gelbach and Miller 2011).
    """

    name = "cluster"
    needs_clusters = True
    runs_in_sql = True

    def correction(self, n_clusters: Array, n_obs: Array, k: Array) -> Array:
        """Return what each group's sum for one way of clustering is multiplied by."""
        return n_clusters / (n_clusters - 1) * (n_obs - 1) / (n_obs - k)

    def meat(self, executor: Executor, equation: Equation) -> Meat:
        model = equation.model
        sums = executor.reduce_scores(partial(_ClusterReducer, equation), _ClusterSums.merge, equation.residual_form())
        k = _count_parameters(model, sums.spans) + model.statistics.df_resid - equation.df_resid
        parts, counts = [], []
        for (way, sign), scores in zip(_signed_ways(model.design), sums.ways, strict=True):
            products, count = _sum_outer_products(equation, way if sign > 0 else (), scores)
            factor = np.where(count > 1, sign * self.correction(count, model.n_obs, k), np.nan)
            parts.append(products * factor[:, None, None])
            counts.append(count)
        n_clusters = np.min(counts, axis=0)
        if not model.moments.groups and n_clusters[0] < 2:
            raise DataError(
                "There is only one cluster, so clustered errors are undefined. "
                "Cluster on another column, or use vcov='HC1'."
            )
        return Meat(np.sum(parts, axis=0), n_clusters=n_clusters)
