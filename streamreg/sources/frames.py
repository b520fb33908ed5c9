"""Reads data that is already in the program: Arrow, pandas, Polars, and any Arrow stream."""

import datetime as dt
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from streamreg.errors import DataError, SourceError, StreamregError
from streamreg.sources.arrow_columns import is_ordered, plain_column, plain_field, with_pandas_categories
from streamreg.sources.dependencies import Dependencies
from streamreg.sources.file_sets import Files
from streamreg.sources.pandas_types import has_labels
from streamreg.sources.source import Batches, Request, RequiredColumns, Source, batch_of, first_line

_PARTS_PER_THREAD = 8
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError)


def _spans(rows: int, request: Request) -> list[range]:
    """Return, for each part, the first rows of its batches."""
    starts = range(0, rows, request.batch_rows)
    step = max(1, len(starts) if request.ordered else -(-len(starts) // (request.threads * _PARTS_PER_THREAD)))
    return [starts[first : first + step] for first in range(0, max(len(starts), 1), step)]


def _plain_schema(table: pa.Table, wanted: RequiredColumns) -> pa.Schema:
    pairs = zip(table.schema, table.columns, strict=True)
    return pa.schema([plain_field(field, column.chunks, wanted) for field, column in pairs])


def _select(batch: pa.RecordBatch, request: Request, wanted: RequiredColumns) -> pa.RecordBatch:
    batch = batch if batch.schema.names == request.columns else batch.select(request.columns)
    pairs = zip(batch.schema, batch.columns, strict=True)
    return batch_of([plain_column(field, column, wanted) for field, column in pairs], request.columns)


def _mixes_dates_and_times(values: Iterable[Any]) -> bool:
    """Arrow would take such a column for dates, and drop the times."""
    kinds = set(map(type, values))
    return dt.date in kinds and any(issubclass(kind, dt.datetime) and kind.__name__ != "NaTType" for kind in kinds)


def _as_datetime(value: Any) -> Any:
    return dt.datetime.combine(value, dt.time()) if type(value) is dt.date else value


class ArrowTable(Source):
    def __init__(self, table: pa.Table, wanted: RequiredColumns) -> None:
        self._table, self._wanted, self.rows = table, wanted, table.num_rows
        self.schema, self.pandas_metadata = _plain_schema(table, wanted), table.schema.pandas_metadata

    def parts(self, request: Request) -> list[Batches]:
        def read(starts: range) -> Batches:
            rows = self._table.slice(starts.start, len(starts) * request.batch_rows)
            for batch in rows.to_batches(request.batch_rows):
                yield _select(batch, request, self._wanted)

        return [read(starts) for starts in _spans(self._table.num_rows, request)]


class PandasFrame(Source):
    """The frame is converted a slice at a time, and only in the columns that are read."""

    def __init__(self, frame: Any, wanted: RequiredColumns) -> None:
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self._wanted, self.rows, self._length = wanted, len(frame), len(frame)
        self._columns = [
            self._infer_type(series) for _, series in (frame.reset_index(named) if named else frame).items()
        ]
        self.schema = pa.schema([plain_field(field, empty, wanted) for _, field, empty in self._columns])
        self._index = pa.table({})
        if wanted.index and not wanted.query:
            self._add_index(frame, named)

    @staticmethod
    def _infer_type(series: Any) -> tuple[Any, pa.Field, list[pa.Array]]:
        """Return the column, its Arrow type, and chunks with no rows, which still list a category's levels."""
        name = str(series.name)
        if series.dtype == object:
            try:
                kind = pa.infer_type(series.to_numpy(), from_pandas=True)
            except _CONVERSION_ERRORS:
                kind, series = pa.string(), series.infer_objects()  # they may be periods or intervals
            if pa.types.is_temporal(kind) and _mixes_dates_and_times(series):
                return PandasFrame._infer_type(series.map(_as_datetime))
            if series.dtype == object:
                return series, pa.field(name, kind), []
        try:
            empty = pa.Table.from_pandas(series.iloc[:0].to_frame("column")).column(0)
        except _CONVERSION_ERRORS:
            return series.astype(object), pa.field(name, pa.string()), []  # refused if it is read
        return series, pa.field(name, empty.type), empty.chunks

    def _add_index(self, frame: Any, named: list[Any]) -> None:
        """Add the levels of the index that are not columns already, with the metadata by which pandas restores it."""
        as_they_are = {field.name for _, field, _ in self._columns if not has_labels(field, self._wanted)}
        names = [name if name in named and name in as_they_are else None for name in frame.index.names]
        as_columns = self._wanted.where or any(frame.index.names)  # otherwise a range needs no column
        rows = frame.iloc[:, :0]
        if hasattr(rows.index, "categories"):  # pyarrow cannot restore a category of intervals
            rows = rows.set_axis(rows.index.astype(object).infer_objects())
        try:
            index = pa.Table.from_pandas(rows.rename_axis(names), preserve_index=as_columns or None)
        except _CONVERSION_ERRORS as error:
            raise DataError(f"The index mixes types: {first_line(error)}. Use reset_index(drop=True).") from None
        self.pandas_metadata = index.schema.pandas_metadata
        for entry, name in zip(self.pandas_metadata["columns"], frame.index.names, strict=False):
            entry["name"] = None if name is None else str(name)
        self.index_columns = index.column_names
        self._index = index.select([name for name in index.column_names if name not in self.schema.names])
        self.schema = pa.schema([*self.schema, *self._index.schema])

    def _convert(self, position: int, span: slice, request: Request) -> pa.Array:
        if position >= len(self._columns):
            return self._index.column(position - len(self._columns))[span].combine_chunks()
        series, field, _ = self._columns[position]
        try:
            # For plain floats, NaN can stay NaN, which spares a pass.
            is_float = str(series.dtype).startswith("float") and field.name not in request.keep_type
            array = pa.array(
                series.iloc[span], field.type if series.dtype == object else None, from_pandas=not is_float
            )
        except _CONVERSION_ERRORS as error:
            raise DataError(
                f"Column {field.name!r} mixes types: {first_line(error)}. Convert it to one, with astype."
            ) from None
        return plain_column(
            field, array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array, self._wanted
        )

    def parts(self, request: Request) -> list[Batches]:
        positions = [self.schema.names.index(name) for name in request.columns]

        def read(starts: range) -> Batches:
            for start in starts:
                span = slice(start, start + request.batch_rows)
                yield batch_of([self._convert(position, span, request) for position in positions], request.columns)

        return [read(starts) for starts in _spans(self._length, request)]


@contextmanager
def _stream_errors() -> Iterator[None]:
    try:
        yield
    except StreamregError:
        raise
    except Exception as error:
        raise SourceError(
            f"The stream failed before its end: {first_line(error)}. Nothing was fitted; fix it and run again."
        ) from error


class ArrowStream(Source):
    """Nothing is known of the code that gives these rows. `batches` starts them anew, unless they are one-time."""

    repeatable = False
    hides_files = is_opaque = True
    plan = ""  # Polars' account of what it reads

    def __init__(
        self,
        head: pa.Table,
        batches: Callable[[list[str]], Iterable[pa.RecordBatch]],
        wanted: RequiredColumns,
        is_one_time: bool = False,
    ) -> None:
        self.schema, self.pandas_metadata = _plain_schema(head, wanted), head.schema.pandas_metadata
        self.is_one_time, self.cheap_to_read = is_one_time, not is_one_time
        self._batches, self._wanted, self._used = batches, wanted, False

    def dependencies(self) -> Dependencies:
        return Dependencies(texts=set(re.findall(r"SCAN \[([^],]+)", self.plan)))

    def parts(self, request: Request) -> list[Batches]:
        def read() -> Batches:
            if self._used and self.is_one_time:
                raise SourceError(
                    "This stream can be read only once, and the query reads it again. Save it to a file first."
                )
            self._used = True
            with _stream_errors():
                for batch in self._batches(request.columns):
                    for start in range(0, batch.num_rows, request.batch_rows):
                        yield _select(batch.slice(start, request.batch_rows), request, self._wanted)

        return [read()]


def _head(schema: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch]]) -> pa.Table:
    """Read the first batch, if an ordered dictionary makes it worth a look."""
    with _stream_errors():
        return pa.Table.from_batches(list(islice(batches(), 1)) if any(map(is_ordered, schema)) else [], schema)


