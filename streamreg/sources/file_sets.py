"""Finds the files that a path, a folder or a glob holds, and their format."""

import fnmatch
import glob
import os
import re
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from streamreg.errors import SourceError
from streamreg.names import listing
from streamreg.secrets import redact
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.file_formats import CSV, FORMATS, PARQUET, FileFormat

# What lies beside data and is none: documents, code, pictures and models.
_NOT_DATA = re.compile(
    r"(^|/)(readme|licen[cs]e|notes|changelog|manifest|metadata|schema)(\.\w+)?$|\$folder\$$"
    r"|\.(md|rst|html?|pdf|docx?|png|jpe?g|svg|log|ya?ml|toml|py|r|do|sql|sh|ipynb|crc|sreg)$",
    re.IGNORECASE,
)
_TABLE_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json", "snapshot/snapshot-*", "delete_delta_*")
_TABLE_LOG_START = re.compile("|".join(fnmatch.translate(log.partition("/")[0]) for log in _TABLE_LOGS))
_DUCKLAKE_FILE = re.compile(r"ducklake-[^/]*$")
_held: dict[tuple[int, int], int] = {}
_held_lock = threading.Lock()


@dataclass(frozen=True)
class Files:
    format: FileFormat
    paths: tuple[str, ...]
    is_set: bool  # a folder or a glob
    csv: CsvOptions = field(default_factory=CsvOptions)


def _format_by_name(path: str) -> FileFormat | None:
    return next((each for each in FORMATS if path.lower().endswith(each.suffixes)), None)


def _format_by_content(head: bytes) -> FileFormat:
    return next(each for each in FORMATS if re.match(each.first_bytes, head))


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
        if os.name == "posix" and (identity in _held or _format_by_content(head).is_database):
            _held[identity] = descriptor
        else:
            os.close(descriptor)
        return head


def file_format(path: str) -> FileFormat:
    """A file's name decides before its first bytes do, except that a file named as CSV may be anything."""
    if (named := _format_by_name(path)) and named.is_database:
        return named
    try:
        head = _first_bytes(path)
    except OSError as error:
        raise SourceError(f"Cannot open {path}: {error.strerror}. Check its permissions.") from None
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise SourceError(f"{path} is a ZIP archive or a workbook. Unpack it, or save it as CSV.")
    return named if named and named is not CSV else _format_by_content(head)


def _is_hidden(name: str) -> bool:
    """Return whether writers keep other things than rows under the name, such as _SUCCESS or a checksum."""
    return name.startswith(("_", ".")) and "=" not in name


def _has_table_log(folder: str) -> bool:
    try:
        names = os.listdir(folder)
    except OSError:
        return False
    if not any(map(_TABLE_LOG_START.match, names)):
        return False
    return any(glob.glob(log, root_dir=folder) for log in _TABLE_LOGS)


def _refuse_table_formats(paths: Sequence[str]) -> None:
    """The files of these formats include rows that were deleted, and only their own reader knows which."""
    folders: set[str] = set()
    for folder in map(os.path.abspath, set(map(os.path.dirname, paths))):
        while folder not in folders and folder != os.path.dirname(folder):
            folders.add(folder)
            folder = os.path.dirname(folder)
    for folder in sorted(folders):
        if _has_table_log(folder):
            raise SourceError(
                f"{folder} is a Delta, Hudi, Iceberg, Paimon or transactional Hive table, whose files include "
                "deleted rows. Open it with its own reader, and pass that reader's Arrow stream."
            )
    if path := next(filter(_DUCKLAKE_FILE.search, paths), None):
        raise SourceError(
            f"{path} belongs to a DuckLake table, whose files include deleted rows and lack inlined ones. "
            "Attach the lake in DuckDB, and pass that connection."
        )


def _in_folder(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise SourceError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    # Not pyarrow's FileSelector, which leaves out a file behind a broken link without a word.
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in visited
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_new and not _is_hidden(name))
        found += [os.path.join(parent, name) for name in names if is_new and not _is_hidden(name)]
    return found


def _format_in_set(path: str, is_chosen: bool) -> FileFormat | None:
    """Return None for a file that holds no rows. Parquet is known by its content, whatever its name."""
    if (named := _format_by_name(path)) and not named.is_database:
        return named
    if not is_chosen and _NOT_DATA.search(path.replace(os.sep, "/")):
        with suppress(OSError):
            return PARQUET if _format_by_content(_first_bytes(path)) is PARQUET else None
        return None
    return file_format(path) if os.path.getsize(path) else None


def _one_format(paths: Sequence[str], location: str) -> Files:
    """Every data file is read, so all must have one format."""
    is_folder, pattern = os.path.isdir(location), os.path.basename(location)
    # A glob such as sales.* chooses its files by name, unlike a bare * or one that matches their folder.
    is_choosy = not is_folder and bool(pattern.strip("*."))
    formats = {
        path: found
        for path in paths
        if (found := _format_in_set(path, is_choosy and fnmatch.fnmatch(os.path.basename(path), pattern)))
    }
    # A folder says nothing of its files, so there only a name can say that text is CSV. A glob vouches for them.
    unknown = [path for path, found in formats.items() if is_folder and found is CSV and not _format_by_name(path)]
    most = Counter(formats.values()).most_common(1)[0][0] if formats else CSV
    if odd := unknown or [path for path, found in formats.items() if found != most]:
        reason = "may hold rows, and is neither Parquet nor named .csv"
        reason = reason if unknown else f"is not {most.name}, as others are"
        raise SourceError(
            f"{listing(odd, 3)} {reason}. Move it away, or choose the files with a glob, such as folder/**/*.parquet."
        )
    return Files(most, tuple(formats), is_set=True)


def _expand_glob(pattern: str) -> list[str]:
    fixed = len(list(takewhile(lambda name: not glob.has_magic(name), pattern.split(os.sep))))
    matches = [
        path for path in glob.glob(pattern, recursive=True) if not any(map(_is_hidden, path.split(os.sep)[fixed:]))
    ]
    return [path for match in matches for path in (_in_folder(match) if os.path.isdir(match) else [match])]


def _distinct_files(paths: list[str]) -> tuple[str, ...]:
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
    paths = _distinct_files(_in_folder(location) if os.path.isdir(location) else _expand_glob(location))
    _refuse_table_formats(paths)
    files = _one_format(paths, location)
    if not files.paths:
        what = "holds no Parquet or CSV files" if paths or os.path.isdir(location) else "does not exist"
        raise SourceError(
            f"{redact(location)} {what}. Check the path; a database URL looks like postgresql://host/name."
        )
    return files


def would_be_found(location: str, path: str) -> bool:
    """Return whether a new file would belong to the set that a folder or a glob names."""
    location, path = os.path.abspath(location), os.path.abspath(path)
    if os.path.isdir(location):
        return path.startswith(os.path.join(location, "")) and not any(
            map(_is_hidden, path[len(location) :].split(os.sep))
        )
    if "**" not in location and path.count(os.sep) != location.count(os.sep):
        return False
    return glob.has_magic(location) and fnmatch.fnmatch(path, location.replace(f"**{os.sep}", "*"))
