"""Tells an earlier output from anything else, by its columns. Only an earlier output is ever replaced unasked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from streamreg.names import cut_short, fold

# The last columns of predictions, under any prefix.
_PREDICTED = re.compile(r"(?:.*\0)?([^\0]*)prediction(\0\1lower\0\1upper)?(\0\1residual)?", re.DOTALL)
_PREDICTION_COLUMNS = ("prediction", "lower", "upper", "residual")


def unnamed_column(position: int) -> str:
    """Return a table's name for a column that has none, such as the index that pandas writes to CSV."""
    return f"v{position}"  # as DuckDB calls it


@dataclass(frozen=True)
class Results:
    """This is one of the two tables of `write_results`."""

    marks: Sequence[str]
    name: str = "results"

    def describes(self, columns: Sequence[str]) -> bool:
        return {"run_at", "formula", *self.marks} <= set(map(fold, columns))

    def owned(self, columns: Sequence[str]) -> Sequence[str]:
        """Return the columns that depend on the model, as opposed to those that a user added: its groups."""
        folded = list(map(fold, columns))
        return columns[folded.index("formula") + 1 : folded.index(self.marks[0])]


@dataclass(frozen=True)
class Predictions:
    inputs: Sequence[str]  # all the source's columns
    prefix: str
    name: str = "predictions"

    @property
    def _known(self) -> set[str]:
        return {
            fold(spelling)
            for position, name in enumerate(self.inputs)
            for spelling in (name, cut_short(name) or unnamed_column(position))
        }

    def would_lose(self, columns: Sequence[str]) -> list[str]:
        """Return the columns of an earlier output that came from its source, and that this source lacks."""
        inputs = self._known
        passed = takewhile(lambda column: not fold(column).endswith("prediction"), columns)
        return [column for column in passed if fold(column) not in inputs]

    def describes(self, columns: Sequence[str]) -> bool:
        """Earlier predictions have this run's prediction column, after columns of which the source has some."""
        folded, inputs = list(map(fold, columns)), self._known
        if (last := _PREDICTED.fullmatch("\0".join(folded))) and last[1] != fold(self.prefix):
            return inputs.issuperset(folded[: folded.index(f"{last[1]}prediction")])  # only the prefix has changed
        if (prediction := fold(f"{self.prefix}prediction")) not in folded:
            return False
        # Columns that were added to a table later, by streamreg or by a user, come after it.
        before, own = folded[: folded.index(prediction)], set(map(fold, self.owned(columns)))
        strange = set(folded[len(before) :]) - own
        return (not before or bool(inputs.intersection(folded))) and len(strange) < len(own)

    def owned(self, columns: Sequence[str]) -> Sequence[str]:
        """Return the columns that come from the source or the model, as opposed to those that a user added."""
        known = self._known | {fold(self.prefix + name) for name in _PREDICTION_COLUMNS}
        return [column for column in columns if fold(column) in known]


OutputKind = Results | Predictions
