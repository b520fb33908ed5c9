"""Notices codes, such as 1.1 and 1.10, that would become one level if they were read as numbers."""

import pyarrow as pa
import pyarrow.compute as pc

from streamreg.errors import DataError
from streamreg.sources.csv.csv_spellings import Spelling

_WHOLE = r"^-?\d+(\.0*)?$"
_LONG_WHOLE = r"^-?\d{16,}(\.0*)?$"  # float64 may not hold it


def has_fraction(cells: pa.Array) -> bool:
    return bool(pc.match_substring_regex(cells, r"^\d+\.\d*[1-9]\d*$").true_count)


class Codes:
    """This records the spellings that one key column has had for each number."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._spelt: dict[float | str, str] = {}

    def would_merge(self, cells: pa.Array, spelling: Spelling) -> bool:
        """Return whether this way of reading numbers loses a difference. That between 1 and 1.0 is none."""
        distinct = cells.drop_null().unique()
        if pc.match_substring_regex(distinct, _LONG_WHOLE).true_count:
            return True
        fractions = distinct.filter(pc.invert(pc.match_substring_regex(distinct, r"^-?\d+([.,]0*)?$")))
        pairs = zip(spelling.read(fractions).to_pylist(), fractions.to_pylist(), strict=True)
        return any(self._spelt.setdefault(number, cell) != cell for number, cell in pairs)

    def refuse_split(self, levels: pa.Array) -> None:
        """Once the column is read as text, 1 and 1.0 would be two levels."""
        for cell in levels.filter(pc.match_substring_regex(levels, _WHOLE)).to_pylist():
            if (other := self._spelt.setdefault(cell.partition(".")[0], cell)) != cell:
                raise DataError(
                    f"Column {self._column!r} has codes that differ only as text, and also both {other} and {cell}, "
                    f"which may be one. Spell each code in one way; or, if they are numbers, write I({self._column})."
                )
