"""What a path, a glob or a URL points to."""

import fnmatch
import glob
import os
import re
import threading
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from streamreg.errors import SourceError
from streamreg.secrets import redact

Format = Literal["parquet", "duckdb", "sqlite", "csv", "arrow"]
_URL = re.compile(r"[A-Za-z][\w+]+://")
_FILE_URL = re.compile(r"(sqlite|duckdb)(?:\+pysqlite)?:///(?:file:)?([^?]+)(?:\?.*)?", re.DOTALL)
_PARQUET_NAME = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
_CSV_NAME = re.compile(r"\.(csv|tsv)(\.(gz|bz2|zst))?$", re.IGNORECASE)
_held: dict[tuple[int, int], int] = {}
_held_lock = threading.Lock()


@dataclass(frozen=True)
class Files:
    format: Format
    paths: tuple[str, ...]
    is_set: bool  # a folder or a glob


def resolved(location: Any) -> Any:
    """Text for a path, with `env:NAME` replaced by that variable. The URL of a database file becomes its path."""
    if isinstance(location, os.PathLike):
        return os.fspath(location)
    if type(location).__name__ == "URL" and location.get_backend_name() in ("sqlite", "duckdb"):
        return location.database or ""
    if not isinstance(location, str):
        return location
    if location.startswith("env:"):
        if not os.environ.get(location[4:]):
            raise SourceError(
                f"The environment variable {redact(location[4:])} is not set. Set it to the database's URL."
            )
        location = os.environ[location[4:]]
    match = _FILE_URL.fullmatch(location)
    return match[2] if match else location if is_url(location) else os.path.expanduser(location)


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def _first_bytes(path: str) -> bytes:
    """Closing any descriptor of a file drops every POSIX lock that the process has on it, and the program may have
    this database open for writing. So a database's descriptor stays open until the file is deleted."""
    with _held_lock:
        for identity, descriptor in list(_held.items()):
            if not os.fstat(descriptor).st_nlink:
                os.close(_held.pop(identity))
        status = os.stat(path)
        descriptor = _held.get(identity := (status.st_dev, status.st_ino)) or os.open(
            path, os.O_RDONLY | getattr(os, "O_BINARY", 0)
        )
        os.lseek(descriptor, 0, os.SEEK_SET)
        head = os.read(descriptor, 16)
        if os.name == "posix" and (identity in _held or head[8:12] == b"DUCK" or head.startswith(b"SQLite")):
            _held[identity] = descriptor
        else:
            os.close(descriptor)
        return head


def file_format(path: str) -> Format:
    if os.path.splitext(path)[1].lower() in (".duckdb", ".ddb"):
        return "duckdb"
    try:
        head = _first_bytes(path)
    except OSError as error:
        raise SourceError(f"Cannot open {path}: {error.strerror}. Check its permissions.") from None
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise SourceError(f"{path} is a ZIP archive or a workbook. Unpack it, or save it as CSV.")
    signatures: list[tuple[bool, Format]] = [
        (head.startswith(b"PAR1") or bool(_PARQUET_NAME.search(path)), "parquet"),
        (head[8:12] == b"DUCK", "duckdb"),
        (head.startswith(b"SQLite format 3"), "sqlite"),
        (head.startswith(b"ARROW1"), "arrow"),
    ]
    return next((name for matches, name in signatures if matches), "csv")


def _is_hidden(name: str) -> bool:
    """As are _SUCCESS, _temporary and checksums."""
    return name.startswith(("_", ".")) and "=" not in name


def _refuse_table_format(folder: str) -> None:
    logs = ("_delta_log", ".hoodie", os.path.join("metadata", "*.metadata.json"))
    if any(glob.glob(os.path.join(glob.escape(folder), log)) for log in logs):
        raise SourceError(
            f"{folder} is a Delta, Hudi or Iceberg table, whose files include deleted rows. "
            "Open it with its own reader, and pass that reader's Arrow stream."
        )


def _in_folder(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise SourceError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in visited
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_new and not _is_hidden(name))
        found += [os.path.join(parent, name) for name in names if is_new and not _is_hidden(name)]
    for pattern in (_PARQUET_NAME, _CSV_NAME):
        if matching := [path for path in found if pattern.search(path)]:
            return matching
    return [path for path in found if file_format(path) == "parquet"]


def _matching(pattern: str) -> list[str]:
    fixed = len(list(takewhile(lambda name: not glob.has_magic(name), pattern.split(os.sep))))
    matches = [
        path for path in glob.glob(pattern, recursive=True) if not any(map(_is_hidden, path.split(os.sep)[fixed:]))
    ]
    return [path for match in matches for path in (_in_folder(match) if os.path.isdir(match) else [match])]


def _distinct(paths: list[str]) -> tuple[str, ...]:
    """A file that a link such as `latest` also leads to counts once."""
    by_identity: dict[tuple[int, int], str] = {}
    for path in sorted(paths):
        try:
            status = os.stat(path)
        except OSError as error:
            raise SourceError(f"Cannot open {path}: {error.strerror}. Mend or remove it.") from None
        by_identity.setdefault((status.st_dev, status.st_ino), path)
    return tuple(by_identity.values())


def find_files(location: str) -> Files:
    if os.path.isfile(location):
        return Files(file_format(location), (location,), is_set=False)
    if os.path.exists(location) and not os.path.isdir(location):
        raise SourceError(f"{location} is not a regular file. Save the rows to a file first.")
    paths = _distinct(_in_folder(location) if os.path.isdir(location) else _matching(location))
    if not paths:
        what = "holds no Parquet or CSV files" if os.path.isdir(location) else "does not exist"
        raise SourceError(
            f"{redact(location)} {what}. Check the path; a database URL looks like postgresql://host/name."
        )
    for folder in list(Path(paths[0]).absolute().parents)[:-1]:
        _refuse_table_format(str(folder))
    return Files(file_format(paths[0]), paths, is_set=True)


def would_be_found(location: str, path: str) -> bool:
    """Whether a new file would belong to the set that a folder or a glob names."""
    location, path = os.path.abspath(location), os.path.abspath(path)
    if os.path.isdir(location):
        return path.startswith(os.path.join(location, "")) and not any(
            map(_is_hidden, path[len(location) :].split(os.sep))
        )
    if "**" not in location and path.count(os.sep) != location.count(os.sep):
        return False
    return glob.has_magic(location) and fnmatch.fnmatch(path, location.replace(f"**{os.sep}", "*"))
