"""Chooses the reader for whatever the user passed. Each reader's libraries load only when it is chosen."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from streamreg.errors import SourceError, UsageError
from streamreg.sources.base import Source, Wanted, first_line
from streamreg.sources.csv_options import CsvOptions
from streamreg.sources.frames import ArrowStream, frame_source
from streamreg.sources.locate import Files, find_files, is_url, resolved
from streamreg.sources.table import Database, SqlTable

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


def package_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0].lstrip("_")


def _database(source: Any, files: Files | None) -> Database | None:
    if files is not None and files.format in ("duckdb", "sqlite") and len(files.paths) > 1:
        raise SourceError(
            f"The pattern matches {len(files.paths)} database files. Fit each one, then merge the models."
        )
    if files.format == "duckdb" if files else type(source).__name__ == "DuckDBPyConnection":
        from streamreg.sources.duck import DuckDatabase

        return DuckDatabase.of_file(files.paths[0]) if files else DuckDatabase(source)
    if not (files.format == "sqlite" if files else isinstance(source, str) or package_of(source) == "sqlalchemy"):
        return None
    import sqlalchemy as sa

    from streamreg.sources import engines
    from streamreg.sources.alchemy import AlchemyDatabase

    if files:
        return AlchemyDatabase(engines.sqlite_engine(files.paths[0], read_only=True))
    if isinstance(source, str | sa.URL):
        return AlchemyDatabase(engines.create_engine(engines.parse_url(source)), from_url=True)
    if not isinstance(source, sa.Engine | sa.Connection):
        return None
    path = source.url.database if isinstance(source, sa.Engine) and source.name == "sqlite" else None
    if path and not path.startswith((":memory:", "file:")):
        find_files(path)  # connecting would create it
    return AlchemyDatabase(source)


def _without_engine(source: Any, files: Files | None, selection: Selection, wanted: Wanted) -> Source:
    if files is None:
        if (frame := frame_source(source)) is None:
            raise UsageError(
                f"A {type(source).__name__} is not a source. Pass a path, a database URL, a SQLAlchemy engine or "
                "connection, a DuckDB connection or relation, or an Arrow, pandas, Polars or Spark table."
            )
        return frame
    if files.format == "parquet":
        from streamreg.sources.parquet import ParquetFiles

        return ParquetFiles(files.paths, wanted, files.is_set)
    if files.format == "arrow":
        import pyarrow.dataset

        try:
            dataset = pyarrow.dataset.dataset(list(files.paths), format="arrow")
        except (OSError, pyarrow.ArrowException) as error:
            raise SourceError(
                f"Cannot read {files.paths[0]} as Arrow: {first_line(error)}. Replace the file."
            ) from None
        stream = ArrowStream(dataset.schema, lambda columns: dataset.to_batches(columns=columns))
        stream.files, stream.repeatable = files.paths, True
        return stream
    from streamreg.sources.csv_files import CsvFiles

    return CsvFiles(files.paths, selection.csv, wanted)


def open_source(source: Any, selection: Selection, wanted: Wanted) -> Source:
    source = resolved(source)
    files = find_files(source) if isinstance(source, str) and not is_url(source) else None
    if selection.csv != CsvOptions() and not (files and files.format == "csv"):
        raise UsageError(
            "separator, decimal, encoding, skip_rows, missing, date_format and quote are for CSV files only."
        )
    with ExitStack() as on_failure:
        if (database := _database(source, files)) is not None:
            on_failure.callback(database.close)
            opened: Source = SqlTable(database, selection.table, selection.query, selection.where)
        else:
            opened = _open_rows(source, files, selection, wanted)
        on_failure.pop_all()
    return opened


def _open_rows(source: Any, files: Files | None, selection: Selection, wanted: Wanted) -> Source:
    if selection.table:
        raise UsageError("table is for databases; this source is one table already. Leave it out.")
    is_relation, is_spark = type(source).__name__ == "DuckDBPyRelation", package_of(source) == "pyspark"
    if selection.query and (is_relation or is_spark):
        raise UsageError(
            "query cannot be used with a DuckDB relation or a Spark DataFrame. Apply it first, and pass the result."
        )
    if is_spark:
        from streamreg.sources.spark import SparkFrame

        return SparkFrame(source, selection.where)
    if is_relation:
        from streamreg.sources.duck import DuckRelation

        return DuckRelation(source, selection.where)
    if not (selection.query or selection.where):
        return _without_engine(source, files, selection, wanted)
    from streamreg.sources.filtered import Filtered, Queried

    rows = _without_engine(source, files, selection, Wanted(wanted.names, wanted.numbers))
    if selection.query:
        return Queried(rows, selection.query, selection.where, _QUERY_BATCH_ROWS)
    return Filtered(rows, selection.where or "")
