"""Which rows to read, and how to see them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from streamreg.execution.settings import ExecutionSettings
from streamreg.formula.columns import level_guard
from streamreg.formula.design import Design
from streamreg.formula.kinds import kinds_of
from streamreg.moments.accumulate import MomentAccumulator
from streamreg.moments.layout import Layout
from streamreg.moments.rows import Rows
from streamreg.names import Names
from streamreg.sources.source import Request, Source

View = Callable[[Rows], Rows]


@dataclass
class RowMeter:
    """It counts the rows that are read for a scan, and for those derived from it."""

    rows: int = 0


@dataclass(frozen=True)
class Scan:
    """A design on an open source. An executor runs passes over it."""

    source: Source
    design: Design
    settings: ExecutionSettings
    columns: list[str]  # the source's names for the design's inputs
    group_count: int  # the group columns of the rows, after the views
    views: tuple[View, ...] = ()
    meter: RowMeter = field(default_factory=RowMeter)

    @classmethod
    def of(cls, source: Source, design: Design, settings: ExecutionSettings) -> "Scan":
        names = Names(source.schema.names)
        columns, kinds = [names.resolve(name) for name in design.inputs], dict(kinds_of(source.schema))
        design.check_kinds({name: kinds[actual] for name, actual in zip(design.inputs, columns, strict=True)})
        return cls(source, design, settings, columns, len(design.groups))

    @property
    def is_plain(self) -> bool:
        """Whether the design alone says what the rows are, so that SQL could say it too."""
        return not self.views and self.group_count == len(self.design.groups)

    def request(self) -> Request:
        inputs = zip(self.design.inputs, self.columns, strict=True)
        keep_type = frozenset(actual for name, actual in inputs if name in self.design.key_inputs)
        batch_rows = self.settings.rows_for(len(self.columns))
        return Request(self.columns, keep_type, batch_rows, self.settings.workers, accepts_mask=True)

    def over(self, source: Source) -> "Scan":
        return replace(self, source=source)

    def with_view(self, view: View, group_count: int | None = None) -> "Scan":
        """Return the scan of the rows as the view shows them. A view may drop rows, or change their groups."""
        group_count = self.group_count if group_count is None else group_count
        return replace(self, views=(*self.views, view), group_count=group_count)

    def accumulators(self, exact: bool, layout: Layout | None = None) -> Callable[[], MomentAccumulator]:
        """Return a maker of accumulators, of the design's own sums or of those of this layout."""
        guard = None if layout else level_guard(self.design)
        return partial(
            MomentAccumulator, layout or self.design.layout, self.group_count, len(self.columns), exact, guard
        )
