"""Results into files and databases, and models as SQL."""

import datetime as dt
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.api.options import explains_keywords
from streamreg.api.output_guard import Target, guard_file, guard_table
from streamreg.api.predicting import bind_columns, open_for, require_local, stream_predictions
from streamreg.arrays import take, texts
from streamreg.atomic_files import check_writable
from streamreg.checks import choice, name_tuple
from streamreg.errors import UsageError
from streamreg.execution.settings import ExecutionSettings
from streamreg.execution.spool import Spool
from streamreg.formula.expr import column_names
from streamreg.formula.kinds import Kind
from streamreg.locations import LocalPath, locate
from streamreg.postestimation.prediction import PredictOptions, required_inputs
from streamreg.postestimation.scoring_sql import scoring_select
from streamreg.results import tables
from streamreg.results.fit import Fitted, model_of
from streamreg.sinks import file_writers as files
from streamreg.sinks.open_sink import open_sink
from streamreg.sinks.outputs import Predictions, Results
from streamreg.sinks.sink import IF_EXISTS, Sink, TableWrite
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.open_source import Selection
from streamreg.sources.source import Source
from streamreg.sources.sql_table import relation_sql
from streamreg.sql.dialects import named_dialect
from streamreg.sql.table_names import TableName, split_name, stored_name

_RESULT_TABLES = {"coefficients": Results(["term", "estimate"]), "statistics": Results(["n", "df_resid"])}


def _result_tables(name: str) -> list[tuple[TableName, Results]]:
    *schema, stem = split_name(name)
    return [((*schema, type(stem)(f"{stem}_{suffix}")), kind) for suffix, kind in _RESULT_TABLES.items()]


@contextmanager
def _existing_sink(database: Any) -> Iterator[Sink | None]:
    """Open a database to check a write early. A file that does not exist is not created for that."""
    if isinstance(location := locate(database), LocalPath) and not os.path.exists(location.path):
        check_writable(location.path)
        yield None
    else:
        with open_sink(database) as sink:
            yield sink


def check_result_tables(database: Any, name: str, if_exists: str) -> None:
    """Refuse early what `write_results` would refuse."""
    with _existing_sink(database) as sink:
        if sink is not None:
            for table, kind in _result_tables(name):
                sink.existing(table, kind, if_exists)


@explains_keywords
def write_predictions(
    fit: Fitted,
    source: Any,
    output: Any,
    *,
    output_table: str | None = None,
    if_exists: str | None = None,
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
) -> None:
    """Write what `predict` gives to a Parquet or CSV file, or to `output_table` in a database.

    By default a file replaces only earlier predictions; `if_exists="replace"` overwrites any file but an input, and
    "error" none. A table that exists is an error, unless `if_exists` is "append", or "replace" for earlier predictions.
    """
    scoring = PredictOptions(model_of(fit), interval, level, scale, prefix)
    csv = CsvOptions(separator, decimal, encoding, skip_rows, missing, date_format, quote)
    selection = Selection(table, query, where, csv)
    settings = ExecutionSettings("stream", batch_rows, threads, progress)
    if_exists = None if if_exists is None else choice("if_exists", if_exists, IF_EXISTS)
    if output_table is None:
        path = location.path if isinstance(location := locate(output), LocalPath) else ""
        writer = files.writer_for(path)
        if writer is None or if_exists == "append":
            raise UsageError(
                "The output must be a file ending in .parquet, .csv or .csv.gz, or a database with `output_table`. "
                "Only a table can be appended to."
            )
        check_writable(path)
        with closing(open_for(scoring, source, selection)) as opened:
            require_local(opened)
            guard_file(path, Predictions(opened.schema.names, prefix), if_exists, opened, source)
            schema, batches = stream_predictions(scoring, opened, settings, keep)
            with closing(batches):
                files.write_file(path, writer, schema, batches)
        return
    name, if_exists = split_name(output_table), if_exists or "error"
    with _existing_sink(output) as sink:
        target = Target.find(sink, name) if sink else None
        if sink and if_exists == "error":
            sink.existing(name, Predictions((), prefix), if_exists)
    # Spooled, because the source may be the same database, which one program cannot always read and write at once.
    with closing(open_for(scoring, source, selection)) as opened:
        require_local(opened)
        guard_table(target, kind := Predictions(opened.schema.names, prefix), opened)
        schema, batches = stream_predictions(scoring, opened, settings, keep)
        with closing(batches):
            spool = Spool(batches)
    with open_sink(output) as sink:
        sink.write([TableWrite(name, kind, schema, spool.read)], if_exists)


