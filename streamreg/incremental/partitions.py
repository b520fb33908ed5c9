"""Finds which files or partitions have changed, and reads those."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import texts, to_arrow
from streamreg.errors import UsageError
from streamreg.estimators import least_squares as linear
from streamreg.execution.in_database import BoundTable
from streamreg.execution.planner import plan
from streamreg.execution.scan import Scan
from streamreg.formula.expr import label
from streamreg.formula.key_check import check_key
from streamreg.incremental import conditions
from streamreg.moments.sums import Moments
from streamreg.postestimation.history import history_layout, rows_by_unit
from streamreg.sources.source import Batches, Request, Source
from streamreg.sources.sql_table import SqlTable


@dataclass(frozen=True)
class ChangeSet:
    """What was looked at this time. A fingerprint is None where the unit was read instead of checked."""

    fingerprints: dict[Any, str | None]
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

        alone = replace(request, threads=max(1, request.threads // len(self.files)))
        sources = ((path, self._source.of_files((path,))) for path in self.files)
        return [labelled(path, part) for path, source in sources if source for part in source.parts(alone)]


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


def survey_files(scan: Scan, stored: dict[Any, str | None]) -> ChangeSet:
    # Taken before reading, so that a file that changes meanwhile is read again next time.
    source, request = scan.source, scan.request()
    before = source.fingerprints(request)
    names = {path: os.path.abspath(path) for path in source.files}
    fingerprints: dict[Any, str | None] = {name: before[path] for path, name in names.items()}
    stale = tuple(path for path, name in names.items() if stored.get(name) != fingerprints[name])
    if not stale or (read := source.of_files(stale)) is None:
        return ChangeSet(fingerprints, None)
    fresh = _measured(replace(scan.over(_LabelledFiles(source, stale)), groups=[None, *scan.groups]))
    fingerprints |= {names[path]: None for path, now in read.fingerprints(request).items() if now != before[path]}
    return ChangeSet(fingerprints, fresh)


@contextmanager
def _restricted(table: SqlTable, condition: str | None) -> Iterator[None]:
    before, table.restriction = table.restriction, condition
    try:
        yield
    finally:
        table.restriction = before


def _read_whole(scan: Scan, unchecked: frozenset[Any] = frozenset()) -> ChangeSet:
    fresh = _measured(scan)
    check_key(label(scan.design.groups[0]), fresh.groups[0])
    return ChangeSet(dict.fromkeys(fresh.groups[0].to_pylist()), fresh, unchecked)


def _fingerprints(bound: BoundTable) -> dict[Any, str | None]:
    found = bound.fingerprints(partition := bound.scan.design.groups[0])
    check_key(label(partition), found["partition"].combine_chunks())
    return {row["partition"]: f"{row['rows']:.0f}:{row['hash']}" for row in found.to_pylist()}


def _has_counts(scan: Scan, fresh: Moments, fingerprints: dict[Any, str | None]) -> bool:
    """Whether each partition was read with the rows that its fingerprint counts. Weights hide that number."""
    if scan.design.weights or scan.design.frequency:
        return True
    counted = {unit: int(each.partition(":")[0]) for unit, each in fingerprints.items() if each}
    return rows_by_unit(fresh) == Counter(counted)


def survey_partitions(scan: Scan, stored: dict[Any, str | None], skipped: list[Any]) -> ChangeSet:
    """Check every partition of a table but those that are `skipped`. Any other source is read whole."""
    table = scan.source
    if not scan.design.spec.partition:
        raise UsageError(
            "refresh needs `partition`, a column or expression such as day, unless the source is a set of Parquet or "
            "CSV files."
        )
    if not (isinstance(table, SqlTable) and table.database.dialect.tested) or table.is_one_time:
        return _read_whole(scan)
    bound, unchecked = BoundTable(scan, table), frozenset(skipped)
    with _restricted(table, conditions.all_but(bound, skipped) if skipped else None):
        # With no snapshot, a fingerprint could describe other rows than those that are read after it.
        if table.database.dialect.row_hash is None or not table.database.has_snapshot:
            return _read_whole(scan, unchecked)
        fingerprints = _fingerprints(bound)
        stale = {unit: each for unit, each in fingerprints.items() if stored.get(unit) != each}
        if not stale:
            return ChangeSet(fingerprints, None, unchecked)
        is_most = len(stale) == len(fingerprints) or len(stale) > conditions.MOST_LISTED
        with _restricted(table, table.restriction if is_most else conditions.among(bound, list(stale))):
            fresh = _measured(scan)
            read = fingerprints if is_most else stale
            if table.repeatable or (_has_counts(scan, fresh, read) and _fingerprints(bound) == read):
                return ChangeSet(fingerprints, fresh, unchecked)
        # The user's SQL gives other rows each time, so partitions from separate runs of it would not make one table.
        return _read_whole(scan.over(table), unchecked)


def partitions_present(scan: Scan) -> set[Any]:
    return set(_read_whole(scan.over(scan.source)).fingerprints)


def within(scan: Scan, partitions: pa.Array) -> None:
    """Let a database skip the other partitions."""
    table = scan.source
    if isinstance(table, SqlTable) and table.database.dialect.tested and len(partitions):
        bound, values = BoundTable(scan, table), partitions.to_pylist()
        is_by_value = not scan.design.order_of(scan.design.groups[0])
        table.restriction = conditions.from_on(bound, values[0]) if is_by_value else conditions.among(bound, values)
