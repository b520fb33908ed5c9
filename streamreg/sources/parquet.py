"""Parquet files, read by pyarrow, each thread with row groups of its own."""

import copy
import datetime as dt
import glob
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.arrays import is_text
from streamreg.errors import SourceError
from streamreg.names import Names
from streamreg.sources.base import Batches, Request, Source, Wanted, batch_of, first_line
from streamreg.sources.table import SqlTable
from streamreg.sqlgen.dialects import DUCKDB

_FEW_FILES = 32  # up to here, footers are read at once and files are split among threads
_PARTS_PER_THREAD = 16
_READ_BUFFER = 1 << 16  # pages are decoded while they are still in cache, and a huge row group takes no memory
_HIVE_TYPES: list[tuple[pa.DataType, Callable[[str], Any], str]] = [
    (pa.int64(), int, "BIGINT"),
    (pa.date32(), dt.date.fromisoformat, "DATE"),
    (pa.string(), str, "VARCHAR"),
]


def _survives(parse: Callable[[str], Any], value: str) -> bool:
    """Whether the value is the usual spelling of what it is read as, unlike 007."""
    try:
        return parse is str or (str(parse(value)) == value and len(value) <= 18)
    except ValueError:
        return False


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise SourceError(
            f"Cannot read {path} as Parquet: {first_line(error)}. Replace the file, or leave it out."
        ) from None


def _hive_values(path: str) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in path.split(os.sep)[:-1] if "=" in folder[1:]]
    return {
        unquote(key): None if value in ("__HIVE_DEFAULT_PARTITION__", "NULL") else unquote(value)
        for key, value in pairs
    }


