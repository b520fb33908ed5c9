"""What estimators may ask of an executor, whether threads, Spark or a database is behind it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from streamreg.arrays import Array
from streamreg.errors import SourceError
from streamreg.execution.scan import Scan, View
from streamreg.formula.design import Design
from streamreg.moments.rows import Rows
from streamreg.moments.sums import Moments, merge
from streamreg.sql.linear_form import LinearForm

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)
Combine = Callable[[Sequence[Result]], Result]


class Reducer(Protocol[Result_co]):
    """One thread's or one Spark task's share of a pass."""

    def add(self, rows: Rows) -> Any: ...

    def finish(self) -> Result_co: ...


class ScoreReducer(Reducer[Result_co], Protocol):
    def add_totals(self, cells: Rows) -> None:
        """Take cells of all the keys, whose atoms are sums of weight x residual x centred atom."""


@dataclass(frozen=True)
class ScoreMoments:
    """The sums of the rows when each is weighted by its squared score."""

    moments: Moments
    n_full_leverage: int = 0  # rows that were left out, since a leverage of 1 gives them no weight

    @staticmethod
    def merge(parts: Sequence["ScoreMoments"]) -> "ScoreMoments":
        return ScoreMoments(merge([part.moments for part in parts]), sum(part.n_full_leverage for part in parts))


class RowsDifferError(SourceError):
    def __init__(self, message: str = "The source changed while it was being read. Run again when it is at rest."):
        super().__init__(message)


class Executor(ABC):
    """It runs the passes of one fit. They all see the same rows, or else one raises RowsDifferError.

    Functions that are given to it may travel to other machines, so they must hold neither it nor its scan.
    """

    strategy: str

    def __init__(self, scan: Scan) -> None:
        self.scan = scan

    @property
    def design(self) -> Design:
        return self.scan.design

    @property
    def workers(self) -> int:
        return self.scan.settings.workers

    @property
    def can_sum_again(self) -> bool:
        return True

    def with_view(self, view: View) -> Self:
        """Return an executor of further passes in the same series, which see the rows through the view."""
        executor = copy.copy(self)
        executor.scan = self.scan.with_view(view)
        return executor

    @abstractmethod
    def moments(self, exact: bool = False) -> Moments:
        """Return the design's sufficient statistics. Unless they are `exact`, sums by cell are in float64."""

    @abstractmethod
    def sum_again(self, moments: Moments, doubted: Array) -> Moments | None:
        """Return the statistics with more precise sums for the doubted groups, or None if there is no better way."""

    @abstractmethod
    def vouch_for_sums(self) -> None:
        """Raise unless sums that are still doubted, and cannot be improved, are good by a test of the executor's."""

    @abstractmethod
    def reduce(self, start: Callable[[], Reducer[Result]], combine: Combine[Result]) -> Result:
        """Show every row to one of several reducers, and combine their results."""

    def score_moments(self, start: Callable[[], Reducer[ScoreMoments]], residual: LinearForm) -> ScoreMoments:
        """Run the reducers; or, in a database, weight each row by (weight x residual)²."""
        return self.reduce(start, ScoreMoments.merge)

    def reduce_scores(
        self, start: Callable[[], ScoreReducer[Result]], combine: Combine[Result], residual: LinearForm
    ) -> Result:
        """Run the reducers on the rows; or, in a database, on the totals of their scores by cell."""
        return self.reduce(start, combine)
