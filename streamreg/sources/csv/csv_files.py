"""Reads CSV files, which pyarrow parses."""

import copy
from collections import deque
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamreg.attempts import RestartError
from streamreg.errors import DataError, SourceError
from streamreg.names import Names, fold, listing
from streamreg.sources.csv.csv_column import AmbiguousNaError, CsvColumn
from streamreg.sources.csv.csv_layout import NUMBER, CsvLayout, find_layout
from streamreg.sources.csv.csv_spellings import NOTHING, TEXT
from streamreg.sources.file_sets import Files
from streamreg.sources.source import Batches, Request, RequiredColumns, Source, batch_of, first_line

_BLOCK_BYTES = 1 << 20
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")


@dataclass
class _Lessons:
    """These facts showed only after the sample. A set of files shares them with its subsets."""

    has_na: bool = False  # among text
    escapes: bool = False


class CsvFiles(Source):
    cheap_to_read = False

    def __init__(self, files: Files, wanted: RequiredColumns) -> None:
        self.files, self._wanted, self._lessons = files.paths, wanted, _Lessons()
        self._first_path, self._options = files.paths[0], files.csv
        self._first = layout = find_layout(self._first_path, files.csv, [*wanted.names, *wanted.kinds])
        self._is_whole = layout.is_whole and len(self.files) == 1
        self._columns = [
            CsvColumn(
                name, pa.array([row[at] for row in layout.sample], pa.string()), files.csv, wanted, at in layout.quoted
            )
            for at, name in enumerate(layout.names)
        ]
        self._positions = {column: position for position, column in enumerate(self._columns)}
        self._share_decimal_mark()
        self._check_date_format()

    def _check_date_format(self) -> None:
        for column in self._columns:
            if self._wanted.is_named(column.name):
                column.refuse_misfit()
        given = self._options.date_format
        if given and not any(each.spelling.name in (given, NOTHING.name) for each in self._columns):
            for column in self._columns:
                column.refuse_misfit()
            first = self._first.sample[0] if self._first.sample else []
            raise DataError(
                f"date_format={given!r} fits no column of {self._first_path}, whose first row is "
                f"{listing(first)}. Correct it, or leave it out."
            )

    def _share_decimal_mark(self) -> None:
        """A file has one decimal mark, so a column that shows it settles those that do not.

        A comma in a column that is not used may belong to a list, so it never turns another's point into a grouping.
        """
        layout, marks = self._first, {column: column.decimals for column in self._columns if len(column.decimals) == 1}
        shown = set().union(*marks.values())
        shown_by_used = set().union(*(mark for column, mark in marks.items() if self._wanted.is_named(column.name)))
        for position, column in enumerate(self._columns):
            has_comma = any("," in row[position] for row in layout.sample)
            if len(shown_by_used) == 1:
                column.limit_decimals(*shown_by_used)
            elif shown == {"."} or (has_comma and shown == {","}):
                column.limit_decimals(*shown)
            elif not has_comma and (layout.separator == "," or (layout.separator == "\t" and not shown)):
                column.limit_decimals(".")

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.spelling.type) for column in self._columns])

    def guessed_columns(self) -> list[str]:
        return (
            []
            if self._is_whole
            else [column.name for column in self._columns if column.spelling is not TEXT and column.name]
        )

    def of_files(self, files: tuple[str, ...]) -> Source:
        subset = copy.copy(self)
        subset.files = files
        return subset

    def _requested_columns(self, request: Request) -> list[CsvColumn]:
        names = self._first.names
        columns = (
            self._columns
            if request.columns == names
            else [self._columns[names.index(each)] for each in request.columns]
        )
        self._settle([column for column in columns if column.rivals()], request)
        for column in columns:
            if self._is_used(column, request):
                column.refuse_misfit()
        return columns

    def _is_used(self, column: CsvColumn, request: Request) -> bool:
        """Return whether the model uses the column, which otherwise only passes through."""
        return not request.ordered or self._wanted.is_named(column.name)

    def parts(self, request: Request) -> list[Batches]:
        columns = self._requested_columns(request)
        parts = [self._read(path, columns, request) for path in self.files]
        return [(batch for part in parts for batch in part)] if request.ordered else parts

    def reading(self, request: Request) -> str:
        """One file can settle how all are read. Any may have the code that shows others not to be numbers."""
        columns = self._requested_columns(request)
        if codes := [column.name for column in columns if column.may_be_codes and not self._is_whole]:
            for part in self.parts(replace(request, columns=codes, keep_type=frozenset(codes))):
                deque(part, maxlen=0)
        return ", ".join(f"{each.name}: {each.spelling.name} {sorted(each.decimals)}" for each in columns)

    def _settle(self, doubtful: list[CsvColumn], request: Request) -> None:
        """Read on until the doubtful columns can be read in only one way."""
        types = [column.spelling.type for column in doubtful]
        for path in self.files if doubtful and not self._is_whole else ():
            for batch in self._cells(path, self._layout(path), doubtful, set(), request):
                for column, cells in zip(doubtful, batch.columns, strict=False):
                    column.learn(cells)
                if not any(column.rivals() for column in doubtful):
                    break
        for column in doubtful:
            if not self._is_used(column, request) and column.rivals():
                column.keep_as_text()
            column.refuse_if_ambiguous()
        if types != [column.spelling.type for column in doubtful]:
            raise RestartError("A column's type changes late in the file.")

    def _read(self, path: str, columns: list[CsvColumn], request: Request) -> Batches:
        direct = {
            column
            for column in columns
            if column.is_numeric
            and column.name not in request.keep_type
            and not column.needs_care
            and len(column.decimals) == 1
            and column.decimals == self._decimal_marks(columns)
            and not self._options.missing
        }
        layout = self._layout(path)
        texts = [
            self._position(each, layout, path)
            for each in columns
            if each.spelling is TEXT and self._is_used(each, request)
        ]
        # Where text is quoted, a bare NA is missing and a quoted one is a level.
        quotes_tell = self._options.missing is None and bool(texts) and layout.quoted.issuperset(texts)
        may_have_na = request.ordered or self._lessons.has_na or any("NA" in row for row in layout.sample)
        bare_na = quotes_tell and may_have_na  # not otherwise, since empty cells would then be slower to read
        try:
            for batch in self._cells(path, layout, columns, direct, request, bare_na):
                arrays = batch.columns[: len(columns)]
                for at, column in enumerate(columns):
                    if column not in direct:
                        refuses_na = self._is_used(column, request) and not bare_na
                        arrays[at] = column.read(
                            arrays[at], column.name in request.keep_type, not request.ordered, refuses_na
                        )
                yield batch_of(arrays, request.columns)
        except AmbiguousNaError as error:
            if not quotes_tell:
                raise
            self._lessons.has_na = True
            raise RestartError(str(error)) from None

    def _layout(self, path: str) -> CsvLayout:
        return self._first if path == self._first_path else find_layout(path, self._options, self._first.names)

    @staticmethod
    def _decimal_marks(columns: list[CsvColumn]) -> set[str]:
        """Return the mark for Arrow's own number parser, which has one for all columns."""
        return next((column.decimals for column in columns if len(column.decimals) == 1), {".", ","})

    def _cells(
        self,
        path: str,
        layout: CsvLayout,
        columns: list[CsvColumn],
        direct: set[CsvColumn],
        request: Request,
        bare_na: bool = False,
    ) -> Batches:
        """Yield the columns as text, or as float64 if they are `direct`. A fit passes over wholly empty rows."""
        escapes = layout.escapes or self._lessons.escapes
        positions = [self._position(column, layout, path) for column in columns]
        # A column that always has a value tells an empty row from one that only lacks the columns that are read.
        full = (at for at in range(len(layout.names)) if all(row[at].strip() for row in layout.sample))
        # Columns of text are read too, to see that no stray quote in one has swallowed the rows after it.
        wordy = sorted(set(range(len(layout.names))) - set(self._numeric_positions(layout)))
        extra = sorted({0, next(full, 0), *wordy}.difference(positions))
        types = [pa.float64() if column in direct else pa.string() for column in columns] + [pa.binary()] * len(extra)
        names = [str(at) for at in positions + extra]
        ragged: list[Any] = []

        def on_ragged(row: Any) -> str:
            ragged.extend([row] if row.text.strip(f' \t\r\n"\x1a{layout.separator}') else [])
            return "error" if ragged else "skip"

        try:
            with pyarrow.csv.open_csv(
                path,
                pyarrow.csv.ReadOptions(
                    use_threads=request.threads > 1,
                    block_size=max(_BLOCK_BYTES, 8192 * len(layout.names)),
                    skip_rows=layout.lines_before_data,
                    column_names=[str(at) for at in range(len(layout.names))],
                    encoding=layout.encoding.replace("utf-8-sig", "utf-8"),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    quote_char=self._options.quote_mark or False,
                    escape_char="\\" if escapes else False,
                    newlines_in_values=True,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict(zip(names, types, strict=True)),
                    include_columns=names,
                    null_values=["NA"] if bare_na else ["", *columns[0].missing_words],
                    strings_can_be_null=bare_na,
                    quoted_strings_can_be_null=not bare_na,
                    decimal_point=max(self._decimal_marks(columns)),
                ),
            ) as reader:
                last = None
                for batch in reader:
                    for at in wordy if self._options.quote is None else ():
                        self._refuse_swallowed_rows(path, batch[str(at)], layout, escapes)
                    if not request.ordered:
                        batch = _without_empty_rows(batch, direct)
                    last = batch["0"][-1].as_py() if batch.num_rows else last
                    yield batch
                _refuse_total(path, last, layout)
        except (OSError, UnicodeError, pa.ArrowException) as error:
            if layout.is_whole and not layout.sample and not ragged:
                return
            if direct and not ragged and "conversion error to double" in str(error):
                raise _read_as_text(direct, first_line(error)) from None
            for row in ragged:
                self._try_escapes(row.text, escapes)
            raise _explain(path, error, ragged) from None

    def _try_escapes(self, broken: str, escapes: bool) -> None:
        """A row that is broken, and has a backslash before a quote, shows the file to be written as Spark does."""
        if not escapes and self._options.quote_mark and f"\\{self._options.quote_mark}" in broken:
            self._lessons.escapes = True
            raise RestartError("A backslash before a quote shows only late in the file.")

    def _numeric_positions(self, layout: CsvLayout) -> list[int]:
        numeric = {fold(column.name) for column in self._columns if column.is_numeric}
        return [at for at, name in enumerate(layout.names) if fold(name) in numeric]

    def _refuse_swallowed_rows(self, path: str, cells: pa.Array, layout: CsvLayout, escapes: bool) -> None:
        if pa.types.is_floating(cells.type) or not (data := cells.buffers()[2]) or b"\n" not in data.to_pybytes():
            return
        numeric = self._numeric_positions(layout)
        for cell in cells.view(pa.binary()).filter(pc.match_substring(cells.view(pa.binary()), "\n")).to_pylist():
            first, second, *_ = cell.decode(errors="replace").split("\n")
            fields = second.split(layout.separator)
            numbers = [
                bool(NUMBER.fullmatch(fields[at]))
                for at in numeric
                if at < len(fields) - 1 or at == len(layout.names) - 1 == len(fields) - 1
            ]
            if numbers and 2 * sum(numbers) >= len(numbers):
                self._try_escapes(first, escapes)
                raise SourceError(
                    f"{path} has a quote before {first[:40]!r} that seems to swallow the rows after it. "
                    "Correct it; or give quote='' if the file has no quoting, or quote='\"' if that cell is right."
                )

    def _position(self, column: CsvColumn, layout: CsvLayout, path: str) -> int:
        if layout.names == self._first.names:
            return self._positions[column]
        if (name := Names(layout.names).find(column.name)) is None:
            raise SourceError(
                f"{path} has no column {column.name!r}, which {self._first_path} has. Add it, or leave the file out."
            )
        return layout.names.index(name)


