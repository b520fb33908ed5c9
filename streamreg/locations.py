"""What a string or an object names. It is decided here, once, for sources, outputs and models."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from streamreg.errors import SourceError

_URL = re.compile(r"[A-Za-z][\w+]+://")
_FILE_URL = re.compile(r"(sqlite|duckdb)(?:\+pysqlite)?:///(?:file:)?([^?]+)(?:\?.*)?", re.DOTALL)


@dataclass(frozen=True)
class LocalPath:
    """A file, a folder or a glob."""

    path: str
    engine: str | None = None  # "duckdb" or "sqlite", if it was given as a URL


@dataclass(frozen=True)
class DatabaseUrl:
    url: Any = field(repr=False)  # text or a sqlalchemy.URL, which may hold a password


@dataclass(frozen=True)
class Connection:
    """A DuckDB connection, or a SQLAlchemy engine or connection, that belongs to the user."""

    handle: Any
    library: str


@dataclass(frozen=True)
class Frame:
    """Any other object: a table in memory, a stream, a DuckDB relation or a Spark DataFrame."""

    data: Any
    library: str


Location = LocalPath | DatabaseUrl | Connection | Frame


def _locate_text(text: str) -> Location:
    if text.startswith("env:"):
        if not os.environ.get(text[4:]):
            raise SourceError(f"The environment variable {text[4:]} is not set. Set it to the database's URL.")
        text = os.environ[text[4:]]
    if match := _FILE_URL.fullmatch(text):
        return LocalPath(match[2], match[1])
    return DatabaseUrl(text) if _URL.match(text) else LocalPath(os.path.expanduser(text))


def locate(given: Any) -> Location:
    """Classify what a user gave. Classes are told by their names, so that no library is loaded to find out."""
    if isinstance(given, os.PathLike):
        return LocalPath(os.path.expanduser(given))
    if isinstance(given, str):
        return _locate_text(given)
    classes = {(kind.__module__.partition(".")[0].lstrip("_"), kind.__name__) for kind in type(given).__mro__}
    if ("sqlalchemy", "URL") in classes:
        engine = given.get_backend_name()
        return LocalPath(given.database or "", engine) if engine in ("sqlite", "duckdb") else DatabaseUrl(given)
    for library, name in (("duckdb", "DuckDBPyConnection"), ("sqlalchemy", "Engine"), ("sqlalchemy", "Connection")):
        if (library, name) in classes:
            return Connection(given, library)
    return Frame(given, type(given).__module__.partition(".")[0].lstrip("_"))


def holds_connection(location: Location) -> bool:
    """Return whether reading it occupies a connection that its owner may want to use meanwhile."""
    if isinstance(location, Connection):
        return location.library == "duckdb" or hasattr(location.handle, "in_transaction")
    return isinstance(location, Frame) and location.library == "duckdb"


def local_file(given: Any) -> str | None:
    """Return the path of one local file, or None for anything else."""
    # A pathlib.Path has lost the second slash of a URL.
    if not isinstance(given, str | os.PathLike) or re.match(r"env:|[A-Za-z][\w+]+:/", os.fspath(given)):
        return None
    return os.path.expanduser(given)


def not_a_path(given: Any) -> str:
    shown = os.fspath(given) if isinstance(given, str | os.PathLike) else f"A {type(given).__name__}"
    return f"{shown} is not the path of a file."
