"""Chooses the reader for a location. Each reader's libraries load only when it is chosen."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

from streamreg.errors import SourceError, UsageError
from streamreg.locations import Connection, DatabaseUrl, Frame, LocalPath, Location, locate
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.file_formats import CSV
from streamreg.sources.file_sets import Files, find_files
from streamreg.sources.frames import frame_source
from streamreg.sources.source import RequiredColumns, Source
from streamreg.sources.sql_table import Database, SqlTable

_QUERY_BATCH_ROWS = 1 << 16


@dataclass(frozen=True)
class Selection:
    table: str | None = None
    query: str | None = None
    where: str | None = None
    csv: CsvOptions = field(default_factory=CsvOptions)

    def __post_init__(self) -> None:
        if not all(isinstance(each, str | None) for each in (self.table, self.query, self.where)):
            raise UsageError("table, query and where must be text.")
        if self.table and self.query:
            raise UsageError("Give table or query, not both.")


def open_source(source: Any, selection: Selection, wanted: RequiredColumns) -> Source:
    location: Location = locate(source)
    found = find_files(location.path) if isinstance(location, LocalPath) else location
    if selection.csv != CsvOptions() and not (isinstance(found, Files) and found.format is CSV):
        raise UsageError(
            "separator, decimal, encoding, skip_rows, missing, date_format and quote are for CSV files only."
        )
    if isinstance(found, Frame) or (isinstance(found, Files) and not found.format.is_database):
        return _open_rows(found, selection, wanted)
    with ExitStack() as on_failure:
        database = _open_database(found)
        on_failure.callback(database.close)
        table = SqlTable(database, selection.table, selection.query, selection.where, wanted)
        on_failure.pop_all()
    return table


def _open_database(found: Files | DatabaseUrl | Connection) -> Database:
    if isinstance(found, Files) and len(found.paths) > 1:
        raise SourceError(
            f"The pattern matches {len(found.paths)} database files. Fit each one, then merge the models."
        )
    if isinstance(found, Files):
        return resolve_name(found.format.opener)(found.paths[0])
    if isinstance(found, Connection) and found.library == "duckdb":
        from streamreg.sources.duckdb_database import DuckDatabase

        return DuckDatabase(found.handle)
    from streamreg.sources import engines
    from streamreg.sources.backend import backend_class
    from streamreg.sources.sqlalchemy_database import AlchemyDatabase

    if isinstance(found, DatabaseUrl):
        return AlchemyDatabase(engines.create_engine(engines.parse_url(found.url)), from_url=True)
    if found.handle is found.handle.engine:
        backend_class(found.handle.name).check_exists(found.handle.url)
    return AlchemyDatabase(found.handle)


def _open_rows(found: Files | Frame, selection: Selection, wanted: RequiredColumns) -> Source:
    if selection.table:
        raise UsageError("table is for databases; this source is one table already. Leave it out.")
    if isinstance(found, Frame) and found.library in ("duckdb", "pyspark"):
        return _open_lazy_frame(found, selection)
    if not (selection.query or selection.where):
        return _without_engine(found, selection, wanted)
    from streamreg.sources.filtered import Filtered, Queried

    wanted = replace(wanted, everything=True, where=selection.where, query=selection.query)
    rows = _without_engine(found, selection, wanted)
    if selection.query:
        return Queried(rows, selection.query, selection.where, _QUERY_BATCH_ROWS)
    return Filtered(rows, selection.where or "")


def _open_lazy_frame(frame: Frame, selection: Selection) -> Source:
    if selection.query:
        raise UsageError(
            "query cannot be used with a DuckDB relation or a Spark DataFrame. Apply it first, and pass the result."
        )
    if frame.library == "pyspark":
        from streamreg.sources.spark_frame import SparkFrame

        return SparkFrame(frame.data, selection.where)
    from streamreg.sources.duckdb_database import DuckRelation

    return DuckRelation(frame.data, selection.where)


def _without_engine(found: Files | Frame, selection: Selection, wanted: RequiredColumns) -> Source:
    if isinstance(found, Frame):
        if (frame := frame_source(found.data, wanted)) is None:
            raise UsageError(
                f"A {type(found.data).__name__} is not a source. Pass a path, a database URL, a SQLAlchemy engine or "
                "connection, a DuckDB connection or relation, or an Arrow, pandas, Polars or Spark table."
            )
        return frame
    return resolve_name(found.format.opener)(replace(found, csv=selection.csv), wanted)
