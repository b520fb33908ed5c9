"""Streamed predictions."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamreg.api.options import explains_keywords
from streamreg.attempts import RestartError, attempts
from streamreg.checks import name_tuple
from streamreg.errors import SourceError, UsageError, warn
from streamreg.execution.progress import Progress
from streamreg.execution.settings import ExecutionSettings
from streamreg.execution.spool import Spool
from streamreg.execution.threads import coalesce, in_order, in_rounds
from streamreg.formula.declared import order_of, with_order
from streamreg.formula.expr import column_names
from streamreg.formula.kinds import kinds_of
from streamreg.locations import holds_connection, locate
from streamreg.names import Names
from streamreg.postestimation.prediction import PredictionColumns, PredictOptions, Predictor
from streamreg.results.fit import Fitted, model_of
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.open_source import Selection, open_source
from streamreg.sources.source import Request, RequiredColumns, Source


def open_for(scoring: PredictOptions, source: Any, selection: Selection, with_index: bool = False) -> Source:
    return open_source(source, selection, RequiredColumns(kinds=scoring.model.design.inputs, index=with_index))


def bind_columns(
    scoring: PredictOptions, schema: pa.Schema, keep: str | Sequence[str] | None = None
) -> tuple[PredictionColumns, list[str]]:
    """Return the columns that the prediction uses, and those of the source that pass through."""
    binding = scoring.bind(kinds_of(schema))
    kept = schema.names if keep is None else list(map(Names(schema.names).resolve, name_tuple("keep", keep)))
    binding.check_free(kept)
    if scoring.needs_weight and binding.weight is None:
        warn("The new rows have no weights, so each is taken to have weight 1.")
    observed = (
        [Names(schema.names).find(name) for name in column_names(scoring.observed)] if scoring.observed else [None]
    )
    if binding.observed is None and all(observed):
        warn(f"There is no residual column, because {observed[0]!r} does not hold numbers here.")
    return binding, kept


@dataclass(frozen=True)
class _BatchScorer:
    predictor: Predictor
    schema: pa.Schema
    kept: int  # the batch's first columns pass through

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        passing = [
            column if column.type == kind else column.cast(kind)
            for column, kind in zip(batch.columns[: self.kept], self.schema.types, strict=False)
        ]
        return pa.RecordBatch.from_arrays([*passing, *self.predictor.predict(batch)], schema=self.schema)


def _passing(field: pa.Field) -> pa.Field:
    """Of what a source notes about a column, only the order of its levels is of use to others."""
    plain = pa.field(field.name, field.type)
    return with_order(plain, order) if (order := order_of(field)) else plain


def _prepare(
    scoring: PredictOptions, source: Source, keep: str | Sequence[str] | None
) -> tuple[_BatchScorer, list[str]]:
    binding, kept = bind_columns(scoring, source.schema, keep)
    kept = [*kept, *(name for name in source.index_columns if name not in kept)]
    columns = [
        *kept,
        *dict.fromkeys(actual for actual, _ in binding.inputs.values() if actual not in kept),
    ] or source.schema.names[:1]
    predictor = Predictor(scoring, binding)
    fields = list(source.schema) if keep is None else [source.schema.field(name) for name in kept]
    return _BatchScorer(predictor, pa.schema([*map(_passing, fields), *predictor.fields()]), len(kept)), columns


def stream_predictions(
    scoring: PredictOptions,
    source: Source,
    settings: ExecutionSettings,
    keep: str | Sequence[str] | None,
    is_users: bool = False,
) -> tuple[pa.Schema, Generator[pa.RecordBatch, None, None]]:
    """Return the schema and the batches. If it `is_users` to read them, they may stop at any point."""
    scoring.bind(kinds_of(source.schema))  # a missing column is refused before the types are settled
    for attempt in attempts():
        with attempt:
            source.settle_types(settings.rows_for(len(source.schema)))
            scorer, columns = _prepare(scoring, source, keep)
            batch_rows = settings.rows_for(len(columns))
            request = Request(columns, frozenset(columns), batch_rows, settings.workers, ordered=True)
            part = source.parts(request)[0]

    def batches() -> Generator[pa.RecordBatch, None, None]:
        unscored = 0
        with Progress(settings.progress, "predicting", source.rows) as progress:
            try:
                for batch in (in_rounds if is_users else in_order)(
                    scorer, coalesce(part, 0 if settings.batch_rows else request.batch_rows // 4), request.threads
                ):
                    unscored += batch.column(scorer.kept).null_count
                    progress.advance(batch.num_rows)
                    yield batch
            except RestartError as error:
                raise SourceError(str(error)) from None
        if unscored:
            warn(
                f"{unscored:,} of {progress.rows:,} rows have a null prediction: an input is missing or undefined, "
                "a level or group was not in the fit, or the fit cannot estimate that combination."
            )

    return scorer.schema, batches()


def _with_pandas_index(schema: pa.Schema, metadata: dict[str, Any] | None) -> pa.Schema:
    """Let `read_pandas` restore the input's index, so that predictions align with the frame that they are for."""
    levels = (metadata or {}).get("index_columns", [])
    if not metadata or not levels or any(isinstance(level, str) and level not in schema.names for level in levels):
        return schema
    columns = [each for each in metadata["columns"] if each["field_name"] in levels]
    return schema.with_metadata({"pandas": json.dumps({"index_columns": levels, "columns": columns})})


