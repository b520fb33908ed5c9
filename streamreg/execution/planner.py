"""Chooses the executor.

Users' SQL is never judged by its text. For a fit of several passes, a source is either known to repeat, or is copied
as it is first read, or has its passes compared by a checksum, and is copied if they differ.
"""

from dataclasses import dataclass

from streamreg.attempts import Attempt
from streamreg.execution.executor import Executor, RowsDifferError
from streamreg.execution.scan import Scan
from streamreg.execution.sql_planner import plan_in_database
from streamreg.execution.streaming import StreamExecutor


@dataclass(frozen=True)
class Passes:
    """What a task will ask of its executor."""

    are_several: bool
    can_run_in_sql: bool


def stream_executor(scan: Scan, compares: bool = False) -> StreamExecutor:
    if not scan.source.is_distributed:
        return StreamExecutor(scan, compares)
    from streamreg.execution.spark import SparkExecutor

    return SparkExecutor(scan, compares)


def plan(scan: Scan, passes: Passes, attempt: Attempt) -> Executor:
    """Return the fastest executor that has not failed in an earlier attempt."""
    may_use_sql = passes.can_run_in_sql and "sql" not in attempt.failed_ways
    if may_use_sql and (in_database := plan_in_database(scan, passes.are_several)):
        attempt.try_way("sql", in_database.can_fall_back)
        return in_database
    source, executor = scan.source, stream_executor(scan)
    if not passes.are_several or (source.cheap_to_read and source.repeatable):
        return executor
    if source.cheap_to_read and "reading again" not in attempt.failed_ways:
        attempt.try_way("reading again", lambda error: isinstance(error, RowsDifferError))
        return stream_executor(scan, compares=True)
    return stream_executor(scan.over(executor.copy_source(scan)))