def _with_wide_timestamps(dataset: Any) -> Any:
    """A dataset reads Spark's INT96 timestamps as nanoseconds, which wrap around after the year 2262."""
    import pyarrow.dataset as ds

    is_parquet = isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat)
    if not is_parquet or pa.timestamp("ns") not in dataset.schema.types:
        return dataset
    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # a filtered dataset does not give them
        return dataset
    wide = {
        each.path for fragment in fragments[:1] for each in fragment.metadata.schema if each.physical_type == "INT96"
    }
    if not wide:
        return dataset
    reader = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    fields = [each.with_type(pa.timestamp("us")) if each.name in wide else each for each in dataset.schema]
    again = [reader.make_fragment(each.path, dataset.filesystem, each.partition_expression) for each in fragments]
    return ds.FileSystemDataset(again, pa.schema(fields, dataset.schema.metadata), reader, dataset.filesystem)


def _dataset_source(dataset: Any, wanted: RequiredColumns) -> ArrowStream:
    dataset = _with_wide_timestamps(dataset)
    stream = ArrowStream(
        _head(dataset.schema, dataset.to_batches), lambda columns: dataset.to_batches(columns=columns), wanted
    )
    stream.schema = with_pandas_categories(stream.schema, stream.pandas_metadata, wanted)
    if getattr(getattr(dataset, "filesystem", None), "type_name", None) == "local":
        stream.files, stream.repeatable = tuple(dataset.files), True
        stream.hides_files = stream.is_opaque = False
    return stream


