"""A fit from batches that the user brings."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamreg.checks import name_tuple
from streamreg.errors import DataError, UsageError
from streamreg.estimators.least_squares import from_moments
from streamreg.execution.scan import Scan
from streamreg.execution.settings import ExecutionSettings
from streamreg.formula.design import Design
from streamreg.formula.spec import Spec
from streamreg.moments.accumulate import MomentAccumulator
from streamreg.moments.rows import Dropped
from streamreg.moments.sums import COUNT, DROPPED, MISSING, Moments, merge
from streamreg.postestimation.merging import check_separate, merge_statistics
from streamreg.results.fit import Fit, GroupedFit, wrap
from streamreg.sources.frames import frame_source
from streamreg.sources.source import RequiredColumns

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
        self._origins: tuple[str, ...] = ()  # of the accumulators whose rows it has
        self._parts: list[Moments] = []
        # First batches whose rows were all dropped. An empty column has any type, so they do not fix the design.
        self._unusable: list[tuple[Design, Moments]] = []

    def update(self, batch: Any) -> "Accumulator":
        """Add an Arrow batch or table, a pandas or Polars frame, or a dict of columns."""
        if (source := frame_source(batch, RequiredColumns())) is None:
            raise UsageError(
                "update takes an Arrow batch or table, a data frame or a dict of columns, not a "
                f"{type(batch).__name__}."
            )
        if source.rows == 0:
            return self
        # Not at creation, since an empty one may be copied to each of several workers.
        self._origins = self._origins or (os.urandom(8).hex(),)
        if self._design is not None:
            self._add(self._design, self._measured(Scan.for_design(source, self._design, ExecutionSettings())))
            return self
        scan = Scan.of(source, self._spec, ExecutionSettings())
        moments = self._measured(scan)
        if moments.row_counts[COUNT].any():
            self._add(scan.design, moments)
        else:
            self._unusable.append((scan.design, moments))
        return self

    @staticmethod
    def _measured(scan: Scan) -> Moments:
        # The rows cannot be read again, so sums by cell are exact from the start.
        return scan.moments(exact=bool(scan.groups) or len(scan.design.layout.tables) > 1)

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
        check_separate(origins := self._origins + other._origins)
        result = Accumulator(
            self._spec.formula, weights=self._spec.weights, frequency=self._spec.frequency, by=self._spec.by
        )
        if filled := [(each._design, part) for each in (self, other) if each._design for part in each._parts]:
            result._add(*merge_statistics(filled))
        result._origins = origins
        result._unusable = self._unusable + other._unusable
        return result

    def finalize(self) -> Fit | GroupedFit:
        """The fit of the rows so far. More may be added afterwards."""
        if self._design is None:
            raise DataError("There are no rows to fit. Call update with complete rows first.")
        design = self._design
        dropped = MomentAccumulator(design.layout, len(design.groups), len(design.inputs))
        for early, moments in self._unusable:
            missing = dict(zip(early.inputs, moments.row_counts[MISSING:], strict=True))
            counts = [
                moments.row_counts[DROPPED],
                *(missing.get(name, np.zeros(len(moments))) for name in design.inputs),
            ]
            dropped.add_dropped(Dropped(moments.groups, np.array(counts)))
        return wrap(replace(from_moments(design, merge([*self._parts, dropped.finish()])), origins=self._origins))