def write_results(
    fit: Fitted,
    database: Any,
    name: str = "streamreg",
    *,
    if_exists: str = "error",
    level: float = 0.95,
    run_at: dt.datetime | None = None,
) -> None:
    """Write `tidy` to the table NAME_coefficients and `glance` to NAME_statistics, both or neither.

    Each row also has `run_at` (UTC; by default now), the `formula`, and the `reference` levels that it is against.
    """
    model, if_exists = model_of(fit), choice("if_exists", if_exists, IF_EXISTS)
    group, coefficients = tables.coefficients(model, level)
    coefficients = coefficients.append_column(
        "reference", pa.chunked_array([take(texts(tables.references(model)), group)])
    )
    moment = (run_at or dt.datetime.now(dt.UTC)).astimezone(dt.UTC).replace(tzinfo=None)
    constants = [pa.array([moment], pa.timestamp("us")), texts([fit.formula])]
    table_writes = []
    for (table_name, kind), table in zip(
        _result_tables(name), (tables.with_groups(model, group, coefficients), tables.glance(model, level)), strict=True
    ):
        table = tables.prepend_columns(
            ["run_at", "formula"], [take(each, np.zeros(len(table), np.int64)) for each in constants], table
        )
        table_writes.append(TableWrite(table_name, kind, table.schema, table.to_batches))
    with open_sink(database) as sink:
        sink.write(table_writes, if_exists)


def scoring_sql(
    fit: Fitted,
    source: Any = None,
    *,
    table: str | None = None,
    query: str | None = None,
    where: str | None = None,
    dialect: str | None = None,
    interval: str | None = None,
    level: float = 0.95,
    scale: str = "response",
    prefix: str = "",
    keep: str | Sequence[str] | None = None,
) -> str:
    """Return a SELECT that gives what `predict` gives, inside the database.

    With a `source`, names and types are checked against it. Without one, give `dialect`, and `table` or `query`.
    """
    scoring, selection = PredictOptions(model_of(fit), interval, level, scale, prefix), Selection(table, query, where)
    if (source is None) == (dialect is None) or (source is None and not (table or query)):
        raise UsageError(
            "Give a database as the source; or, to write SQL without connecting, `dialect` with `table` or `query`."
        )
    if dialect is not None:
        design, chosen = scoring.model.design, named_dialect(dialect)
        needed = {*required_inputs(design), *column_names(*design.by, design.weights)}
        columns: list[tuple[str, Kind]] = [(name, kind) for name, kind in design.inputs.items() if name in needed]
        # With no database to ask, names are written as it would have stored them.
        stored = partial(stored_name, chosen)
        binding = scoring.bind([(stored(name), kind) for name, kind in columns])
        relation = relation_sql(chosen, tuple(map(stored, split_name(table))) if table else None, query, where)
        kept = None if keep is None else list(map(stored, name_tuple("keep", keep)))
        return scoring_select(scoring, binding, chosen, relation, kept)
    with closing(open_for(scoring, source, selection)) as opened:
        return _scoring_sql(scoring, opened, keep)[0]


def _scoring_sql(scoring: PredictOptions, opened: Source, keep: str | Sequence[str] | None) -> tuple[str, list[str]]:
    """Return the SELECT and its columns."""
    if (table := opened.as_sql()) is None:
        raise UsageError("Scoring SQL needs a database or Parquet files as the source. For other rows, use `predict`.")
    binding, kept = bind_columns(scoring, table.schema, keep)
    dialect = named_dialect(table.database.dialect.name)
    select = scoring_select(scoring, binding, dialect, table.relation, None if keep is None else kept)
    return select, [*kept, *binding.outputs]


def create_view(
    fit: Fitted,
    database: Any,
    view: str,
    *,
    table: str | None = None,
    query: str | None = None,
    where: str | None = None,
    if_exists: str = "error",
    interval: str | None = None,
    level: float = 0.95,
    scale: str = "response",
    prefix: str = "",
    keep: str | Sequence[str] | None = None,
) -> None:
    """Create a view of `scoring_sql`. An earlier scoring view is replaced if `if_exists` is "replace"."""
    scoring, if_exists = (
        PredictOptions(model_of(fit), interval, level, scale, prefix),
        choice("if_exists", if_exists, IF_EXISTS[:2]),
    )
    with _existing_sink(database) as sink:
        target = Target.find(sink, split_name(view)) if sink else None
    with closing(open_for(scoring, database, Selection(table, query, where))) as opened:
        guard_table(target, kind := Predictions(opened.schema.names, prefix), opened)
        select, columns = _scoring_sql(scoring, opened, keep)
    with open_sink(database) as sink:
        sink.create_view(split_name(view), kind, select, columns, if_exists)
