"""The options that settle an ambiguous CSV file."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamreg.errors import UsageError


@dataclass(frozen=True)
class CsvOptions:
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    missing: Sequence[str] | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if isinstance(self.missing, str):
            object.__setattr__(self, "missing", [self.missing])
        if self.separator is not None and not (
            len(self.separator) == 1 and self.separator.isascii() and self.separator not in '"\r\n'
        ):
            raise UsageError("separator must be one character, such as ',' or ';', or 'tab'.")
        if self.decimal not in (None, ".", ","):
            raise UsageError("decimal must be '.' or ','.")
        if self.skip_rows is not None and not (isinstance(self.skip_rows, int) and self.skip_rows >= 0):
            raise UsageError("skip_rows must be the number of lines above the header.")
