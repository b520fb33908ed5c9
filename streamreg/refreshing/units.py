"""Finds which files or partitions have changed, and reads those."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import texts, to_arrow
from streamreg.errors import SourceError, UsageError
from streamreg.formula.expr import Call, Column
from streamreg.formula.functions import DAY
from streamreg.formula.kinds import Kind
from streamreg.models import linear
from streamreg.models.history import History, history_layout
from streamreg.scan.in_database import Bound
from streamreg.scan.planner import plan
from streamreg.scan.scan import Scan
from streamreg.sources.base import Batches, Request, Source
from streamreg.sources.table import SqlTable
from streamreg.stats.moments import Moments

_FOOTER_BYTES = 4096
_MOST_LISTED = 2000  # partitions that one condition names


@dataclass(frozen=True)
class Survey:
    """What was looked at this time. A fingerprint is None where the unit was read instead of checked."""

    fingerprints: dict[Any, str | None]
    unit_type: pa.DataType
    fresh: Moments | None  # of the units that were read
    unchecked: frozenset[Any] = frozenset()  # stored units that are taken on trust


class _LabelledFiles(Source):
    """Each batch ends with a column that names its file."""

    def __init__(self, source: Source, files: Sequence[str]) -> None:
        self._source, self.files = source, tuple(files)
        self.cheap_to_read, self.repeatable = source.cheap_to_read, source.repeatable

    def parts(self, request: Request) -> list[Batches]:
        def labelled(path: str, part: Batches) -> Batches:
            name = texts([os.path.abspath(path)])
            for batch in part:
                index = to_arrow(np.zeros(batch.num_rows, np.int8))
                yield batch.append_column("", pa.DictionaryArray.from_arrays(index, name, safe=False))

        if not self.cheap_to_read:
            self._source.parts(request)  # CSV settles its spellings over the whole set
        alone = replace(request, threads=max(1, request.threads // len(self.files)))
        sources = ((path, self._source.of_files((path,))) for path in self.files)
        return [labelled(path, part) for path, source in sources if source for part in source.parts(alone)]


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


def _measured(scan: Scan) -> Moments:
    """Statistics by unit. A part of the data may lack rows, or the reference level, without that being an error."""
    design = scan.design
    if design.effects:
        return scan.moments(layout=history_layout(design))
    spec = replace(design.spec, vcov="iid", cluster=(), smearing=False)
    scan = replace(scan, design=replace(design.with_references({}), spec=spec))
    try:
        in_database = plan(scan)
        return ((in_database and linear.in_database(scan, in_database)) or linear.streamed(scan)).moments
    except linear.NoRowsError as error:
        return error.moments


def survey_files(scan: Scan, stored: dict[Any, str | None]) -> Survey:
    # Taken before reading, so that a file that changes meanwhile is read again next time.
    paths = {os.path.abspath(path): path for path in scan.source.files}
    fingerprints: dict[Any, str | None] = {
        name: _file_fingerprint(name) if scan.source.repeatable else None for name in paths
    }
    stale = [
        path for name, path in paths.items() if fingerprints[name] is None or stored.get(name) != fingerprints[name]
    ]
    fresh = (
        _measured(replace(scan.over(_LabelledFiles(scan.source, stale)), groups=[None, *scan.groups]))
        if stale
        else None
    )
    return Survey(fingerprints, pa.string(), fresh)


def _from(bound: Bound, first: Any) -> str:
    """The partitions from `first` on, as a test that the database can answer from an index or from block ranges."""
    compiler, partition = bound.compiler, bound.scan.design.groups[0]
    dialect = compiler.dialect
    if (
        isinstance(partition, Call)
        and partition.name == DAY
        and dialect.name != "sqlite"
        and isinstance(column := partition.args[0], Column)
    ):
        moment = f"{first} 00:00:00{'+00' if compiler.kind(column.name) == Kind.ZONED else ''}"
        return f"{compiler.column(column.name)} >= {dialect.text(moment)}"
    return f"{compiler.key(partition)} >= {compiler.key_literal(partition, first)}"


def among(bound: Bound, partitions: Sequence[Any]) -> str:
    compiler, partition = bound.compiler, bound.scan.design.groups[0]
    values = [value for value in partitions if value is not None]
    tests = [f"{compiler.key(partition)} IS NULL"] if len(values) < len(partitions) else []
    if values:
        listed = ", ".join(compiler.key_literal(partition, value) for value in values)
        tests.append(f"({_from(bound, min(values))} AND {compiler.key(partition)} IN ({listed}))")
    return " OR ".join(tests) or "1 = 0"


@contextmanager
def _restricted(table: SqlTable, condition: str | None) -> Iterator[None]:
    table.restriction = condition
    try:
        yield
    finally:
        table.restriction = None


def _read_whole(scan: Scan, unchecked: frozenset[Any] = frozenset()) -> Survey:
    fresh = _measured(scan)
    return Survey(dict.fromkeys(fresh.groups[0].to_pylist()), fresh.groups[0].type, fresh, unchecked)


def survey_partitions(
    scan: Scan, stored: dict[Any, str | None], history: History | None, lookback: int | None
) -> Survey:
    table = scan.source
    if not scan.design.spec.partition:
        raise UsageError(
            "refresh needs `partition`, a column or expression such as day, unless the source is a set of Parquet or "
            "CSV files."
        )
    if not (isinstance(table, SqlTable) and table.database.dialect.tested):
        return _read_whole(scan)
    bound, partition = Bound(scan, table), scan.design.groups[0]
    recent, unchecked = None, frozenset[Any]()
    if history is not None and lookback is not None and (older := history.partitions.to_pylist()[: -lookback - 1]):
        first = history.partitions[len(older)].as_py()
        nullable = partition.args[0] if isinstance(partition, Call) and partition.name == DAY else None
        is_null = (
            bound.compiler.column(nullable.name) if isinstance(nullable, Column) else bound.compiler.key(partition)
        )
        recent, unchecked = f"{_from(bound, first)} OR {is_null} IS NULL", frozenset(older)
    with _restricted(table, recent):
        # With no snapshot, a fingerprint could describe other rows than those that are read after it.
        if table.database.dialect.row_hash is None or not table.database.has_snapshot:
            return _read_whole(scan, unchecked)
        found = bound.fingerprints(partition)
        fingerprints: dict[Any, str | None] = {
            row["partition"]: f"{row['rows']:.0f}:{row['hash']}" for row in found.to_pylist()
        }
        stale = [unit for unit, fingerprint in fingerprints.items() if stored.get(unit) != fingerprint]
        if len(stale) > _MOST_LISTED:
            stale = list(fingerprints)
        table.restriction = recent if len(stale) == len(fingerprints) else among(bound, stale)
        return Survey(fingerprints, found["partition"].type, _measured(scan) if stale else None, unchecked)


def within(scan: Scan, partitions: pa.Array) -> None:
    """Let a database skip the other partitions."""
    table = scan.source
    if isinstance(table, SqlTable) and table.database.dialect.tested and len(partitions):
        table.restriction = _from(Bound(scan, table), partitions[0].as_py())
