"""Defines a source: a schema, and parts that yield Arrow batches."""

import os
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streamreg.attempts import attempts
from streamreg.errors import SourceError
from streamreg.formula.kinds import Kind
from streamreg.names import fold
from streamreg.sources.dependencies import Dependencies
from streamreg.sql.table_names import TableName

if TYPE_CHECKING:
    from streamreg.sources.sql_table import SqlTable

Batches = Iterator[pa.RecordBatch]
_FOOTER_BYTES = 4096


@dataclass(frozen=True)
class RequiredColumns:
    """This is what is known about the columns before the source is opened."""

    names: frozenset[str] = frozenset()
    numbers: frozenset[str] = frozenset()  # those that are plainly used as numbers
    everything: bool = True
    kinds: Mapping[str, Kind] = field(default_factory=dict)  # in a fitted model, whose reading of them must be kept
    index: bool = False  # a pandas index is wanted too
    where: str | None = None
    query: str | None = None  # the columns go to it, and it may convert them itself

    @cached_property
    def _folded(self) -> dict[str, Kind | None]:
        return {fold(name): self.kinds.get(name) for name in self.names.union(self.kinds)}

    @cached_property
    def _folded_numbers(self) -> set[str]:
        return set(map(fold, self.numbers))

    def is_named(self, column: str) -> bool:
        return fold(column) in self._folded

    def includes(self, column: str) -> bool:
        return self.everything or self.is_named(column)

    def is_number(self, column: str) -> bool:
        return fold(column) in self._folded_numbers or self.was_number(column)

    def was_number(self, column: str) -> bool:
        return (kind := self._folded.get(fold(column))) is not None and kind.is_number

    def was_date(self, column: str) -> bool:
        return (kind := self._folded.get(fold(column))) is not None and kind.is_date

    def was_text(self, column: str) -> bool:
        return self._folded.get(fold(column)) == Kind.TEXT


@dataclass(frozen=True)
class Request:
    columns: list[str]
    keep_type: frozenset[str]  # keep their type; any other number may arrive as float64
    batch_rows: int
    threads: int = 1
    ordered: bool = False  # one part, in the source's order, and every batch with the source's own types
    accepts_mask: bool = False  # a batch may end with a boolean column that is false for rows to pass over
    limit: int | None = None  # only the first rows are wanted; a source may give more


class Source:
    """A new source needs only `schema` and `parts`. The rest has defaults, and a wrapper must forward it."""

    schema: pa.Schema
    rows: int | None = None  # an estimate, for the progress bar
    files: tuple[str, ...] = ()  # what it reads on disk
    hides_files: bool = False  # it may read files that `files` does not list
    is_opaque: bool = False  # not even `dependencies` has all that it reads
    pandas_metadata: dict[str, Any] | None = None  # by which pandas restores an index
    index_columns: Sequence[str] = ()  # those that go with every prediction
    repeatable: bool = True  # a second read is known to give the same rows, as long as `state` is the same
    cheap_to_read: bool = True  # a second read costs no more than a copy on disk would
    is_one_time: bool = False  # there is no second read
    has_sql: bool = False  # `as_sql` gives the same rows in the same types
    is_distributed: bool = False  # the rows are on other machines, and `parts` is not available

    def parts(self, request: Request) -> list[Batches]:
        """Return lazy iterators that together hold each row once. Several may be read at the same time."""
        raise NotImplementedError

    def dependencies(self) -> Dependencies:
        """Return what the SQL behind the rows names, through any views."""
        return Dependencies()

    def columns_of(self, table: TableName) -> list[str] | None:
        """Return the columns of one of its dependencies, if they can be looked up."""
        return None

    def guessed_columns(self) -> list[str]:
        """Return the columns whose type comes from a sample, so that reading them may raise RestartError."""
        return []

    def as_sql(self) -> "SqlTable | None":
        """Return the same rows behind a SQL engine, if there is one."""
        return None

    def of_files(self, files: tuple[str, ...]) -> "Source | None":
        """For a set of files, return the rows of these."""
        return None

    def fingerprints(self, request: Request) -> dict[str, str]:
        """For a set of files, return a text for each that differs if its rows may have changed."""
        return {path: _file_fingerprint(path) for path in self.files}

    def reading(self, request: Request) -> str:
        """Describe what decides the columns' values, and would not show in a fingerprint of the stored rows."""
        return ""

    def identity(self) -> Sequence[Any] | None:
        """Return what tells this source from others with the same columns, if anything does."""
        return None

    def state(self) -> list[tuple[int, ...]]:
        """Return a value that differs after any of the source's files has been changed."""
        try:
            return [
                (each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in map(os.stat, self.files)
            ]
        except OSError as error:
            raise SourceError(
                f"Cannot read {error.filename}: {error.strerror}. Run again when the files are at rest."
            ) from None

    def close(self) -> None:
        """Release what the source opened."""

    def settle_types(self, batch_rows: int) -> None:
        """Read the guessed columns through, so that the schema is final."""
        for attempt in attempts():
            with attempt:
                guessed = self.guessed_columns()
                request = Request(guessed, frozenset(guessed), batch_rows, ordered=True)
                for part in self.parts(request) if guessed else ():
                    deque(part, maxlen=0)


def _file_fingerprint(path: str) -> str:
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            status = os.fstat(descriptor)
            os.lseek(descriptor, max(0, status.st_size - _FOOTER_BYTES), os.SEEK_SET)
            footer = zlib.crc32(os.read(descriptor, _FOOTER_BYTES))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}. Run again when the files are at rest.") from None
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{footer}"


def runs_of(batches: Iterable[pa.RecordBatch], least_rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Gather neighbouring batches of one schema until they have so many rows."""
    run: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        if run and (batch.num_rows >= least_rows or not batch.schema.equals(run[0].schema)):
            yield run
            run, rows = [], 0
        run.append(batch)
        rows += batch.num_rows
        if rows >= least_rows:
            yield run
            run, rows = [], 0
    if run:
        yield run


def batch_of(arrays: list[pa.Array], names: list[str]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(arrays, names=names)


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")[:400]
