"""Matches the names that users type to the names that a source has, and writes names for them to read."""

import difflib
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from streamreg.errors import SourceError


class UnknownNameError(SourceError):
    """No column or table has the name."""


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def split_list(text: str, marks: str = ",") -> list[str]:
    """Split at each of the marks that stands outside parentheses, backticks and a function's quotes."""
    pieces, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        elif character == "`" or (depth and character in "'\""):
            quote = character
        elif character in "()":
            depth += 1 if character == "(" else -1
        elif character in marks and not depth:
            pieces.append("")
            continue
        pieces[-1] += character
    return [piece.strip() for piece in pieces if piece.strip()]


def cut_short(name: str) -> str:
    """PostgreSQL keeps the first 63 bytes of a name, and takes any longer one for those."""
    return name.encode(errors="ignore")[:63].decode(errors="ignore")


class Names:
    def __init__(self, names: Sequence[str], what: str = "column") -> None:
        self._names, self._what = list(names), what
        self._folded: dict[str, list[str]] = {}
        for name in names:
            self._folded.setdefault(fold(name), []).append(name)

    def find(self, name: str) -> str | None:
        """Return an exact match, else the only match that ignores case and outer spaces."""
        similar = self._folded.get(fold(name)) or self._folded.get(fold(cut_short(name)), [])
        matches = [each for each in similar if each == name] or similar
        if len(matches) > 1:
            listed = " and ".join(map(repr, matches[:5]))
            raise SourceError(
                f"The name {name!r} fits more than one {self._what}: {listed}. Give the exact name, or rename one."
            )
        return matches[0] if matches else None

    def resolve(self, name: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        near = difflib.get_close_matches(fold(name)[:200], self._folded, 3, 0.5)
        if near:
            hint = f"Did you mean {' or '.join(repr(self._folded[each][0]) for each in near)}?"
        else:
            hint = f"The {self._what}s are: {listing(self._names)}."
        raise UnknownNameError(f"There is no {self._what} {name!r}. {hint}")


def level_text(value: Any) -> str:
    """Name a level. A decimal keeps all its digits, and loses the zeros that its type pads it with."""
    if not isinstance(value, Decimal):
        return str(value)
    digits = format(value, "f")
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + more
