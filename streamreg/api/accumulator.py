"""A fit from batches that the user brings."""

from collections.abc import Sequence
from typing import Any

from streamreg.errors import DataError, UsageError
from streamreg.formula.design import Design
from streamreg.formula.spec import Spec, name_tuple
from streamreg.models.linear import from_moments
from streamreg.models.merging import merge_statistics
from streamreg.results.fit import Fit, GroupedFit, wrap
from streamreg.scan.execution import Execution
from streamreg.scan.scan import Scan
from streamreg.sources.frames import frame_source
from streamreg.stats.moments import Moments, merge

_PENDING = 16  # updates between merges


class Accumulator:
    """Sufficient statistics that grow batch by batch. A batch that is refused changes nothing."""

    def __init__(
        self,
        formula: str,
        *,
        weights: str | None = None,
        frequency: str | None = None,
        by: str | Sequence[str] | None = None,
    ) -> None:
        self._spec = Spec(formula, weights, frequency, by=name_tuple("by", by))
        self._spec.require_only(
            "An Accumulator",
            {"by", "instruments"},
            "They need more than one pass; give sr.fit a stream of the batches.",
        )
        self._design: Design | None = None
        self._parts: list[Moments] = []

    def update(self, batch: Any) -> "Accumulator":
        """Add an Arrow batch or table, a pandas or Polars frame, or a dict of columns."""
        if (source := frame_source(batch)) is None:
            raise UsageError(
                f"update takes an Arrow batch or table, a data frame or a dict of columns, not a {type(batch).__name__}."
            )
        execution = Execution()
        scan = (
            Scan.of(source, self._spec, execution)
            if self._design is None
            else Scan.for_design(source, self._design, execution)
        )
        # The rows cannot be read again, so sums by cell are exact from the start.
        moments = scan.moments(exact=bool(scan.groups) or len(scan.design.layout.tables) > 1)
        if self._design is None and not moments.tally.any():
            return self  # an empty batch may not know its types
        self._add(scan.design, moments)
        return self

    def _add(self, design: Design, moments: Moments) -> None:
        parts = [*self._parts, moments]
        is_keyed = bool(moments.levels or moments.groups)
        self._parts = [merge(parts)] if is_keyed or len(parts) > _PENDING else parts
        self._design = design

    def merge(self, other: "Accumulator") -> "Accumulator":
        """A new accumulator with the rows of both."""
        if not isinstance(other, Accumulator) or other is self:
            raise UsageError("merge takes another Accumulator.")
        if difference := self._spec.difference(other._spec):
            raise UsageError(f"The accumulators differ in {difference}. Give both the same.")
        result = Accumulator(
            self._spec.formula, weights=self._spec.weights, frequency=self._spec.frequency, by=self._spec.by
        )
        if filled := [(each._design, part) for each in (self, other) if each._design for part in each._parts]:
            result._add(*merge_statistics(filled))
        return result

    def finalize(self) -> Fit | GroupedFit:
        """The fit of the rows so far. More may be added afterwards."""
        if self._design is None:
            raise DataError("There are no rows to fit. Call update first.")
        return wrap(from_moments(self._design, merge(self._parts)))