def _on_spark(scoring: PredictOptions, source: Any, keep: str | Sequence[str] | None) -> Any:
    from streamreg.execution.spark import map_on_spark

    scorer, columns = _prepare(scoring, source, keep)
    return map_on_spark(source, columns, scorer, scorer.schema)


@explains_keywords
def predict(
    fit: Fitted,
    source: Any,
    *,
    interval: str | None = None,
    level: float = 0.95,
    scale: str = "response",
    prefix: str = "",
    keep: str | Sequence[str] | None = None,
    table: str | None = None,
    query: str | None = None,
    where: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    missing: str | Sequence[str] | None = None,
    date_format: str | None = None,
    quote: str | None = None,
    batch_rows: int | None = None,
    threads: int | None = None,
    progress: bool | Callable[[int], None] = False,
) -> Any:
    """Return a pyarrow.RecordBatchReader with a row for each row of the source, in order; for Spark, a DataFrame.

    It has the source's columns (or those in `keep`), then `prediction`, `lower` and `upper` if an interval is asked
    for, and `residual` if the response is present.
    interval: "confidence" for the mean response, "prediction" for a new observation.
    scale: "response"; "link" for a GLM's linear predictor; "original" to undo the logarithm of log(y).
    """
    scoring = PredictOptions(model_of(fit), interval, level, scale, prefix)
    csv = CsvOptions(separator, decimal, encoding, skip_rows, missing, date_format, quote)
    selection = Selection(table, query, where, csv)
    settings = ExecutionSettings("stream", batch_rows, threads, progress)

    def stream() -> Iterator[Any]:
        with closing(open_for(scoring, source, selection, with_index=True)) as opened:
            if opened.is_distributed:
                yield _on_spark(scoring, opened, keep)
                return
            schema, batches = stream_predictions(scoring, opened, settings, keep, is_users=True)
            schema = _with_pandas_index(schema, opened.pandas_metadata)
            # A reader cannot tell when its user is done, so their connection is read to the end at once.
            if not holds_connection(locate(source)):
                yield schema
                yield from batches
                return
            spool = Spool(batches)
        yield schema
        yield from spool.read()

    # Started at once, so that mistakes are refused here and the source closes with the reader.
    first = next(rows := stream())
    return pa.RecordBatchReader.from_batches(first, rows) if isinstance(first, pa.Schema) else first


def require_local(source: Source) -> None:
    if source.is_distributed:
        raise UsageError("For a Spark DataFrame, use sr.predict and write its result with Spark.")
