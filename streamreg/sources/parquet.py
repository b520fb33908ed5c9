"""Reads Parquet files with pyarrow, each thread with row groups of its own."""

import copy
import glob
import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.arrays import is_text, texts, value_type
from streamreg.attempts import RestartError
from streamreg.errors import SourceError
from streamreg.names import Names
from streamreg.sources import hive
from streamreg.sources.arrow_columns import plain_column
from streamreg.sources.file_sets import Files
from streamreg.sources.parquet_schema import ParquetSchema, open_parquet
from streamreg.sources.source import Batches, Request, RequiredColumns, Source, batch_of
from streamreg.sources.sql_table import SqlTable
from streamreg.sql.dialects import DUCKDB

_FEW_FILES = 32  # up to here, footers are read at once and files are split among threads
_PARTS_PER_THREAD = 16
_READ_BUFFER = 1 << 16  # pages are decoded while they are still in cache, and a huge row group takes no memory


class _Footers:
    """This holds a set's columns. Of a large set, the first file is believed until another contradicts it."""

    def __init__(self, files: Sequence[str], wanted: RequiredColumns, partitioned: bool) -> None:
        self._files, self._wanted, self._partitioned = files, wanted, partitioned
        self.needs_all = len(files) <= _FEW_FILES or wanted.everything
        self._known = ParquetSchema(files, len(files) if self.needs_all else 1, wanted, partitioned)
        names = Names(self._known.schema.names)
        self.needs_all |= pa.null() in self._known.schema.types or any(
            names.find(each) is None for each in wanted.names
        )

    def known(self) -> ParquetSchema:
        if self.needs_all and not self._known.is_complete:
            self._known = ParquetSchema(self._files, len(self._files), self._wanted, self._partitioned)
        return self._known


def _can_read_as_dictionary(footer: pq.FileMetaData, groups: range, names: list[str]) -> list[str]:
    """pyarrow cannot make a dictionary of text that is delta-encoded, as Parquet's second version has it."""
    positions = [at for at in range(footer.num_columns if names else 0) if footer.schema.column(at).path in names]
    chunks = (footer.row_group(group).column(at) for group in groups for at in positions)
    delta = {chunk.path_in_schema for chunk in chunks if any("DELTA" in each for each in chunk.encodings)}
    return [name for name in names if name not in delta]