def arrow_files(files: Files, wanted: RequiredColumns) -> Source:
    import pyarrow.dataset

    paths = files.paths
    try:
        parts = [pyarrow.dataset.dataset(path, format="arrow").schema for path in paths]
        # A dataset would take the first file's types for all.
        schema = pa.unify_schemas(parts, promote_options="permissive") if len(parts) > 1 else None
        return _dataset_source(pyarrow.dataset.dataset(list(paths), schema, format="arrow"), wanted)
    except (OSError, TypeError, pa.ArrowException) as error:
        raise SourceError(f"Cannot read the Arrow files from {paths[0]} on: {first_line(error)}. Mend them.") from None


def _dict_source(data: dict[Any, Any], wanted: RequiredColumns) -> Source:
    try:
        table = pa.table(data)
        for position, (field, values) in enumerate(zip(table.schema, data.values(), strict=True)):
            if pa.types.is_date(field.type) and _mixes_dates_and_times(values):
                table = table.set_column(position, field.name, pa.array(map(_as_datetime, values), from_pandas=True))
    except _CONVERSION_ERRORS as error:
        raise DataError(f"The dict is not a table: {first_line(error)}. Give columns of one length and type.") from None
    return ArrowTable(table, wanted)


def frame_source(data: Any, wanted: RequiredColumns) -> Source | None:
    """Wrap a frame as a source, or return None if `data` is no kind of frame."""
    package, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return PandasFrame(data, wanted)
    if isinstance(data, dict):
        return _dict_source(data, wanted)
    if package == "pyarrow" and hasattr(data, "scanner"):
        return _dataset_source(data, wanted)
    if package == "polars" and kind == "LazyFrame":

        def collect(columns: list[str]) -> Iterable[pa.RecordBatch]:
            return (batch for frame in data.select(columns).collect_batches() for batch in pa.table(frame).to_batches())

        stream = ArrowStream(pa.table(data.clear().collect()), collect, wanted)
        stream.cheap_to_read, stream.plan = False, data.explain(optimized=False)
        return stream
    if isinstance(data, pa.Table | pa.RecordBatch) or (package == "polars" and kind == "DataFrame"):
        return ArrowTable(pa.table(data), wanted)
    if hasattr(data, "__arrow_c_stream__"):
        try:
            reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
        except pa.ArrowException:
            return None
        head = _head(reader.schema, lambda: reader)
        return ArrowStream(head, lambda _: chain(head.to_batches(), reader), wanted, is_one_time=True)
    return None
