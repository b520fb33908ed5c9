"""Opens a database for writing."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from streamreg.atomic_files import check_writable
from streamreg.errors import OutputError, SourceError
from streamreg.locations import Connection, Frame, LocalPath, Location, locate
from streamreg.secrets import redact
from streamreg.sinks.sink import Sink
from streamreg.sources.file_sets import file_format
from streamreg.sql.dialects import find_vendor

_NEW_FILES = {".duckdb": "duckdb", ".ddb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}


def _alchemy_sink(target: Any) -> Sink:
    from streamreg.sinks.sqlalchemy_sink import AlchemySink
    from streamreg.sources.backend import backend_for
    from streamreg.sources.engines import driver_errors

    def sink_class(name: str) -> type[AlchemySink]:
        return find_vendor(name).sink or AlchemySink

    with driver_errors(target.engine.url, "connect to", OutputError), ExitStack() as cleanup:
        is_theirs = target is not target.engine and not sink_class(target.dialect.name).needs_own_connection
        backend = backend_for(target if is_theirs else cleanup.enter_context(target.engine.connect()))
        return sink_class(backend.dialect.name)(backend, cleanup.pop_all())


def _file_sink(location: LocalPath) -> Sink:
    check_writable(path := location.path)
    if os.path.exists(path) and os.path.getsize(path):
        kind: str | None = file_format(path)
    else:
        kind = location.engine or _NEW_FILES.get(os.path.splitext(path)[1].lower())
    if kind == "duckdb":
        from streamreg.sinks.duckdb_sink import DuckSink
        from streamreg.sources.duckdb_database import connect_file

        return DuckSink(connect_file(path, read_only=False)[0], opened=True)
    if kind != "sqlite":
        raise OutputError(f"{redact(path)} is not a database. Give a URL, or a file ending in .duckdb or .sqlite.")
    from streamreg.sources.engines import sqlite_engine

    return _alchemy_sink(sqlite_engine(path, read_only=False))


def _sink(location: Location) -> Sink:
    if isinstance(location, LocalPath):
        return _file_sink(location)
    if isinstance(location, Frame):
        raise OutputError(
            f"A {type(location.data).__name__} is not a database. "
            "Give a URL, a database file, an engine or a connection."
        )
    if isinstance(location, Connection) and location.library == "duckdb":
        from streamreg.sinks.duckdb_sink import DuckSink

        return DuckSink(location.handle, opened=False)
    from streamreg.sources.engines import create_engine, parse_url

    return _alchemy_sink(
        location.handle if isinstance(location, Connection) else create_engine(parse_url(location.url))
    )


@contextmanager
def open_sink(target: Any) -> Iterator[Sink]:
    try:
        sink = _sink(locate(target))
    except SourceError as error:
        raise OutputError(str(error)) from None
    with closing(sink):
        yield sink
