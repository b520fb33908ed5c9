"""Opens a database for writing."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from streamreg.errors import OutputError, SourceError
from streamreg.secrets import redact
from streamreg.sinks.base import Sink
from streamreg.sources.locate import file_format, is_url, resolved
from streamreg.store.atomic import check_writable

_NEW_FILES = {".duckdb": "duckdb", ".ddb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}


def _file_sink(path: str, written: str) -> Sink:
    check_writable(path)
    if os.path.exists(path) and os.path.getsize(path):
        kind: str | None = file_format(path)
    else:
        kind = next(
            (each for each in ("duckdb", "sqlite") if written.startswith(f"{each}:")),
            _NEW_FILES.get(os.path.splitext(path)[1].lower()),
        )
    if kind == "duckdb":
        from streamreg.sinks.duck import DuckSink
        from streamreg.sources.duck import connect_file

        return DuckSink(connect_file(path, read_only=False)[0], opened=True)
    if kind != "sqlite":
        raise OutputError(f"{redact(path)} is not a database. Give a URL, or a file ending in .duckdb or .sqlite.")
    from streamreg.sinks.alchemy import AlchemySink
    from streamreg.sources.engines import sqlite_engine

    return AlchemySink(sqlite_engine(path, read_only=False))


def _sink(target: Any) -> Sink:
    location = resolved(target)
    if isinstance(location, str) and not is_url(location):
        return _file_sink(location, str(target))
    if type(location).__name__ == "DuckDBPyConnection":
        from streamreg.sinks.duck import DuckSink

        return DuckSink(location, opened=False)
    import sqlalchemy as sa

    from streamreg.sinks.alchemy import AlchemySink
    from streamreg.sources.engines import create_engine, parse_url

    if isinstance(location, str | sa.URL):
        location = create_engine(parse_url(location))
    if not isinstance(location, sa.Engine | sa.Connection):
        raise OutputError(
            f"A {type(target).__name__} is not a database. Give a URL, a database file, an engine or a connection."
        )
    return AlchemySink(location)


@contextmanager
def open_sink(target: Any) -> Iterator[Sink]:
    try:
        sink = _sink(target)
    except SourceError as error:
        raise OutputError(str(error)) from None
    with closing(sink):
        yield sink
