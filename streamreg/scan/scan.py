"""A design bound to an open source, over which passes can be run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from streamreg.errors import FormulaError, SourceError
from streamreg.formula.binding import bind
from streamreg.formula.columns import level_guard
from streamreg.formula.design import Design
from streamreg.formula.evaluate import evaluate
from streamreg.formula.expr import Expr, column_names
from streamreg.formula.keys import with_plain_keys
from streamreg.formula.kinds import kinds_of
from streamreg.formula.parse import parse_option
from streamreg.formula.spec import Spec
from streamreg.formula.text_check import TextAsNumberError, odd_one_out
from streamreg.names import Names, split_list
from streamreg.scan.execution import Execution
from streamreg.scan.progress import Progress
from streamreg.scan.workers import coalesced, share_out
from streamreg.sources.base import Request, Source, Wanted
from streamreg.sources.spool import Spooled
from streamreg.stats.accumulate import MomentAccumulator
from streamreg.stats.layout import Layout
from streamreg.stats.moments import Moments, merge
from streamreg.stats.rows import Rows

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)
Transform = Callable[[Rows], Rows]
_EXAMPLE_ROWS = 100_000


class Reducer(Protocol[Result_co]):
    """One thread's or one executor's share of a pass."""

    def add(self, rows: Rows) -> Any: ...

    def finish(self) -> Result_co: ...


def wanted_by(spec: Spec) -> Wanted:
    def names_in(*options: str | None) -> set[str]:
        found: set[str] = set()
        for option in filter(None, options):
            # Until the columns are known, a-b or a:b may be an expression or the name of one.
            for piece in {option, *split_list(option, "+,"), *split_list(option, "+,:^#")}:
                found.update([] if "(" in piece or "`" in piece else [piece])
                with suppress(FormulaError):
                    found.update(column_names(parse_option(piece)))
        return found

    names, numbers, has_dot = spec.parsed.names()
    numbers |= names_in(spec.weights, spec.frequency, spec.offset)
    names |= numbers | names_in(*spec.cluster, *spec.by, *spec.fold_key, spec.partition)
    return Wanted(frozenset(names), frozenset(numbers), has_dot)


def _reduce_batches(
    design: Design, views: Sequence[Transform], start: Callable[[], Reducer[Result]], batches: Iterable[pa.RecordBatch]
) -> Result:
    reducer = start()
    for batch in batches:
        rows = evaluate(design, batch)
        for view in views:
            rows = view(rows)
        reducer.add(rows)
    return reducer.finish()


@dataclass
class Ledger:
    """What has been read, shared by a scan and those derived from it."""

    passes: int = 0
    rows: int = 0
    rows_in_a_pass: int | None = None
    state: list[tuple[int, ...]] = field(default_factory=list)


@dataclass
class Scan:
    source: Source
    design: Design
    execution: Execution
    columns: list[str]  # the source's names for the design's inputs
    groups: list[Expr | None]  # of the rows that reducers see; None for one that the design does not know
    views: tuple[Transform, ...] = ()
    ledger: Ledger = field(default_factory=Ledger)

    @classmethod
    def of(cls, source: Source, spec: Spec, execution: Execution) -> "Scan":
        try:
            design = bind(with_plain_keys(spec, Names(source.schema.names)), kinds_of(source.schema))
        except TextAsNumberError as error:
            raise TextAsNumberError(error.column, _example(source, error.column)) from None
        return cls.for_design(source, design, execution)

    @classmethod
    def for_design(cls, source: Source, design: Design, execution: Execution) -> "Scan":
        names = Names(source.schema.names)
        columns, kinds = [names.resolve(name) for name in design.inputs], dict(kinds_of(source.schema))
        design.check_kinds({name: kinds[actual] for name, actual in zip(design.inputs, columns, strict=True)})
        return cls(source, design, execution, columns, list(design.groups))

    def request(self) -> Request:
        design, execution = self.design, self.execution
        exact = frozenset(
            actual for name, actual in zip(design.inputs, self.columns, strict=True) if name in design.key_inputs
        )
        return Request(self.columns, exact, execution.rows_for(len(self.columns)), execution.workers, accepts_mask=True)

    @property
    def rereads_freely(self) -> bool:
        return self.source.repeatable and self.source.cheap_to_read

    def expect_passes(self) -> None:
        """Make sure that every pass sees the same rows, and that a slow or remote source is read once."""
        if not self.rereads_freely:
            self.source = Spooled(self.source)

    def viewed(self, view: Transform, groups: list[Expr | None] | None = None) -> "Scan":
        return replace(self, views=(*self.views, view), groups=self.groups if groups is None else groups)

    def reduce(self, start: Callable[[], Reducer[Result]], combine: Callable[[Sequence[Result]], Result]) -> Result:
        """One pass. `start` and `combine` may travel to other machines, so they must not hold the scan."""
        consume = partial(_reduce_batches, self.design, self.views, start)
        request = self.request()
        self.ledger.passes += 1
        if self.ledger.passes == 1:
            self.ledger.state = self.source.state()
        description = "reading" if self.ledger.passes == 1 else f"pass {self.ledger.passes}"
        with Progress(self.execution.progress, description, self.source.rows) as progress:
            if self.source.is_distributed:
                from streamreg.scan.spark import reduce_on_spark

                result, progress.rows = reduce_on_spark(self.source, request, consume, combine)
            else:
                least_rows = 0 if self.execution.batch_rows else request.batch_rows // 4

                def counted(batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
                    for batch in coalesced(batches, least_rows):
                        progress.advance(batch.num_rows)
                        yield batch

                results = share_out(self.source.parts(request), lambda part: consume(counted(part)), request.threads)
                result = results[0] if len(results) == 1 else combine(results)
        self.ledger.rows += progress.rows
        if self.ledger.rows_in_a_pass not in (None, progress.rows) or self.ledger.state != self.source.state():
            raise SourceError("The source changed while it was being read. Run again when it is at rest.")
        self.ledger.rows_in_a_pass = progress.rows
        return result

    def accumulators(self, exact: bool, layout: Layout | None = None) -> Callable[[], MomentAccumulator]:
        guard = None if layout else level_guard(self.design)
        return partial(
            MomentAccumulator, layout or self.design.layout, len(self.groups), len(self.columns), exact, guard
        )

    def moments(self, exact: bool = False, view: Transform | None = None, layout: Layout | None = None) -> Moments:
        scan = self if view is None else self.viewed(view)
        return scan.reduce(self.accumulators(exact, layout), merge)


def _example(source: Source, column: str) -> str | None:
    if source.is_distributed:
        return None
    name = Names(source.schema.names).resolve(column)
    request = Request([name], frozenset([name]), _EXAMPLE_ROWS, ordered=True, limit=_EXAMPLE_ROWS)
    batch = next(source.parts(request)[0], None)
    values = [] if batch is None else batch.column(0).drop_null().to_pylist()
    return odd_one_out(values) if values else None
