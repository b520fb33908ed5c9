"""The executor that reads the rows, and sums them on threads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array
from streamreg.attempts import RestartError
from streamreg.execution.executor import Combine, Executor, Reducer, Result, RowsDifferError
from streamreg.execution.progress import Progress
from streamreg.execution.scan import Scan, View
from streamreg.execution.spool import Spooled
from streamreg.execution.threads import coalesce, share_out
from streamreg.formula.design import Design
from streamreg.formula.evaluate import evaluate
from streamreg.moments.hashing import checksum
from streamreg.moments.levels import Lookup
from streamreg.moments.rows import Rows
from streamreg.moments.sums import Moments, merge
from streamreg.sources.source import Batches, Request, Source


@dataclass
class _Series:
    """What the passes so far have seen."""

    passes: int = 0
    file_state: list[tuple[int, ...]] = field(default_factory=list)
    rows_and_checksum: tuple[int, int] | None = None


def _consume(
    design: Design,
    views: Sequence[View],
    start: Callable[[], Reducer[Result]],
    compares: bool,
    batches: Iterable[pa.RecordBatch],
) -> tuple[Result, int]:
    reducer, total = start(), 0
    for batch in batches:
        rows = evaluate(design, batch)
        total += checksum(rows) if compares else 0
        for view in views:
            rows = view(rows)
        reducer.add(rows)
    return reducer.finish(), total


def _combine(combine: Combine[Result], parts: Sequence[tuple[Result, int]]) -> tuple[Result, int]:
    return combine([result for result, _ in parts]), sum(total for _, total in parts)


def _in_groups(groups: Lookup, rows: Rows) -> Rows:
    return rows.in_groups(lambda columns, size: groups.find(columns, size) >= 0)


class StreamExecutor(Executor):
    """If it `compares`, it holds each pass to the first by a checksum of the rows."""

    strategy = "stream"

    def __init__(self, scan: Scan, compares: bool = False) -> None:
        super().__init__(scan)
        self._compares = compares
        self._series = _Series()

    @staticmethod
    def copy_source(scan: Scan) -> Source:
        """Return a source that keeps the rows as they are first read."""
        return Spooled(scan.source)

    @property
    def can_sum_again(self) -> bool:
        return self.scan.source.cheap_to_read

    def moments(self, exact: bool = False) -> Moments:
        return self.reduce(self.scan.accumulators(exact), merge)

    def sum_again(self, moments: Moments, doubted: Array) -> Moments | None:
        if not (self.scan.source.repeatable or self._compares):
            return type(self)(self.scan).moments(exact=True)  # the rows may be others now, so no sum is kept
        groups = Lookup(moments.select(np.flatnonzero(doubted)).groups)
        again = self.with_view(partial(_in_groups, groups)).moments(exact=True)
        return merge([moments.select(np.flatnonzero(~doubted)), again])

    def vouch_for_sums(self) -> None:
        """Sums by cell are exact by now, and each run of the other rows passed a stricter test as it was summed."""

    def reduce(self, start: Callable[[], Reducer[Result]], combine: Combine[Result]) -> Result:
        scan, series = self.scan, self._series
        series.passes += 1
        if series.passes == 1:
            series.file_state = scan.source.state()
        consume = partial(_consume, scan.design, scan.views, start, self._compares)
        description = "reading" if series.passes == 1 else f"pass {series.passes}"
        with Progress(scan.settings.progress, description, scan.source.rows) as progress:
            try:
                result, total = self._run(scan.request(), consume, partial(_combine, combine), progress)
            except Exception as error:
                # Rows that the first pass did not see can break a later one in any way. A real fault will recur.
                if self._compares and series.passes > 1 and not isinstance(error, RestartError):
                    raise RowsDifferError from error
                raise
        scan.meter.rows += progress.rows
        this_pass = (progress.rows, total % 2**64)
        if series.rows_and_checksum not in (None, this_pass) or series.file_state != scan.source.state():
            raise RowsDifferError
        series.rows_and_checksum = this_pass
        return result

    def _run(
        self, request: Request, consume: Callable[[Batches], Result], combine: Combine[Result], progress: Progress
    ) -> Result:
        least_rows = 0 if self.scan.settings.batch_rows else request.batch_rows // 4

        def count(batches: Batches) -> Batches:
            for batch in coalesce(batches, least_rows):
                progress.advance(batch.num_rows)
                yield batch

        results = share_out(self.scan.source.parts(request), lambda part: consume(count(part)), request.threads)
        return results[0] if len(results) == 1 else combine(results)
