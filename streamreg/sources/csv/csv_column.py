"""Learns the type of a CSV column from its cells, and reads them."""

import re
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from streamreg.attempts import RestartError
from streamreg.errors import DataError
from streamreg.formula.text_check import CENTURY, TextAsNumberError, misordered_dates
from streamreg.sources.csv import csv_spellings as spellings
from streamreg.sources.csv.csv_codes import Codes, has_fraction
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.csv.csv_spellings import NOTHING, NUMBERS, TEXT, Spelling
from streamreg.sources.csv.sql_uses import Uses, uses_of
from streamreg.sources.source import RequiredColumns

_SHOWN = 100  # cells that show what a column of text holds


def _first_misfit(spelling: Spelling, cells: pa.Array) -> str | None:
    values = cells.drop_null().unique()
    return next((values[at].as_py() for at in range(len(values)) if not spelling.accepts(values[at : at + 1])), None)


def _advice(pattern: str) -> str:
    return f"Correct it, if it is wrong. {CENTURY}" if re.search(r"(?<!\d)%y", pattern) else "Correct it."


class AmbiguousNaError(DataError):
    """A column of text has the value NA."""


class CsvColumn:
    def __init__(
        self, name: str, sample: pa.Array, options: CsvOptions, wanted: RequiredColumns, is_quoted: bool
    ) -> None:
        self.name, self._options, self._is_number = name, options, wanted.is_number(name)
        default = (*spellings.MISSING_WORDS, *spellings.MISSING_NUMBERS)
        self.missing_words = list(default if options.missing is None else options.missing)
        self._wanted = wanted
        self._codes = Codes(name) if wanted.is_named(name) and not self._is_number else None
        self._is_quoted = is_quoted  # in a file that leaves its numbers bare
        self._is_code = False  # it is text only because its numbers would merge
        currency = spellings.currency_of(spellings.without_missing(sample, []))
        self._currency = currency if currency and self._is_amount() else None
        self._sample = cells = self._trim(sample)
        self._spellings = spellings.candidates(
            cells, options.decimal or ".,", options.date_format, wanted.was_date(name)
        )
        _, first, second, *_ = self._spellings
        self._given_format = first if second is TEXT else None  # where it is the only reading
        self._misfit: str | None = None  # a value that the given format cannot read
        if wanted.was_text(name):
            self._spellings, self._given_format = [TEXT], None
        self.learn(sample)
        self.needs_care = False  # Arrow's own number parser has failed on it

    @cached_property
    def _uses(self) -> Uses:
        return uses_of(self.name, [sql for sql in (self._wanted.query, self._wanted.where) if sql])

    def _is_amount(self) -> bool:
        """Money stays text where it is a key, is for SQL to convert, or only passes through a prediction."""
        if self._is_number and not self._wanted.query:
            return True
        if self._codes or self._uses.as_text:
            return False
        return self._uses.as_value or not (self._wanted.query or self._wanted.kinds)

    def _is_quoted_code(self) -> bool:
        """A quoted number is text where it is a key, is text to SQL, or only passes through a prediction."""
        if self._is_number or any(map(self._wanted.is_number, self._uses.aliases)):
            return False
        if self._codes or any(map(self._wanted.is_named, self._uses.aliases)):
            return True
        return not self._uses.as_value and (self._uses.as_text or bool(self._wanted.kinds))

    @property
    def spelling(self) -> Spelling:
        return self._spellings[0]

    @property
    def is_numeric(self) -> bool:
        return self.spelling.name == "integer" or self.spelling.decimal is not None

    @property
    def may_be_codes(self) -> bool:
        return self._codes is not None and self.spelling.decimal is not None

    @property
    def decimals(self) -> set[str]:
        """Return the decimal marks that the column can have."""
        return {each.decimal for each in self._spellings if each.decimal}

    def limit_decimals(self, mark: str) -> None:
        if mark in self.decimals:
            self._spellings = [each for each in self._spellings if each.decimal in (None, mark)]

    def _trim(self, cells: pa.Array) -> pa.Array:
        cells = spellings.without_missing(cells, self.missing_words)
        if self._currency:
            cells = spellings.without_currency(cells, self._currency)
        for word in self._options.missing or ():
            if re.fullmatch(r"-?\d+", word):  # a code such as -999, which a column of floats spells -999.0
                cells = pc.if_else(
                    pc.match_substring_regex(cells, rf"^{word}[.,]0*$"), pa.scalar(None, cells.type), cells
                )
        return cells

    def _has_code(self, cells: pa.Array) -> bool:
        is_date = self._options.date_format and any(
            each.name == self._options.date_format and each.accepts(cells) for each in self._spellings
        )
        return not (self._is_number or is_date) and spellings.has_code(cells)

    def _leaves_doubt(self, cells: pa.Array) -> bool:
        """Return whether the first cells that are not integers change the type, or can be read in two ways."""
        if not any(each.accepts(self._trim(cells)) for each in NUMBERS):
            return False
        before = self.spelling
        self.learn(cells)
        return self.spelling is not before or bool(self.rivals())

    def _would_merge(self, cells: pa.Array) -> bool:
        if self._is_quoted and self.spelling.decimal and has_fraction(cells) and self._is_quoted_code():
            return True
        return self._codes is not None and self.may_be_codes and self._codes.would_merge(cells, self.spelling)

    def keep_as_text(self) -> None:
        self._spellings = [TEXT]

    def learn(self, cells: pa.Array) -> None:
        """Strike off the spellings that these cells rule out."""
        cells = self._trim(cells)
        if self._has_code(cells):
            self.keep_as_text()
        self._spellings = [each for each in self._spellings if each.accepts(cells)]
        if self._given_format and self.spelling is TEXT:
            self._misfit = self._misfit or _first_misfit(self._given_format, cells)
        if self._would_merge(cells):
            self._is_code = True
            self._spellings = [each for each in (spellings.POINTED_INTEGER, TEXT) if each.accepts(cells)]
        is_first = cells.null_count < len(cells) and self._sample.null_count == len(self._sample)
        if is_first or (len(self.decimals) > 1 and not NUMBERS[0].read(cells).equals(NUMBERS[1].read(cells))):
            self._sample = cells
        if self.spelling is TEXT and (self._wanted.where or self._wanted.query):
            self._refuse_text_as_value(cells)

    def _refuse_text_as_value(self, cells: pa.Array) -> None:
        """SQL would compare the text letter by letter, and say nothing."""
        fault = misordered_dates(self._sample.drop_null()[:_SHOWN].to_pylist())
        if not ((fault or self._is_code) and self._uses.as_value):
            return
        self.refuse_misfit()
        fault = misordered_dates(cells.drop_null().unique().to_pylist()) or fault  # these have the odd value
        fault = f"{fault}Correct the values, or" if fault else "holds codes, such as 1.1 and 1.10. For text,"
        raise DataError(
            f"`where` or `query` orders column {self.name!r} or computes with it, and it {fault} write "
            f"CAST({self.name} AS TEXT), from which you can convert it further."
        )

    def rivals(self) -> list[Spelling]:
        """Return the spellings that fit all the cells so far and read them differently from the first."""
        same_kind = [each for each in self._spellings[1:] if each.type == self.spelling.type]
        swapped = self.spelling.name.replace("%d", "%m", 1).replace("/%m", "/%d").replace("-%m", "-%d")
        is_day_first = self.spelling.name.startswith("%d")
        return [
            each
            for each in same_kind
            if (is_day_first and each.name == swapped)
            or not each.read(self._sample).equals(self.spelling.read(self._sample))
        ]

    def refuse_misfit(self) -> None:
        if self._misfit is not None:
            raise DataError(
                f"Column {self.name!r} has the value {self._misfit!r}, which date_format={self._options.date_format!r} "
                f"cannot read. {_advice(self._options.date_format or '')}"
            )

    def refuse_if_ambiguous(self) -> None:
        if rivals := self.rivals():
            ways = [each.name if each.decimal else f"date_format={each.name!r}" for each in (self.spelling, rivals[0])]
            differing = pc.not_equal(self.spelling.read(self._sample), rivals[0].read(self._sample))
            value = (self._sample.filter(differing) or self._sample.drop_null())[0].as_py()
            raise DataError(
                f"Column {self.name!r} has values such as {value!r}, which can be read in two ways. "
                f"Give {' or '.join(ways)}."
            )

    def read(self, cells: pa.Array, keep_type: bool, coded: bool, refuses_na: bool) -> pa.Array:
        if self.spelling is TEXT:
            return self._text(cells, coded, refuses_na)
        trimmed = self._trim(cells)
        if len(self.decimals) > 1 and not spellings.INTEGERS[0].accepts(trimmed) and self._leaves_doubt(cells):
            raise RestartError(f"The decimal mark of column {self.name!r} shows only late in the file.")
        as_number = self.is_numeric and not keep_type
        spelling = next(each for each in self._spellings if each.decimal) if as_number else self.spelling
        try:
            if self.is_numeric and keep_type and self._has_code(trimmed):
                raise pa.ArrowInvalid("a leading zero")
            values = spelling.read(trimmed)
            if keep_type and self._would_merge(trimmed):
                raise pa.ArrowInvalid("two codes for one number")
            return values
        except pa.ArrowInvalid:
            before = self._spellings
            self.learn(cells)
        if self.spelling is TEXT and before[0] is not NOTHING and not keep_type:
            self._spellings = before
            offender = _first_misfit(spelling, trimmed)
            if as_number:
                raise TextAsNumberError(self.name, offender)
            raise DataError(
                f"Column {self.name!r} has the value {offender!r}, unlike its others ({spelling.name}). "
                + _advice(spelling.name)
            )
        raise RestartError(f"The type of column {self.name!r} changes late in the file.")

    def _text(self, cells: pa.Array, coded: bool, refuses_na: bool) -> pa.Array:
        given = self._options.missing
        words = [word for word in spellings.MISSING_WORDS if word != "NA"] if given is None else given
        distinct = cells.dictionary_encode()
        levels = spellings.without_missing(distinct.dictionary, words)
        if self._is_code and self._codes:
            self._codes.refuse_split(levels)
        if refuses_na and given is None and pc.index(levels, "NA").as_py() >= 0:
            raise AmbiguousNaError(
                f"Column {self.name!r} has the value 'NA', which could be a category or a missing value. Give "
                "missing='NA' (--missing NA) to drop those rows, or missing='' (--missing '') to keep it as a category."
            )
        if coded and not levels.null_count:
            return pa.DictionaryArray.from_arrays(distinct.indices, levels, safe=False)
        return levels.take(distinct.indices)
