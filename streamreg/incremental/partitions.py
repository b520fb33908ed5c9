"""Finds which files or partitions have changed, and reads those."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import texts, to_arrow
from streamreg.attempts import attempts
from streamreg.errors import UsageError
from streamreg.estimators.precision import sum_precisely
from streamreg.execution.bound_table import BoundTable
from streamreg.execution.planner import Passes, plan, stream_executor
from streamreg.execution.scan import Scan
from streamreg.formula.expr import label
from streamreg.formula.key_check import check_key
from streamreg.incremental import conditions
from streamreg.incremental.change_set import ChangeSet
from streamreg.moments.sums import Moments, merge
from streamreg.postestimation.history import Fingerprints, count_rows, history_layout
from streamreg.sources.source import Batches, Request, Source
from streamreg.sources.sql_table import SqlTable


class _LabelledFiles(Source):
    """Each batch ends with a column that names its file."""

    def __init__(self, source: Source, files: Sequence[str]) -> None:
        self._source, self.files = source, tuple(files)
        self.cheap_to_read, self.repeatable = source.cheap_to_read, source.repeatable

    def parts(self, request: Request) -> list[Batches]:
        def add_name(path: str, part: Batches) -> Batches:
            name = texts([os.path.abspath(path)])
            for batch in part:
                index = to_arrow(np.zeros(batch.num_rows, np.int8))
                yield batch.append_column("", pa.DictionaryArray.from_arrays(index, name, safe=False))

        alone = replace(request, threads=max(1, request.threads // len(self.files)))
        sources = ((path, self._source.of_files((path,))) for path in self.files)
        return [add_name(path, part) for path, source in sources if source for part in source.parts(alone)]


def _sum_rows(scan: Scan) -> Moments:
    """Return the sums of each file or partition."""
    if scan.design.effects:
        return stream_executor(scan).reduce(scan.accumulators(False, history_layout(scan.design)), merge)
    for attempt in attempts(can_restart=False):
        with attempt:
            moments = sum_precisely(plan(scan, Passes(are_several=False, can_run_in_sql=True), attempt))
    return moments


def check_files(scan: Scan, stored: Fingerprints) -> ChangeSet:
    # Taken before reading, so that a file that changes meanwhile is read again next time.
    source, request = scan.source, scan.request()
    before = source.fingerprints(request)
    names = {path: os.path.abspath(path) for path in source.files}
    fingerprints: Fingerprints = {name: before[path] for path, name in names.items()}
    stale = tuple(path for path, name in names.items() if stored.get(name) != fingerprints[name])
    if not stale or (read := source.of_files(stale)) is None:
        return ChangeSet(fingerprints, None)
    fresh = _sum_rows(replace(scan.over(_LabelledFiles(source, stale)), group_count=1 + scan.group_count))
    fingerprints |= {names[path]: None for path, now in read.fingerprints(request).items() if now != before[path]}
    return ChangeSet(fingerprints, fresh)


def read_whole(scan: Scan, unchecked: frozenset[Any] = frozenset()) -> ChangeSet:
    fresh = _sum_rows(scan)
    check_key(label(scan.design.groups[0]), fresh.groups[0])
    return ChangeSet(dict.fromkeys(fresh.groups[0].to_pylist()), fresh, unchecked)


def _fingerprints(bound: BoundTable) -> Fingerprints:
    found = bound.fingerprints(partition := bound.design.groups[0])
    check_key(label(partition), found["partition"].combine_chunks())
    return {row["partition"]: f"{row['rows']:.0f}:{row['hash']}" for row in found.to_pylist()}


def _has_counts(scan: Scan, fresh: Moments, fingerprints: Fingerprints) -> bool:
    """Whether each partition was read with the rows that its fingerprint counts. Weights hide that number."""
    if scan.design.weights or scan.design.frequency:
        return True
    counted = {partition: int(each.partition(":")[0]) for partition, each in fingerprints.items() if each}
    return count_rows(fresh) == Counter(counted)


def check_partitions(scan: Scan, stored: Fingerprints, skipped: list[Any]) -> ChangeSet:
    """Check every partition of a table but those that are `skipped`. Any other source is read whole."""
    table = scan.source
    if not scan.design.spec.partition:
        raise UsageError(
            "refresh needs `partition`, a column or expression such as day, unless the source is a set of Parquet or "
            "CSV files."
        )
    if not (isinstance(table, SqlTable) and table.database.dialect.selects_partitions) or table.is_one_time:
        return read_whole(scan)
    unchecked = frozenset(skipped)
    if skipped:
        table = table.restrict(conditions.all_but(BoundTable(scan.design, table), skipped))
    scan, bound = scan.over(table), BoundTable(scan.design, table)
    # With no snapshot, a fingerprint could describe other rows than those that are read after it.
    if table.database.dialect.row_hash is None or not table.database.has_snapshot:
        return read_whole(scan, unchecked)
    fingerprints = _fingerprints(bound)
    read = {partition: each for partition, each in fingerprints.items() if stored.get(partition) != each}
    if not read:
        return ChangeSet(fingerprints, None, unchecked)
    if len(read) == len(fingerprints) or len(read) > conditions.MOST_LISTED:
        read = fingerprints
    else:
        bound = BoundTable(scan.design, table.restrict(conditions.among(bound, list(read))))
    fresh = _sum_rows(scan.over(bound.table))
    if table.repeatable or (_has_counts(scan, fresh, read) and _fingerprints(bound) == read):
        return ChangeSet(fingerprints, fresh, unchecked)
    # The user's SQL gives other rows each time, so partitions from separate runs of it would not make one table.
    return read_whole(scan, unchecked)
