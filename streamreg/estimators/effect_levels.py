"""The first pass of a model with fixed effects: the statistics, and which levels meet in each row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, raw_values, take, to_arrow
from streamreg.execution.executor import Executor
from streamreg.execution.spool import Spool
from streamreg.execution.threads import coalesce
from streamreg.moments.accumulate import MomentAccumulator, grow
from streamreg.moments.layout import KeySet
from streamreg.moments.levels import Lookup
from streamreg.moments.rows import Rows
from streamreg.moments.sums import Moments, merge

EDGE_BYTES = 192 << 20  # of edges kept in memory; the rest are read from disk on each iteration
_EDGE_ROWS = 1 << 20


def level_keys(moments: Moments, keys: KeySet) -> list[pa.Array]:
    """Return the group columns and the key columns of each level of an effect."""
    cells = moments.tables[keys].cells
    return [
        *(take(column, cells[0]) for column in moments.groups),
        *(take(moments.levels[key], row) for key, row in zip(keys, cells[1:], strict=True)),
    ]


@dataclass(frozen=True)
class _Share:
    """One worker's rows, in its own numbering of the levels."""

    levels: list[list[pa.Array]]
    counts: list[Array]
    edges: Spool


@dataclass(frozen=True)
class _Gathered:
    moments: Moments
    shares: list[_Share]

    @staticmethod
    def merge(parts: Sequence["_Gathered"]) -> "_Gathered":
        return _Gathered(merge([part.moments for part in parts]), [share for part in parts for share in part.shares])


class _LevelReducer:
    def __init__(self, start: Callable[[], MomentAccumulator], effects: list[KeySet]) -> None:
        self._accumulator, self._effects = start(), effects
        self._counts: list[Array] = [np.zeros(0) for _ in effects]
        self._edges = Spool(budget=EDGE_BYTES // 4)

    def add(self, rows: Rows) -> None:
        cells = self._accumulator.add(rows)
        if not len(rows):
            return
        for at, keys in enumerate(self._effects if rows.precision is not None else ()):
            self._counts[at] = grow(self._counts[at], int(cells[keys].max()) + 1)
            np.add.at(self._counts[at], cells[keys], 1.0 if rows.frequency is None else rows.frequency)
        if len(self._effects) > 1:
            columns = {str(at): cells[keys].astype(np.int32) for at, keys in enumerate(self._effects)}
            columns |= {
                name: each
                for name, each in (("weight", rows.weight), ("frequency", rows.frequency))
                if each is not None
            }
            self._edges.append(pa.RecordBatch.from_arrays(list(map(to_arrow, columns.values())), list(columns)))

    def finish(self) -> _Gathered:
        moments = self._accumulator.finish()
        weights = [moments.tables[keys].products[0, 0] for keys in self._effects]
        counts = [
            count[: len(weight)] if len(count) else weight.copy()
            for count, weight in zip(self._counts, weights, strict=True)
        ]
        return _Gathered(moments, [_Share([level_keys(moments, keys) for keys in self._effects], counts, self._edges)])


@dataclass(frozen=True)
class EffectLevels:
    """Levels are numbered as the cells of their tables in `moments`."""

    moments: Moments
    counts: list[Array]  # rows at each level
    edges: Spool  # a column of levels for each effect, then any weight and frequency

    @classmethod
    def gather(cls, executor: Executor) -> "EffectLevels":
        effects = executor.design.effects
        gathered = executor.reduce(
            partial(_LevelReducer, executor.scan.accumulators(exact=False), effects), _Gathered.merge
        )
        moments = gathered.moments.sort(executor.design.group_orders)
        lookups = [Lookup(level_keys(moments, keys)) for keys in effects]
        counts = [np.zeros(moments.tables[keys].cells.shape[1]) for keys in effects]

        def renumber() -> Iterator[pa.RecordBatch]:
            while gathered.shares:
                share = gathered.shares.pop()
                positions = [
                    lookup.find(keys, len(keys[0])).astype(np.int32)
                    for lookup, keys in zip(lookups, share.levels, strict=True)
                ]
                for total, position, count in zip(counts, positions, share.counts, strict=True):
                    total[position] += count
                for batch in share.edges.read():
                    levels = [
                        to_arrow(position.take(raw_values(column)))
                        for position, column in zip(positions, batch.columns, strict=False)
                    ]
                    yield pa.RecordBatch.from_arrays([*levels, *batch.columns[len(levels) :]], schema=batch.schema)

        rows = max(_EDGE_ROWS, 4 * max(map(len, counts)))
        return cls(moments, counts, Spool(coalesce(renumber(), rows), EDGE_BYTES))

    def singleton_levels(self) -> list[Array]:
        """Return the levels that are left with no rows once singletons have been dropped again and again."""
        singletons = [count == 1 for count in self.counts]
        while len(singletons) > 1 and any(each.any() for each in singletons):
            left = [np.zeros(len(each)) for each in singletons]
            for batch in self.edges.read():
                levels = list(map(raw_values, batch.columns[: len(singletons)]))
                alive = ~np.any([each.take(level) for each, level in zip(singletons, levels, strict=True)], axis=0)
                rows = alive * raw_values(batch["frequency"]) if "frequency" in batch.schema.names else alive
                for count, level in zip(left, levels, strict=True):
                    count += np.bincount(level, rows, len(count))
            singletons = [count <= 1 for count in left]
            if not any((count == 1).any() for count in left):
                break
        return singletons
