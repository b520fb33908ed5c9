"""Opens a database for writing."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pkgutil import resolve_name
from typing import Any

from streamreg.atomic_files import check_writable
from streamreg.errors import OutputError, SourceError
from streamreg.locations import Connection, Frame, LocalPath, Location, locate
from streamreg.secrets import redact
from streamreg.sinks.sink import Sink
from streamreg.sources.file_formats import FORMATS
from streamreg.sources.file_sets import file_format


def _file_sink(location: LocalPath) -> Sink:
    check_writable(path := location.path)
    if os.path.exists(path) and os.path.getsize(path):
        found = [file_format(path)]
    elif location.engine:
        found = [each for each in FORMATS if each.name == location.engine]
    else:
        found = [each for each in FORMATS if path.lower().endswith(each.suffixes + each.new_suffixes)]
    if not (found and found[0].sink):
        raise OutputError(f"{redact(path)} is not a database. Give a URL, or a file ending in .duckdb or .sqlite.")
    return resolve_name(found[0].sink)(path)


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
    from streamreg.sinks.sqlalchemy_sink import alchemy_sink
    from streamreg.sources.engines import create_engine, parse_url

    return alchemy_sink(location.handle if isinstance(location, Connection) else create_engine(parse_url(location.url)))


@contextmanager
def open_sink(target: Any) -> Iterator[Sink]:
    try:
        sink = _sink(locate(target))
    except SourceError as error:
        raise OutputError(str(error)) from None
    with closing(sink):
        yield sink
