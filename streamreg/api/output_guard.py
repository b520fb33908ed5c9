"""Refuses an output that would destroy an input, or anything else that is not an earlier output.

One place can be named in more ways than can be listed, so the last word is with what an output holds.
"""

import os
from dataclasses import dataclass
from typing import Any

from streamreg.atomic_files import refuse_if_input
from streamreg.errors import OutputError
from streamreg.locations import LocalPath, locate
from streamreg.names import fold, listing
from streamreg.sinks import file_writers as files
from streamreg.sinks.outputs import Predictions
from streamreg.sinks.sink import Sink
from streamreg.sources.file_sets import would_be_found
from streamreg.sources.source import Source
from streamreg.sql.table_names import Quoted, TableName, find_table


def _has_all(source: Source, columns: list[str]) -> bool:
    """An earlier output has a column that its source lacks: the prediction."""
    return bool(columns) and set(map(fold, columns)) <= set(map(fold, source.schema.names))


def _names_file(text: str, path: str) -> bool:
    """Whether a text in users' SQL is this file's path, or a glob of such files."""
    text = os.path.expanduser(text)
    is_glob = "." in os.path.basename(text) and not os.path.isdir(text)
    return os.path.realpath(text) == os.path.realpath(path) or (is_glob and would_be_found(text, path))


def guard_file(path: str, kind: Predictions, if_exists: str | None, opened: Source, source: Any) -> None:
    refuse_if_input(path, opened.files)
    if isinstance(location := locate(source), LocalPath) and would_be_found(location.path, path):
        raise OutputError(
            f"{path} would become part of the source, and its rows would count twice. Write it elsewhere."
        )
    if opened.hides_files and any(_names_file(text, path) for text in opened.dependencies().texts):
        raise OutputError(f"{path} is also an input, or would become part of one. Write to another file.")
    if not os.path.exists(path) or not os.path.getsize(path):
        return
    columns, is_our_writing = files.describe(path)
    if opened.hides_files and _has_all(opened, columns):
        raise OutputError(f"{path} seems to be also an input, and would be overwritten. Write to another file.")
    if if_exists == "error":
        raise OutputError(f"{path} already exists. Choose another path, or set if_exists (--if-exists) to 'replace'.")
    if if_exists is None and not (is_our_writing and kind.describes(columns)):
        raise OutputError(
            f"{path} exists and does not hold earlier predictions, so it is not overwritten. "
            "Choose another path, or set if_exists (--if-exists) to 'replace'."
        )
    if if_exists is None and opened.is_opaque and (lost := kind.would_lose(columns)):
        raise OutputError(
            f"{path} has the columns {listing(lost)}, which would be lost, and may be also an input. "
            "Write to another file, or set if_exists (--if-exists) to 'replace'."
        )


@dataclass(frozen=True)
class Target:
    """A table or view that exists under the name of an output, in any case."""

    name: str
    columns: list[str]

    @classmethod
    def find(cls, sink: Sink, name: TableName) -> "Target | None":
        schema, last = name[:-1], name[-1]
        present = [*sink.tables(schema), *sink.views(schema)]
        found = find_table(sink.dialect, last, present, sink.ignores_case() or not isinstance(last, Quoted))
        return None if found is None else cls(found, list(sink.columns((*schema, found))))


def guard_table(target: Target | None, kind: Predictions, opened: Source) -> None:
    """A table is taken for an input if the source reads one of that name which has the same columns."""
    if target is None:
        return
    found, columns = target.name, target.columns
    read = [table for table in opened.dependencies().tables if fold(table[-1]) == fold(found)]
    is_named = any(opened.columns_of(table) in (None, columns) for table in read)
    # A stream or a foreign table does not say what it reads, but it shows the predictions that the table holds.
    if is_named or (_has_all(opened, columns) and kind.describes(columns)):
        raise OutputError(
            f"{found} is also the input, or is read by its SQL, and would be changed. Choose another name."
        )
