"""A design bound to an open source, over which passes can be run."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

from streamreg.errors import FormulaError
from streamreg.execution.settings import ExecutionSettings
from streamreg.execution.streaming import Executor, Reducer
from streamreg.formula.binding import bind
from streamreg.formula.columns import level_guard
from streamreg.formula.declared import Declared
from streamreg.formula.design import Design
from streamreg.formula.evaluate import evaluate
from streamreg.formula.expr import Expr, column_names
from streamreg.formula.keys import with_plain_keys
from streamreg.formula.kinds import kinds_of
from streamreg.formula.parse import parse_option
from streamreg.formula.spec import Spec
from streamreg.formula.text_check import TextAsNumberError, odd_one_out
from streamreg.moments.accumulate import MomentAccumulator
from streamreg.moments.layout import Layout
from streamreg.moments.rows import Rows
from streamreg.moments.sums import Moments, merge
from streamreg.names import Names, split_list
from streamreg.sources.source import Request, RequiredColumns, Source

Result = TypeVar("Result")
Transform = Callable[[Rows], Rows]
_EXAMPLE_ROWS = 100_000
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def required_columns(spec: Spec) -> RequiredColumns:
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
    keys = [*spec.cluster, *spec.by, *spec.fold_key, spec.partition or ""]
    numbers |= names_in(
        *(piece for key in keys for piece in split_list(key, "+,:^#") if re.search(r"\w\(|[<>]", piece))
    )
    names |= numbers | names_in(*keys)
    return RequiredColumns(frozenset(names), frozenset(numbers), has_dot)


class _Viewing(Generic[Result]):
    """A reducer that is given the rows as some views show them."""

    def __init__(self, views: Sequence[Transform], start: Callable[[], Reducer[Result]]) -> None:
        self._views, self._reducer = views, start()

    def add(self, rows: Rows) -> None:
        for view in self._views:
            rows = view(rows)
        self._reducer.add(rows)

    def finish(self) -> Result:
        return self._reducer.finish()


def _executor_for(source: Source, execution: ExecutionSettings) -> Executor:
    if not source.is_distributed:
        return Executor(source, execution)
    from streamreg.execution.spark import SparkExecutor

    return SparkExecutor(source, execution)


@dataclass(frozen=True)
class Scan:
    executor: Executor
    design: Design
    columns: list[str]  # the source's names for the design's inputs
    groups: list[Expr | None]  # of the rows that reducers see; None for one that the design does not know
    views: tuple[Transform, ...] = ()

    @classmethod
    def of(cls, source: Source, spec: Spec, execution: ExecutionSettings, as_version_1: bool = False) -> "Scan":
        spec = spec if as_version_1 else with_plain_keys(spec, Names(source.schema.names))
        # `.` does not stand for a row index that pandas saved.
        named = required_columns(spec).is_named
        columns = [each for each in kinds_of(source.schema) if not _PANDAS_INDEX.fullmatch(each[0]) or named(each[0])]
        try:
            design = bind(spec, columns, None if as_version_1 else Declared.of(source.schema))
        except TextAsNumberError as error:
            raise TextAsNumberError(error.column, _example(source, error.column)) from None
        return cls.for_design(source, design, execution)

    @classmethod
    def for_design(cls, source: Source, design: Design, execution: ExecutionSettings) -> "Scan":
        names = Names(source.schema.names)
        columns, kinds = [names.resolve(name) for name in design.inputs], dict(kinds_of(source.schema))
        design.check_kinds({name: kinds[actual] for name, actual in zip(design.inputs, columns, strict=True)})
        return cls(_executor_for(source, execution), design, columns, list(design.groups))

    @property
    def source(self) -> Source:
        return self.executor.source

    @property
    def execution(self) -> ExecutionSettings:
        return self.executor.options

    def request(self) -> Request:
        design, execution = self.design, self.execution
        keep_type = frozenset(
            actual for name, actual in zip(design.inputs, self.columns, strict=True) if name in design.key_inputs
        )
        return Request(
            self.columns, keep_type, execution.rows_for(len(self.columns)), execution.workers, accepts_mask=True
        )

    def over(self, source: Source) -> "Scan":
        """Return the scan for a new series of passes, which need not see the rows of the earlier ones."""
        return replace(self, executor=self.executor.over(source))

    def with_same_rows(self, task: Callable[["Scan"], Result]) -> Result:
        """Run a task that makes several passes. It may be started twice."""
        return self.executor.with_same_rows(lambda executor: task(replace(self, executor=executor)), self.columns)

    def viewed(self, view: Transform, groups: list[Expr | None] | None = None) -> "Scan":
        return replace(self, views=(*self.views, view), groups=self.groups if groups is None else groups)

    def reduce(self, start: Callable[[], Reducer[Result]], combine: Callable[[Sequence[Result]], Result]) -> Result:
        """One pass. `start` and `combine` may travel to other machines, so they must not hold the scan."""
        viewing = partial(_Viewing, self.views, start)
        return self.executor.reduce(self.request(), partial(evaluate, self.design), viewing, combine)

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
