"""The scan of the rows that a refreshed model covers."""

import os
from functools import partial

from streamreg.execution.bound_table import BoundTable
from streamreg.execution.scan import Scan
from streamreg.execution.settings import ExecutionSettings
from streamreg.formula.design import Design
from streamreg.incremental import conditions
from streamreg.moments.levels import Levels
from streamreg.moments.rows import Rows
from streamreg.postestimation.history import History
from streamreg.sources.source import Source
from streamreg.sources.sql_table import SqlTable


def _in_partitions(partitions: Levels, rows: Rows) -> Rows:
    rows = rows.in_groups(lambda groups, _: partitions.find(groups[0]) >= 0)
    return rows.regroup(lambda groups, _: groups[1:])


def scan_window(source: Source, design: Design, history: History, settings: ExecutionSettings) -> Scan:
    """The design has the history's partition. The scan's rows have `by` as their only groups."""
    if (partitions := history.windowed) is None:
        return Scan.of(source, design.without_splits(), settings)
    values = partitions.to_pylist()
    if design.partition is None:
        names = set(values)
        files = tuple(path for path in source.files if os.path.abspath(path) in names)
        return Scan.of((source.of_files(files) if names else None) or source, design, settings)
    if isinstance(source, SqlTable) and source.database.dialect.selects_partitions and values:
        bound, is_by_value = BoundTable(design, source), not design.order_of(design.partition)
        condition = conditions.from_on(bound, values[0]) if is_by_value else conditions.among(bound, values)
        return Scan.of(source.restrict(condition), design.without_splits(), settings)
    return Scan.of(source, design, settings).with_view(partial(_in_partitions, Levels(partitions)), len(design.by))