def _read_as_text(columns: set[CsvColumn], reason: str) -> RestartError:
    for column in columns:
        column.needs_care = True
    return RestartError(reason)


def _without_empty_rows(batch: pa.RecordBatch, direct: set[CsvColumn]) -> pa.RecordBatch:
    def is_empty(cells: pa.Array) -> pa.Array:
        if pa.types.is_floating(cells.type):
            return cells.is_null()
        return pc.equal(pc.binary_length(pc.ascii_trim_whitespace(cells.view(pa.string()))), 0).fill_null(False)

    if any(not cells.null_count for cells in batch.columns if pa.types.is_floating(cells.type)):
        return batch
    empty = reduce(pc.and_, map(is_empty, batch.columns))
    if empty.true_count and len(direct) == batch.num_columns:
        raise _read_as_text(direct, "Only its text tells an empty row from a row of NA.")
    return batch.filter(pc.invert(empty)) if empty.true_count else batch


def _refuse_total(path: str, label: Any, layout: CsvLayout) -> None:
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    if fold(text).rstrip(":") in _TOTALS and all(row[0] != text for row in layout.sample[:-1]):
        raise SourceError(
            f"The last row of {path} starts with {text!r}, so it seems to sum the others. "
            "Delete it, or rename it if it is data."
        )


def _explain(path: str, error: Exception, ragged: list[Any]) -> SourceError:
    if ragged:
        row = ragged[0]
        return SourceError(
            f"{path} has a row of {row.actual_columns} fields where the header has {row.expected_columns}: "
            f"{row.text[:80]!r}. Correct or delete that row, or give `separator` or `skip_rows`."
        )
    if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
        return SourceError(f"{path} has text in another encoding than its first rows. Give `encoding`, such as cp1252.")
    return SourceError(f"Cannot read {path} as CSV: {first_line(error)}. Check the file.")