class ParquetFiles(Source):
    def __init__(self, files: Files, wanted: RequiredColumns) -> None:
        self.files, self._wanted = files.paths, wanted
        self._footers = _Footers(self.files, wanted, partitioned=files.is_set)
        self._table: SqlTable | None = None
        known = self._footers.known()
        self.rows, self.pandas_metadata = known.rows, known.pandas_metadata
        self.has_sql = known.is_uniform and not known.has_labels()
        self._refuse_conflicts(filter(wanted.is_named, known.conflicts))

    @property
    def schema(self) -> pa.Schema:
        return self._footers.known().schema

    def _refuse_conflicts(self, columns: Iterable[str]) -> None:
        conflicts = self._footers.known().conflicts
        if refusal := next((conflicts[name] for name in columns if name in conflicts), None):
            raise SourceError(refusal)

    def parts(self, request: Request) -> list[Batches]:
        known = self._footers.known()
        # A column that only passes through can do so as text.
        self._refuse_conflicts(filter(self._wanted.is_named, request.columns) if request.ordered else request.columns)
        if request.ordered:
            return [(batch for path in self.files for batch in self._read(known, path, request))]
        if len(self.files) > _FEW_FILES:
            return [self._read(known, path, request) for path in self.files]
        parts = []
        for path in self.files:
            with open_parquet(path) as file:
                footer, count = file.metadata, file.num_row_groups
            step = max(1, count * len(self.files) // (request.threads * _PARTS_PER_THREAD))
            runs = (range(first, min(first + step, count)) for first in range(0, count, step))
            parts += [self._read(known, path, request, footer, run) for run in runs]
        return parts

    def _read(
        self,
        known: ParquetSchema,
        path: str,
        request: Request,
        footer: pq.FileMetaData | None = None,
        groups: range | None = None,
    ) -> Batches:
        with ExitStack() as opened:
            options = {"pre_buffer": False, "buffer_size": _READ_BUFFER}
            file = opened.enter_context(open_parquet(path, metadata=footer, **options))
            footer, schema = file.metadata, file.schema_arrow
            groups = groups or range(footer.num_row_groups)
            stored = self._stored_fields(known, schema, request.columns)
            columns = [field.name for field in stored.values() if field is not None]
            text = [name for name in columns if is_text(schema.field(name).type) and not request.ordered]
            if coded := _can_read_as_dictionary(footer, groups, text):
                file = opened.enter_context(open_parquet(path, metadata=footer, read_dictionary=coded, **options))
            constants = {name: self._constant(known, path, name) for name, field in stored.items() if field is None}
            is_plain = columns == request.columns and all(
                schema.field(name).type == known.schema.field(name).type for name in columns
            )
            # Large row groups are read one by one: a batch that straddles two has no single dictionary.
            is_large = footer.num_rows >= footer.num_row_groups * request.batch_rows // 2
            for span in [[group] for group in groups] if is_large else [list(groups)]:
                # In equal batches: a short last one costs as much Python as a full one.
                rows = max(1, sum(footer.row_group(group).num_rows for group in span))
                size = math.ceil(rows / math.ceil(rows / request.batch_rows))
                for batch in file.iter_batches(size, span, columns or schema.names[:1], use_threads=False):
                    yield batch if is_plain else self._conform(known, batch, stored, constants, request)

    def _stored_fields(self, known: ParquetSchema, schema: pa.Schema, columns: list[str]) -> dict[str, pa.Field | None]:
        """Find each column in one file, where it may be spelt in another case, or be absent."""
        own = set(schema.names)
        others = Names(list(own.difference(known.schema.names)))
        found = {name: name if name in own else others.find(name) for name in columns}
        stored = {name: None if each is None else schema.field(each) for name, each in found.items()}
        if not known.is_complete:
            first = {field.name: field.type for field in next(iter(known.stored.values()))}
            if any(field is not None and field.type != first.get(name) for name, field in stored.items()):
                self._footers.needs_all = True
                raise RestartError("The files differ in the type of a column.")
        return stored

    @staticmethod
    def _constant(known: ParquetSchema, path: str, name: str) -> pa.Scalar:
        """Return the value of a column that the file lacks: that of its folder, or else NULL."""
        kind, value = value_type(known.schema.field(name).type), known.folder_value(path, name)
        return pa.nulls(1, kind)[0] if value is None else texts([value]).cast(kind)[0]

    def _conform(
        self,
        known: ParquetSchema,
        batch: pa.RecordBatch,
        stored: dict[str, pa.Field | None],
        constants: dict[str, pa.Scalar],
        request: Request,
    ) -> pa.RecordBatch:
        arrays = []
        for name, field in stored.items():
            kind = known.schema.field(name).type
            if field is None:
                array = pa.repeat(constants[name], batch.num_rows)
            elif (array := plain_column(field, batch[field.name], self._wanted)).null_count == batch.num_rows:
                array = pa.nulls(batch.num_rows, value_type(kind))
            if request.ordered and pa.types.is_dictionary(kind):
                array = array.dictionary_encode()
            # A date and a timestamp of that midnight are one level.
            arrays.append(array.cast(kind) if request.ordered or pa.types.is_date(array.type) else array)
        return batch_of(arrays, request.columns)

    def of_files(self, files: tuple[str, ...]) -> Source:
        subset = copy.copy(self)
        subset.files, subset.rows, subset._table = files, None, None
        return subset

    def as_sql(self) -> SqlTable | None:
        from streamreg.sources.duckdb_database import DuckDatabase

        before, self._footers.needs_all = self.schema, True
        known = self._footers.known()
        self._refuse_conflicts(filter(self._wanted.is_named, known.conflicts))
        if known.schema != before:
            raise RestartError("The files differ in their columns.")
        if self._table is None and not known.has_labels():
            self._table = SqlTable(DuckDatabase.in_memory(), query=self._select(known))
            self._table.repeatable = True
        return self._table

    def _select(self, known: ParquetSchema) -> str:
        """DuckDB has rules of its own for the names of folders, so it is given their values file by file."""
        added, replaced = [], []
        for key in known.folder_keys:
            values = [None if key in known.stored[path].names else known.folder_value(path, key) for path in self.files]
            name, listed = DUCKDB.quote(key), ", ".join(map(DUCKDB.literal, values))
            kind = hive.SQL_TYPES.get(value_type(known.schema.field(key).type), "VARCHAR")
            value = f"CAST([{listed}] AS {kind}[])[CAST(file_index AS BIGINT) + 1]"
            if key in known.only_in_folders:
                added.append(f"{value} AS {name}")
            elif any(each is not None for each in values):
                replaced.append(f"COALESCE({name}, cast_to_type({value}, {name})) AS {name}")
        columns = ", ".join([f"* REPLACE ({', '.join(replaced)})" if replaced else "*", *added])
        files = ", ".join(DUCKDB.text(glob.escape(path)) for path in self.files)
        return f"SELECT {columns} FROM read_parquet([{files}], union_by_name = true, hive_partitioning = false)"

    def close(self) -> None:
        if self._table is not None:
            self._table.close()