class ParquetFiles(Source):
    def __init__(self, files: Sequence[str], wanted: Wanted, partitioned: bool) -> None:
        self.files = tuple(files)
        self._footers: dict[str, pq.FileMetaData] = {}
        self._table: SqlTable | None = None
        self._hive = {path: _hive_values(path) if partitioned else {} for path in files}
        self._describe(self.files[:1])
        names = Names(self.schema.names)
        is_incomplete = pa.null() in self.schema.types or any(names.find(name) is None for name in wanted.names)
        if len(files) > 1 and (len(files) <= _FEW_FILES or wanted.everything or is_incomplete):
            self._describe(self.files)

    def _describe(self, files: Sequence[str]) -> None:
        schemas: list[pa.Schema] = []
        rows = 0
        for path in files:
            with _reading(path), pq.ParquetFile(path) as file:
                rows += file.metadata.num_rows
                if file.schema_arrow not in schemas[-4:]:
                    schemas.append(file.schema_arrow)
        self.rows = rows * len(self.files) // len(files)
        self.schema, self.has_sql = self._unified(schemas), len(schemas) == 1 and len(files) == len(self.files)
        self._hive_types = {}
        for key in dict.fromkeys(chain.from_iterable(self._hive.values())):
            if key not in self.schema.names:
                values = {value for each in self._hive.values() if (value := each.get(key)) is not None}
                self._hive_types[key] = next(
                    kind for kind in _HIVE_TYPES if all(_survives(kind[1], value) for value in values)
                )
                self.schema = self.schema.append(pa.field(key, self._hive_types[key][0]))

    @staticmethod
    def _unified(schemas: list[pa.Schema]) -> pa.Schema:
        """Every file's columns, each in a type that holds all its values."""
        if len(schemas) == 1:
            return pa.schema([(field.name, field.type) for field in schemas[0]])
        types: dict[str, pa.DataType] = {}
        for schema in schemas:
            known = Names([name for name in types if name not in schema.names])
            for field in schema:
                name = field.name if field.name in types else known.find(field.name) or field.name
                pair = {types.get(name, field.type), field.type}
                if len(pair) > 1:
                    pair = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in pair}
                try:
                    types[name] = pa.unify_schemas(
                        [pa.schema([(name, kind)]) for kind in pair], promote_options="permissive"
                    ).types[0]
                except pa.ArrowException:
                    types[name] = pa.string()
        return pa.schema(list(types.items()))

    def parts(self, request: Request) -> list[Batches]:
        if request.ordered:
            return [(batch for path in self.files for batch in self._read(path, None, request))]
        if len(self.files) > _FEW_FILES:
            return [self._read(path, None, request) for path in self.files]
        parts = []
        for path in self.files:
            with _reading(path):
                self._footers[path] = pq.read_metadata(path)
            count = self._footers[path].num_row_groups
            step = max(1, count * len(self.files) // (request.threads * _PARTS_PER_THREAD))
            parts += [
                self._read(path, range(first, min(first + step, count)), request) for first in range(0, count, step)
            ]
        return parts

    def _read(self, path: str, row_groups: range | None, request: Request) -> Batches:
        with _reading(path), ExitStack() as opened:
            options = {"pre_buffer": False, "buffer_size": _READ_BUFFER}
            file = opened.enter_context(pq.ParquetFile(path, metadata=self._footers.get(path), **options))
            footer, schema = file.metadata, file.schema_arrow
            own = set(schema.names)
            # A column that this file lacks is NULL in it.
            names = Names(list(own.difference(self.schema.names)))
            stored = {name: name if name in own else names.find(name) for name in request.columns}
            columns = [name for name in stored.values() if name is not None]
            if not request.ordered and (coded := [name for name in columns if is_text(schema.field(name).type)]):
                file = opened.enter_context(pq.ParquetFile(path, metadata=footer, read_dictionary=coded, **options))
            groups = row_groups or range(footer.num_row_groups)
            # Large row groups are read one by one: a batch that straddles two has no single dictionary.
            is_large = footer.num_rows >= footer.num_row_groups * request.batch_rows // 2
            for span in [[group] for group in groups] if is_large else [list(groups)]:
                # In equal batches: a short last one costs as much Python as a full one.
                rows = max(1, sum(footer.row_group(group).num_rows for group in span))
                size = math.ceil(rows / math.ceil(rows / request.batch_rows))
                for batch in file.iter_batches(size, span, columns or schema.names[:1], use_threads=False):
                    yield self._conformed(batch, path, stored, request)

    def _conformed(
        self, batch: pa.RecordBatch, path: str, stored: dict[str, str | None], request: Request
    ) -> pa.RecordBatch:
        if batch.schema.names != request.columns:
            arrays = [
                self._constant(path, name, batch.num_rows) if found is None else batch[found]
                for name, found in stored.items()
            ]
            batch = batch_of(arrays, request.columns)
        if request.ordered:
            schema = pa.schema([self.schema.field(name) for name in request.columns])
            return batch if batch.schema.types == schema.types else batch.cast(schema)
        return batch

    def _constant(self, path: str, name: str, rows: int) -> pa.Array:
        value = self._hive[path].get(name)
        if value is None or name not in self._hive_types:
            return pa.nulls(rows, self.schema.field(name).type)
        kind, parse, _ = self._hive_types[name]
        return pa.repeat(pa.scalar(parse(value), kind), rows)

    def of_files(self, files: tuple[str, ...]) -> Source:
        subset = copy.copy(self)
        subset.files, subset.rows, subset._footers, subset._table = files, None, {}, None
        return subset

    def as_sql(self) -> SqlTable:
        from streamreg.sources.duck import DuckDatabase

        if self._table is None:
            files = ", ".join(DUCKDB.text(glob.escape(path)) for path in self.files)
            types = ", ".join(f"{DUCKDB.text(key)}: '{kind[2]}'" for key, kind in self._hive_types.items())
            hive = f"true, hive_types = {{{types}}}" if types else "false"
            query = f"SELECT * FROM read_parquet([{files}], union_by_name = true, hive_partitioning = {hive})"
            self._table = SqlTable(DuckDatabase.in_memory(), query=query)
            self._table.repeatable = True
        return self._table

    def close(self) -> None:
        if self._table is not None:
            self._table.close()
