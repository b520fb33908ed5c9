"""A fit from batches that the user brings."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streamreg.combinations import ACCUMULATE
from streamreg.errors import DataError, UsageError
from streamreg.estimators.least_squares import fit_sums
from streamreg.estimators.precision import starts_exact
from streamreg.execution.scan import Scan
from streamreg.execution.settings import ExecutionSettings
from streamreg.execution.streaming import StreamExecutor
from streamreg.formula.design import Design
from streamreg.formula.translate import match_inputs
from streamreg.model_spec import ModelSpec
from streamreg.moments.accumulate import MomentAccumulator
from streamreg.moments.rows import Dropped
from streamreg.moments.sums import COUNT, DROPPED, Moments, merge
from streamreg.postestimation.merging import check_separate, merge_sums
from streamreg.results.fit import Fit, GroupedFit, wrap
from streamreg.sources.bind_source import bind_source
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
        self._spec = ModelSpec.parse(formula, weights, frequency, by=by)
        self._spec.traits.require(ACCUMULATE)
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
        design = self._design or bind_source(self._spec.design, source)
        scan = Scan.of(source, design, ExecutionSettings())
        moments = StreamExecutor(scan).moments(starts_exact(scan, can_sum_again=False))
        if self._design is not None or moments.row_counts[COUNT].any():
            self._add(design, moments)
        else:
            self._unusable.append((design, moments))
        return self

    def _add(self, design: Design, moments: Moments) -> None:
        parts = [*self._parts, moments]
        is_keyed = bool(moments.levels or moments.groups)
        self._parts = [merge(parts)] if is_keyed or len(parts) > _PENDING else parts
        self._design = design

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Return a new accumulator with the rows of both."""
        if not isinstance(other, Accumulator) or other is self:
            raise UsageError("merge takes another Accumulator.")
        if difference := self._spec.difference(other._spec):
            raise UsageError(f"The accumulators differ in {difference}. Give both the same.")
        check_separate(origins := self._origins + other._origins)
        result = copy.copy(self)
        result._parts = []
        if filled := [(each._design, part) for each in (self, other) if each._design for part in each._parts]:
            result._add(*merge_sums(filled))
        result._origins = origins
        result._unusable = self._unusable + other._unusable
        return result

    def finalize(self) -> Fit | GroupedFit:
        """Return the fit of the rows so far. More may be added afterwards."""
        if self._design is None:
            raise DataError("There are no rows to fit. Call update with complete rows first.")
        design = self._design
        dropped = MomentAccumulator(design.layout, len(design.groups), len(design.inputs))
        for early, moments in self._unusable:
            dropped.add_dropped(Dropped(moments.groups, match_inputs(moments, early, design).row_counts[DROPPED:]))
        return wrap(replace(fit_sums(design, merge([*self._parts, dropped.finish()])), origins=self._origins))
