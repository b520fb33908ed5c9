"""Sums of scores by cluster, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, raw_values, take, to_arrow
from streamreg.execution.spool import Spool
from streamreg.models.model_matrix import ModelMatrix
from streamreg.moments.accumulate import grow
from streamreg.moments.hashing import buckets, hash_rows
from streamreg.moments.levels import Keys
from streamreg.numerics.codes import positions_by
from streamreg.numerics.scatter import add_by_cell

BUDGET_BYTES = 24 << 20  # for each table of sums; what is more goes to disk
_KEY_WORDS = 8  # what the index of a cluster takes, in float64s


class ScoreTable:
    """Sums by key. When it is full it is emptied into a spool, so a key may appear in several batches."""

    def __init__(self, key_count: int, width: int, budget: float | None = None) -> None:
        self._key_count, self._width = key_count, width
        self._most = (budget or BUDGET_BYTES) / (8 * (width + _KEY_WORDS))
        self.spool = Spool(budget=BUDGET_BYTES)
        self._clear()

    def _clear(self) -> None:
        self._keys = Keys(self._key_count)
        self._sums: Array = np.zeros((self._width, 0))

    def add(
        self, keys: list[pa.Array], entries: Sequence[tuple[Array | int, Array]], factor: Array | None = None
    ) -> None:
        cluster = self._keys.encode(keys, len(keys[0]))
        self._sums = grow(self._sums, len(self._keys))
        if entries and len(entries) == self._width:
            add_by_cell([(self._sums, cluster)], [values for _, values in entries], factor)
        else:
            for at, values in entries:
                cell = at * self._sums.shape[1] + cluster
                np.add.at(self._sums.reshape(-1), cell, values if factor is None else values * factor)
        if len(self._keys) > self._most:
            self.spool.append(self.drain())

    def drain(self) -> pa.RecordBatch:
        arrays = [*self._keys.values(), *map(to_arrow, self._sums[:, : len(self._keys)].copy())]
        self._clear()
        return pa.RecordBatch.from_arrays(arrays, [str(at) for at in range(len(arrays))])

    def finish(self) -> "Scores":
        if len(self._keys):
            self.spool.append(self.drain())
        return Scores(self._key_count, self._width, [self.spool])


@dataclass(frozen=True)
class Scores:
    key_count: int
    width: int
    spools: list[Spool]

    @property
    def _bytes(self) -> int:
        return sum(spool.rows for spool in self.spools) * 8 * (self.width + _KEY_WORDS)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        return (batch for spool in self.spools for batch in spool.read())

    def _entries(self, batch: pa.RecordBatch) -> list[tuple[Array | int, Array]]:
        return list(enumerate(map(raw_values, batch.columns[self.key_count :])))

    def _sum_by_key(self, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
        table = ScoreTable(self.key_count, self.width, np.inf)
        for batch in batches:
            table.add(batch.columns[: self.key_count], self._entries(batch))
        return table.drain()

    @staticmethod
    def merge(parts: Sequence["Scores"]) -> "Scores":
        merged = Scores(parts[0].key_count, parts[0].width, [spool for part in parts for spool in part.spools])
        if 0 < merged._bytes <= 2 * BUDGET_BYTES:
            return Scores(merged.key_count, merged.width, [Spool([merged._sum_by_key(merged._batches())])])
        return merged

    def _shares(self) -> Iterator[pa.RecordBatch]:
        """Yield batches that each fit in memory and together have every cluster once. They are dealt out by hash."""
        if sum(map(len, self.spools)) <= 1:
            yield from self._batches()
            return
        count = self._bytes // (2 * BUDGET_BYTES) + 1
        dealt = Spool(budget=BUDGET_BYTES)
        for batch in self._batches():
            bucket = buckets(hash_rows(batch.columns[: self.key_count], batch.num_rows), count)
            for index in positions_by(bucket, count):
                dealt.append(take(batch, index))
        for share in range(count):
            yield self._sum_by_key(dealt.read(share, count))

    def totals(self) -> Iterator[tuple[list[pa.Array], ModelMatrix]]:
        """Yield the clusters' keys, and their summed scores as rows."""
        for batch in self._shares():
            if batch.num_rows:
                yield batch.columns[: self.key_count], ModelMatrix(batch.num_rows, self._entries(batch))
