"""Data that is already in the program: Arrow, pandas, Polars, and any Arrow stream."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from streamreg.arrays import plain
from streamreg.errors import DataError, SourceError, StreamregError
from streamreg.sources.base import Batches, Request, Source, batch_of, first_line

_PARTS_PER_THREAD = 8


def _spans(rows: int, request: Request) -> list[range]:
    """For each part, the first rows of its batches."""
    starts = range(0, rows, request.batch_rows)
    step = max(1, len(starts) if request.ordered else -(-len(starts) // (request.threads * _PARTS_PER_THREAD)))
    return [starts[first : first + step] for first in range(0, max(len(starts), 1), step)]


def _plain_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch_of([plain(column) for column in batch.columns], batch.schema.names)


def _plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, plain(pa.nulls(0, field.type)).type) for field in schema])


def _selected(batch: pa.RecordBatch, request: Request) -> pa.RecordBatch:
    return _plain_batch(batch if batch.schema.names == request.columns else batch.select(request.columns))


class ArrowTable(Source):
    def __init__(self, table: pa.Table) -> None:
        self._table, self.schema, self.rows = table, _plain_schema(table.schema), table.num_rows

    def parts(self, request: Request) -> list[Batches]:
        def read(starts: range) -> Batches:
            rows = self._table.slice(starts.start, len(starts) * request.batch_rows)
            for batch in rows.to_batches(request.batch_rows):
                yield _selected(batch, request)

        return [read(starts) for starts in _spans(self._table.num_rows, request)]


class PandasFrame(Source):
    """Converted a slice at a time, and only the columns that are read."""

    def __init__(self, frame: Any) -> None:
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self._series = [column for _, column in (frame.reset_index(named) if named else frame).items()]
        self.schema = pa.schema([(str(series.name), self._type(series)) for series in self._series])
        self.rows = self._length = len(frame)

    @staticmethod
    def _type(series: Any) -> pa.DataType:
        if series.dtype != object:
            return plain(pa.Table.from_pandas(series.iloc[:0].to_frame("column")).column(0).combine_chunks()).type
        try:
            return pa.infer_type(series.to_numpy(), from_pandas=True)
        except (pa.ArrowException, OverflowError):
            return pa.string()

    def _converted(self, position: int, span: slice, request: Request) -> pa.Array:
        series, field = self._series[position].iloc[span], self.schema.field(position)
        try:
            # For plain floats, NaN can stay NaN, which spares a pass.
            is_float = str(series.dtype).startswith("float") and field.name not in request.exact
            array = pa.array(series, field.type if series.dtype == object else None, from_pandas=not is_float)
        except (pa.ArrowException, OverflowError) as error:
            raise DataError(
                f"Column {field.name!r} mixes types: {first_line(error)}. Convert it to one, with astype."
            ) from None
        return plain(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)

    def parts(self, request: Request) -> list[Batches]:
        positions = [self.schema.names.index(name) for name in request.columns]

        def read(starts: range) -> Batches:
            for start in starts:
                span = slice(start, start + request.batch_rows)
                yield batch_of([self._converted(position, span, request) for position in positions], request.columns)

        return [read(starts) for starts in _spans(self._length, request)]


class ArrowStream(Source):
    """Batches from other code, of which nothing is known. `batches` starts them anew, unless the stream is one-time."""

    repeatable = False

    def __init__(
        self, schema: pa.Schema, batches: Callable[[list[str]], Iterable[pa.RecordBatch]], is_one_time: bool = False
    ) -> None:
        self.schema, self._batches = _plain_schema(schema), batches
        self.is_one_time, self.cheap_to_read = is_one_time, not is_one_time
        self._used = False

    def parts(self, request: Request) -> list[Batches]:
        def read() -> Batches:
            if self._used and self.is_one_time:
                raise SourceError(
                    "This stream can be read only once, and the query reads it again. Save it to a file first."
                )
            self._used = True
            try:
                for batch in self._batches(request.columns):
                    for start in range(0, batch.num_rows, request.batch_rows):
                        yield _selected(batch.slice(start, request.batch_rows), request)
            except StreamregError:
                raise
            except Exception as error:
                raise SourceError(
                    f"The stream failed before its end: {first_line(error)}. Nothing was fitted; fix it and run again."
                ) from error

        return [read()]


def frame_source(data: Any) -> Source | None:
    """None if `data` is no kind of frame."""
    package, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return PandasFrame(data)
    if isinstance(data, dict):
        try:
            return ArrowTable(pa.table(data))
        except (pa.ArrowException, TypeError) as error:
            raise DataError(
                f"The dict is not a table: {first_line(error)}. Give columns of one length and type."
            ) from None
    if package == "pyarrow" and hasattr(data, "scanner"):
        return ArrowStream(data.schema, lambda columns: data.to_batches(columns=columns))
    if package == "polars" and kind == "LazyFrame":

        def collected(columns: list[str]) -> Iterable[pa.RecordBatch]:
            return (batch for frame in data.select(columns).collect_batches() for batch in pa.table(frame).to_batches())

        stream = ArrowStream(pa.table(data.clear().collect()).schema, collected)
        stream.cheap_to_read = False
        return stream
    if isinstance(data, pa.Table | pa.RecordBatch) or (package == "polars" and kind == "DataFrame"):
        return ArrowTable(pa.table(data))
    if hasattr(data, "__arrow_c_stream__"):
        try:
            reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
        except pa.ArrowException:
            return None
        return ArrowStream(reader.schema, lambda _: reader, is_one_time=True)
    return None
