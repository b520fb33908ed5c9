"""Executors run passes over a source, and see to it that the passes of one fit have the same rows.

Users' SQL is never judged by its text. A source is either known to repeat, or is copied as it is first read, or has
its passes compared by a checksum, and is copied if they differ.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from streamreg.attempts import RestartError
from streamreg.errors import SourceError
from streamreg.execution.progress import Progress
from streamreg.execution.settings import ExecutionSettings
from streamreg.execution.spool import Spooled
from streamreg.execution.threads import coalesce, share_out
from streamreg.moments.hashing import checksum
from streamreg.moments.rows import Rows
from streamreg.sources.source import Batches, Request, Source

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)
Evaluator = Callable[[pa.RecordBatch], Rows]


class Reducer(Protocol[Result_co]):
    """One thread's or one executor's share of a pass."""

    def add(self, rows: Rows) -> Any: ...

    def finish(self) -> Result_co: ...


class RowsDifferError(SourceError):
    def __init__(self, message: str = "The source changed while it was being read. Run again when it is at rest."):
        super().__init__(message)


@dataclass
class RowCount:
    """The rows read so far, by an executor and by those derived from it."""

    rows: int = 0


def _consume(
    evaluate: Evaluator, start: Callable[[], Reducer[Result]], compares: bool, batches: Iterable[pa.RecordBatch]
) -> tuple[Result, int]:
    reducer, total = start(), 0
    for batch in batches:
        rows = evaluate(batch)
        total += checksum(rows) if compares else 0
        reducer.add(rows)
    return reducer.finish(), total


def _combine(combine: Callable[[Sequence[Result]], Result], parts: Sequence[tuple[Result, int]]) -> tuple[Result, int]:
    return combine([result for result, _ in parts]), sum(total for _, total in parts)


class Executor:
    """This one reads the source on threads."""

    strategy = "stream"

    def __init__(
        self, source: Source, options: ExecutionSettings, count: RowCount | None = None, compares: bool = False
    ):
        self.source, self.options, self.count = source, options, count or RowCount()
        self._compares = compares
        self._passes = 0
        self._file_state: list[tuple[int, ...]] = []
        self._first_pass: tuple[int, int] | None = None  # its rows and its checksum

    def over(self, source: Source, compares: bool = False) -> "Executor":
        """Return an executor for a new series of passes."""
        return type(self)(source, self.options, self.count, compares)

    @property
    def has_same_rows(self) -> bool:
        """Whether another pass is sure to see the rows of the first, or else to raise RowsDifferError."""
        return self.source.repeatable or self._compares

    def with_same_rows(self, task: Callable[["Executor"], Result], columns: list[str]) -> Result:
        """Run a task that makes several passes over these columns. A slow or remote source is read only once."""
        if self.source.cheap_to_read and self.has_same_rows:
            return task(self)
        if self.source.cheap_to_read:
            try:
                return task(self.over(self.source, compares=True))
            except RowsDifferError:
                pass
        return task(self.over(self._copy(columns)))

    def _copy(self, columns: list[str]) -> Source:
        return Spooled(self.source)

    def reduce(
        self,
        request: Request,
        evaluate: Evaluator,
        start: Callable[[], Reducer[Result]],
        combine: Callable[[Sequence[Result]], Result],
    ) -> Result:
        """Make one pass. The three functions may travel to other machines."""
        self._passes += 1
        if self._passes == 1:
            self._file_state = self.source.state()
        consume = partial(_consume, evaluate, start, self._compares)
        description = "reading" if self._passes == 1 else f"pass {self._passes}"
        with Progress(self.options.progress, description, self.source.rows) as progress:
            try:
                result, total = self._run(request, consume, partial(_combine, combine), progress)
            except Exception as error:
                # Rows that the first pass did not see can break a later one in any way. A real fault will recur.
                if self._compares and self._passes > 1 and not isinstance(error, RestartError):
                    raise RowsDifferError from error
                raise
        self.count.rows += progress.rows
        this_pass = (progress.rows, total % 2**64)
        if self._first_pass not in (None, this_pass) or self._file_state != self.source.state():
            raise RowsDifferError
        self._first_pass = this_pass
        return result

    def _run(
        self,
        request: Request,
        consume: Callable[[Batches], Result],
        combine: Callable[[Sequence[Result]], Result],
        progress: Progress,
    ) -> Result:
        least_rows = 0 if self.options.batch_rows else request.batch_rows // 4

        def counted(batches: Batches) -> Batches:
            for batch in coalesce(batches, least_rows):
                progress.advance(batch.num_rows)
                yield batch

        results = share_out(self.source.parts(request), lambda part: consume(counted(part)), request.threads)
        return results[0] if len(results) == 1 else combine(results)
