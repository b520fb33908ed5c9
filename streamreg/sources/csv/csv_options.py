"""Checks the options that settle an ambiguous CSV file."""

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
    quote: str | None = None

    @property
    def quote_mark(self) -> str:
        return '"' if self.quote is None else self.quote

    def __post_init__(self) -> None:
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if self.missing is not None:
            words = self.missing if isinstance(self.missing, list | tuple | set) else [self.missing]
            object.__setattr__(self, "missing", sorted(map(str, words)))
        if not all(isinstance(each, str | None) for each in (self.separator, self.encoding, self.date_format)):
            raise UsageError("separator, encoding and date_format must be text.")
        if self.quote not in (None, "", '"', "'"):
            raise UsageError("quote must be a double quote, a single quote, or '' for none.")
        if self.separator is not None and not (
            len(self.separator) == 1 and self.separator.isascii() and self.separator not in '"\r\n'
        ):
            raise UsageError("separator must be one character, such as ',' or ';', or 'tab'.")
        if self.decimal not in (None, ".", ","):
            raise UsageError("decimal must be '.' or ','.")
        if self.skip_rows is not None:
            if not (hasattr(self.skip_rows, "__index__") and self.skip_rows >= 0):
                raise UsageError("skip_rows must be the number of lines above the header.")
            object.__setattr__(self, "skip_rows", int(self.skip_rows))
