"""Results into files and databases, and models as SQL."""

import datetime as dt
import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from streamreg.api.options import Reading, ReadOptions
from streamreg.api.predicting import bound_to, open_for, predictions, require_local
from streamreg.arrays import take, texts
from streamreg.errors import OutputError, UsageError
from streamreg.formula.expr import column_names
from streamreg.formula.kinds import Kind
from streamreg.formula.spec import choice, name_tuple
from streamreg.models.prediction import Wish, required_inputs
from streamreg.models.scoring_sql import scoring_select
from streamreg.names import fold
from streamreg.results import tables
from streamreg.results.fit import Fitted, model_of
from streamreg.sinks import files
from streamreg.sinks.base import IF_EXISTS, Delivery
from streamreg.sinks.opening import open_sink
from streamreg.sources.base import Source
from streamreg.sources.locate import resolved, would_be_found
from streamreg.sources.spool import Spool
from streamreg.sources.table import SqlTable, TableName, mentions, relation_sql, split_name
from streamreg.sqlgen.dialects import named_dialect
from streamreg.store.atomic import check_writable, refuse_if_input


def _address(location: Any) -> Any:
    """Equal for two ways of naming one database, as far as that can be told without connecting."""
    location = resolved(getattr(getattr(location, "engine", None), "url", location))
    if type(location).__name__ == "URL" or (isinstance(location, str) and "://" in location):
        from streamreg.sources.engines import parse_url

        url = parse_url(location)
        return (
            url.get_backend_name().replace("mariadb", "mysql"),
            (url.host or "").replace("localhost", "127.0.0.1"),
            url.port,
            url.database,
        )
    return os.path.realpath(location) if isinstance(location, str) else id(location)


def _refuse_own_input(opened: Source, source: Any, output: Any, name: TableName) -> None:
    if isinstance(opened, SqlTable):
        if _address(output) not in (_address(source), *map(os.path.realpath, opened.files)):
            return
        if opened.name and len(opened.name) == len(name) > 1 and fold(opened.name[0]) != fold(name[0]):
            return  # the same name in another schema
    if mentions(opened.definition(), name[-1]):
        raise OutputError(
            f"{name[-1]} is also the input, or is named in its SQL, and would be changed. Choose another name."
        )


def _refuse_own_file(opened: Source, source: Any, path: str) -> None:
    refuse_if_input(path, [*opened.files, *([path] if mentions(opened.definition(), os.path.basename(path)) else [])])
    if isinstance(location := resolved(source), str) and would_be_found(location, path):
        raise OutputError(
            f"{path} would become part of the source, and its rows would count twice. Write it elsewhere."
        )


def check_table_names(database: Any, names: list[TableName], if_exists: str) -> None:
    """Refuse early what writing would refuse, without creating a file."""
    if isinstance(path := resolved(database), str) and "://" not in path and not os.path.exists(path):
        return check_writable(path)
    with open_sink(database) as sink:
        for name in names:
            sink.existing(name, if_exists)
    return None


def write_predictions(
    fit: Fitted,
    source: Any,
    output: Any,
    *,
    output_table: str | None = None,
    if_exists: str = "error",
    interval: str | None = None,
    level: float = 0.95,
    scale: str = "response",
    prefix: str = "",
    keep: str | Sequence[str] | None = None,
    **options: Unpack[ReadOptions],
) -> None:
    """Write what `predict` gives to a Parquet or CSV file, or to `output_table` in a database.

    A file is replaced whole. A table that exists is an error, unless `if_exists` is "replace" or "append".
    """
    wish, reading = Wish(model_of(fit), interval, level, scale, prefix), Reading.of(options)
    if_exists = choice("if_exists", if_exists, IF_EXISTS)
    if output_table is None:
        path = resolved(output)
        writer = files.writer_for(path) if isinstance(path, str) else None
        if writer is None or if_exists == "append":
            raise UsageError(
                "The output must be a file ending in .parquet, .csv or .csv.gz, or a database with `output_table`. "
                "Only a table can be appended to."
            )
        check_writable(path)
        with closing(open_for(wish, source, reading)) as opened:
            require_local(opened)
            _refuse_own_file(opened, source, path)
            files.write_file(path, writer, *predictions(wish, opened, reading, keep))
        return
    name = split_name(output_table)
    check_table_names(output, [name], if_exists)
    # Spooled, because the source may be the same database, which one program cannot always read and write at once.
    with closing(open_for(wish, source, reading)) as opened:
        require_local(opened)
        _refuse_own_input(opened, source, output, name)
        schema, batches = predictions(wish, opened, reading, keep)
        spool = Spool(batches)
    with open_sink(output) as sink:
        sink.write([Delivery(name, schema, spool.read())], if_exists)


def result_tables(name: str) -> list[TableName]:
    *schema, stem = split_name(name)
    return [(*schema, f"{stem}_{kind}") for kind in ("coefficients", "statistics")]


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
    deliveries = []
    for table_name, table in zip(
        result_tables(name), (tables.with_groups(model, group, coefficients), tables.glance(model, level)), strict=True
    ):
        table = tables.led_by(
            ["run_at", "formula"], [take(each, np.zeros(len(table), np.int64)) for each in constants], table
        )
        deliveries.append(Delivery(table_name, table.schema, table.to_batches()))
    with open_sink(database) as sink:
        sink.write(deliveries, if_exists)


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
    """A SELECT that gives what `predict` gives, inside the database.

    With a `source`, names and types are checked against it. Without one, give `dialect`, and `table` or `query`.
    """
    wish, reading = (
        Wish(model_of(fit), interval, level, scale, prefix),
        Reading.of({"table": table, "query": query, "where": where}),
    )
    if (source is None) == (dialect is None) or (source is None and not (table or query)):
        raise UsageError(
            "Give a database as the source; or, to write SQL without connecting, `dialect` with `table` or `query`."
        )
    if dialect is not None:
        design, chosen = wish.model.design, named_dialect(dialect)
        needed = {
            *required_inputs(design),
            *(name for expr in (*design.by, design.weights) if expr for name in column_names(expr)),
        }
        columns: list[tuple[str, Kind]] = [(name, kind) for name, kind in design.inputs.items() if name in needed]
        relation = relation_sql(chosen, split_name(table) if table else None, query, where)
        return scoring_select(
            wish, wish.bound(columns), chosen, relation, None if keep is None else name_tuple("keep", keep)
        )
    with closing(open_for(wish, source, reading)) as opened:
        return _scoring_sql(wish, opened, keep)


def _scoring_sql(wish: Wish, opened: Source, keep: str | Sequence[str] | None) -> str:
    if (table := opened.as_sql()) is None:
        raise UsageError("Scoring SQL needs a database or Parquet files as the source. For other rows, use `predict`.")
    binding, kept = bound_to(wish, table.schema, keep)
    return scoring_select(
        wish, binding, named_dialect(table.database.dialect.name), table.relation, None if keep is None else kept
    )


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
    """Create a view of `scoring_sql`. One that exists is an error, unless `if_exists` is "replace"."""
    wish, if_exists = Wish(model_of(fit), interval, level, scale, prefix), choice("if_exists", if_exists, IF_EXISTS[:2])
    with closing(open_for(wish, database, Reading.of({"table": table, "query": query, "where": where}))) as opened:
        _refuse_own_input(opened, database, database, split_name(view))
        select = _scoring_sql(wish, opened, keep)
    with open_sink(database) as sink:
        sink.create_view(split_name(view), select, if_exists)
