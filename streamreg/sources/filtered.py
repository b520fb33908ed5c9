"""Runs users' SQL in DuckDB, over sources that have no SQL engine of their own."""

import copy
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, raw_values, to_arrow
from streamreg.errors import SourceError
from streamreg.formula.declared import is_category, order_of, with_order
from streamreg.formula.kinds import Kind, kind_of
from streamreg.moments.levels import canonical_type
from streamreg.names import Names
from streamreg.sources.dependencies import Dependencies
from streamreg.sources.duckdb_database import DuckDatabase, connect_memory, duckdb_errors
from streamreg.sources.duckdb_syntax import columns_in
from streamreg.sources.source import Batches, Request, Source, runs_of
from streamreg.sources.sql_table import SqlTable, parenthesise
from streamreg.sql.table_names import TableName

_TESTED_VALUES = 1 << 20
Masked = Iterator[tuple[pa.RecordBatch, Array]]
DATA = "data"  # what a query calls the file or frame


class Filtered(Source):
    """This applies a `where`. Only the condition's own columns pass through DuckDB."""

    repeatable = False  # a condition may read the clock, other data or random numbers

    def __init__(self, source: Source, where: str) -> None:
        self._source, self._where = source, where
        self.files, self.cheap_to_read, self.is_one_time = source.files, source.cheap_to_read, source.is_one_time
        self.hides_files, self.index_columns = source.hides_files, source.index_columns
        self.is_opaque, self.pandas_metadata = source.is_opaque, source.pandas_metadata
        self.has_sql = source.has_sql  # `rows` stays unknown, as it does for a table with a `where`
        self._engine = connect_memory(threads=1)
        self._cursors = threading.local()
        self._tested = columns_in(self._engine, parenthesise(where), source.schema.names) or source.schema.names[:1]

    @property
    def schema(self) -> pa.Schema:
        return self._source.schema

    def _refuse_windows(self, rows: duckdb.DuckDBPyRelation) -> None:
        """DuckDB takes a window or an aggregate as a column, over one batch, and refuses it as a filter."""
        condition = parenthesise(self._where)
        rows.project(condition).limit(0).fetchall()
        try:
            rows.filter(condition).limit(0).fetchall()
        except duckdb.BinderException:
            raise SourceError(
                "`where` must test each row by itself. For aggregates and windows, use `query`."
            ) from None

    def _test(self, batches: list[pa.RecordBatch]) -> Array:
        if is_first := not hasattr(self._cursors, "cursor"):
            self._cursors.cursor = self._engine.cursor()
        table = pa.Table.from_batches(batches)
        with duckdb_errors():
            rows = self._cursors.cursor.from_arrow(table)
            if is_first:
                self._refuse_windows(rows)
            verdict = rows.project(f"{parenthesise(self._where)} IS TRUE").to_arrow_table(1 << 20).column(0)
        return raw_values(verdict.combine_chunks())

    def parts(self, request: Request) -> list[Batches]:
        if self._source.repeatable and self._source.cheap_to_read and not request.ordered:
            tested = self._source.parts(replace(request, columns=self._tested, keep_type=frozenset(self._tested)))
            masked: Iterable[Masked] = map(self._test_ahead, tested, self._source.parts(request))
        else:
            columns = list(dict.fromkeys([*request.columns, *self._tested]))
            wider = replace(request, columns=columns, keep_type=request.keep_type.union(self._tested))
            masked = (self._test_along(part, len(request.columns)) for part in self._source.parts(wider))
        return [_apply_masks(part, request.accepts_mask) for part in masked]

    def _test_along(self, part: Batches, width: int) -> Masked:
        for batch in part:
            if batch.num_rows:
                yield batch.select(range(width)), self._test([batch.select(self._tested)])

    def _test_ahead(self, tested: Batches, part: Batches) -> Masked:
        """Test many batches in a query, since each costs milliseconds. A part in which no row passes is never read."""
        verdicts = map(self._test, runs_of(tested, _TESTED_VALUES // len(self._tested)))
        failed = 0  # rows before the first verdicts in which any passes
        for waiting in verdicts:
            if waiting.any():
                break
            failed += len(waiting)
        else:
            return
        for batch in part:
            skipped = min(failed, batch.num_rows)
            failed, rest = failed - skipped, batch.num_rows - skipped
            while len(waiting) < rest:
                if (more := next(verdicts, None)) is None:
                    raise SourceError("The source changed while it was being read. Run again when it is at rest.")
                waiting = np.concatenate([waiting, more])
            yield batch.slice(skipped), waiting[:rest]
            waiting = waiting[rest:]

    def fingerprints(self, request: Request) -> dict[str, str]:
        """A condition may read the clock or other data, so which rows pass it is part of a file's fingerprint."""
        of_files = self._source.fingerprints(request)
        request = replace(request, columns=self._tested, keep_type=frozenset(self._tested), threads=1)
        owners: deque[str] = deque()  # of the batches that have been read and not yet tested

        def batches() -> Batches:
            for path in self.files:
                file = self._source.of_files((path,))
                for batch in chain.from_iterable(file.parts(request) if file else ()):
                    owners.append(path)
                    yield batch

        digests = dict.fromkeys(self.files, 0)
        for run in runs_of(batches(), _TESTED_VALUES // len(self._tested)):
            ends = np.cumsum([batch.num_rows for batch in run])
            for mask in np.split(self._test(run) if ends[-1] else np.zeros(0, bool), ends[:-1]):
                path = owners.popleft()
                digests[path] = zlib.crc32(mask.tobytes(), digests[path])
        return {path: f"{of_files[path]}:{digest}" for path, digest in digests.items()}

    def reading(self, request: Request) -> str:
        columns = list(dict.fromkeys([*request.columns, *self._tested]))
        return self._source.reading(replace(request, columns=columns))

    def dependencies(self) -> Dependencies:
        return self._source.dependencies()

    def columns_of(self, table: TableName) -> list[str] | None:
        return self._source.columns_of(table)

    def identity(self) -> Sequence[Any] | None:
        return self._source.identity()

    def state(self) -> list[tuple[int, ...]]:
        return self._source.state()

    def guessed_columns(self) -> list[str]:
        return self._source.guessed_columns()

    def as_sql(self) -> SqlTable | None:
        table = self._source.as_sql()
        return None if table is None else table.with_where(self._where)

    def of_files(self, files: tuple[str, ...]) -> Source | None:
        subset = self._source.of_files(files)
        if subset is None:
            return None
        filtered = copy.copy(self)
        filtered._source, filtered.files = subset, files
        return filtered

    def close(self) -> None:
        self._engine.close()
        self._source.close()


def _apply_masks(part: Masked, accepts_mask: bool) -> Batches:
    for batch, mask in part:
        passing = np.count_nonzero(mask)
        if not passing:
            continue
        if passing == batch.num_rows:
            yield batch
        elif accepts_mask and passing > batch.num_rows // 2:
            yield batch.append_column("", to_arrow(mask))
        else:
            yield batch.take(to_arrow(np.flatnonzero(mask)))


class Queried(SqlTable):
    """This runs a `query` on a file or a frame, which is the table `data` in it."""

    def __init__(self, source: Source, query: str, where: str | None, batch_rows: int) -> None:
        if (table := source.as_sql()) is not None:
            database, rows = table.database, f"SELECT * FROM {table.relation}"
        else:
            source.settle_types(batch_rows)
            database, rows = DuckDatabase.in_memory(), "SELECT * FROM streamreg_rows"
            database.connection.register("streamreg_rows", _Replayed(source, batch_rows))
        super().__init__(database, query=f"WITH {DATA} AS ({rows}) SELECT * FROM {parenthesise(query)}", where=where)
        self.files, self.cheap_to_read, self.is_one_time = source.files, source.cheap_to_read, source.is_one_time
        self._source, self.is_opaque = source, source.is_opaque
        names = Names(list(dict.fromkeys(source.schema.names)))
        self.schema = pa.schema([self._with_declarations(field, names) for field in self.schema])

    def _with_declarations(self, field: pa.Field, names: Names) -> pa.Field:
        """DuckDB forgets a column's zone and the order of its levels, so a column of the same name gets them back."""
        if (name := names.find(field.name)) is None:
            return field
        before = self._source.schema.field(self._source.schema.names.index(name))
        if kind_of(before.type) == kind_of(field.type) == Kind.ZONED:
            return pa.field(field.name, pa.timestamp(field.type.unit, before.type.tz), metadata=before.metadata)
        is_alike = canonical_type(before.type) == canonical_type(field.type)
        if is_category(before) and is_alike and not order_of(field):
            return with_order(field, order_of(before))
        return field

    def state(self) -> list[tuple[int, ...]]:
        return self._source.state()


class _Replayed:
    """This offers a source as an Arrow stream that starts afresh each time that DuckDB scans it."""

    def __init__(self, source: Source, batch_rows: int) -> None:
        self._source = source
        self._request = Request(source.schema.names, frozenset(source.schema.names), batch_rows, ordered=True)

    def __arrow_c_schema__(self) -> Any:
        return self._source.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        def batches() -> Batches:
            yield from self._source.parts(self._request)[0]

        return pa.RecordBatchReader.from_batches(self._source.schema, batches()).__arrow_c_stream__()
