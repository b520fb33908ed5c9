"""Tells an earlier output from anything else, by its columns. Only an earlier output is ever replaced unasked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from streamreg.names import fold

# The last columns of predictions, under any prefix.
_PREDICTED = re.compile(r"(?:.*\0)?([^\0]*)prediction(\0\1lower\0\1upper)?(\0\1residual)?", re.DOTALL)
_PREDICTION_COLUMNS = ("prediction", "lower", "upper", "residual")


@dataclass(frozen=True)
class Results:
    """One of the two tables of `write_results`."""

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

    def describes(self, columns: Sequence[str]) -> bool:
        if _PREDICTED.fullmatch("\0".join(map(fold, columns))):
            return True
        # A column that was added to the table since comes after the predictions.
        own = list(map(fold, self.owned(columns)))
        return fold(f"{self.prefix}prediction") in own and 2 * len(own) > len(columns)

    def owned(self, columns: Sequence[str]) -> Sequence[str]:
        """Return the columns that come from the source or the model, as opposed to those that a user added."""
        known = set(map(fold, (*self.inputs, *(self.prefix + name for name in _PREDICTION_COLUMNS))))
        return [column for column in columns if fold(column) in known]


OutputKind = Results | Predictions
