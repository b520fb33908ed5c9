"""Finds how a CSV file is laid out: its encoding, its separator and its header row."""

import codecs
import csv
import io
import re
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import charset_normalizer
import pyarrow as pa

from streamreg import limits
from streamreg.errors import LimitError, SourceError, UsageError
from streamreg.names import fold
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.source import first_line

_SAMPLE_BYTES = 1 << 18
_SEPARATORS = "\t;|,"  # a comma comes last, since it also stands inside numbers
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
_HEADER_SEARCH = 50
NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class CsvLayout:
    encoding: str
    separator: str
    lines_before_data: int
    names: list[str]
    sample: list[list[str]]  # the first rows of data
    is_whole: bool  # the sample is all of them
    escapes: bool  # a quote within a cell is written \", as Spark does, and not ""
    quoted: frozenset[int]  # the columns whose values are in quotes, if the file tells text from numbers in that way


@dataclass(frozen=True)
class _Candidate:
    separator: str
    rows: list[tuple[int, list[str]]]  # each with its last line's number
    header: int
    score: tuple[float, ...]
    escapes: bool


def _sample_text(path: str, encoding: str | None) -> tuple[str, str, bool]:
    try:
        with pa.input_stream(path) as stream:
            head = stream.read(_SAMPLE_BYTES)
            # A wide file's sample must still hold some rows.
            while head.count(b"\n") < 20 and len(head) < 64 * _SAMPLE_BYTES and (more := stream.read(len(head))):
                head += more
            is_whole = not stream.read(1)
    except (OSError, pa.ArrowException) as error:
        raise SourceError(f"Cannot read {path}: {first_line(error)}. Check the file and its permissions.") from None
    if not is_whole:
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 or None]
        head = head[:-1] if head.startswith(codecs.BOM_UTF16_LE) else head
    if encoding is None:
        # With no chunk to judge, it takes the first that decodes. Judging takes some valid UTF-8 for cp1252.
        match = charset_normalizer.from_bytes(
            head, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
        encoding = match.encoding if match else "utf_8"  # in which it is then refused
    try:
        text = head.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise SourceError(
            f"{path} is not Parquet, DuckDB or SQLite, nor text in {encoding}. If it is CSV, give its `encoding`."
        )
    return text, codecs.lookup(encoding).name, is_whole


def _is_well_formed(text: str, **dialect: Any) -> bool:
    try:
        deque(csv.reader(io.StringIO(text, newline=""), strict=True, **dialect), maxlen=0)
    except csv.Error:
        return False
    return True


def _candidate(text: str, separator: str, options: CsvOptions, wanted: set[str]) -> _Candidate | None:
    skip, quote = options.skip_rows, options.quote_mark
    dialect: dict[str, Any] = {
        "delimiter": separator,
        **({"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}),
    }
    escaped = {**dialect, "escapechar": "\\"}
    escapes = f"\\{quote}" in text and not _is_well_formed(text, **dialect) and _is_well_formed(text, **escaped)
    reader = csv.reader(io.StringIO(text, newline=""), **(escaped if escapes else dialect))
    try:
        rows = [(reader.line_num, row) for row in reader if reader.line_num > (skip or 0) and any(map(str.strip, row))]
    except csv.Error:
        return None
    if not rows:
        return None
    width = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0][0]

    def fitness(position: int) -> tuple[int, bool, int]:
        row = rows[position][1]
        words = [cell for cell in row if cell.strip() and not NUMBER.fullmatch(cell)]
        return len(wanted.intersection(map(fold, row))), len(row) == width, len(words)

    header = 0 if skip is not None else max(range(min(len(rows), _HEADER_SEARCH)), key=fitness)
    if not fitness(header)[0]:
        # With no names to go by, a row of data may have more words than the header; take the first full row.
        full = (at for at in range(header) if len(rows[at][1]) == width and all(map(str.strip, rows[at][1][1:])))
        header = next(full, header)
    size = len(rows[header][1])
    regular = sum(len(row) == size for _, row in rows[header:]) / len(rows[header:])
    return _Candidate(separator, rows, header, (fitness(header)[0], (size > 1) * round(regular, 1), regular), escapes)


def _quoted_columns(text: str, names: list[str], sample: list[list[str]]) -> frozenset[int]:
    """R quotes the header and all text, and leaves numbers and a missing NA bare."""

    def is_quoted(cell: str) -> bool:
        return '"{}"'.format(cell.replace('"', '""')) in text

    rows = sample[:_HEADER_SEARCH]
    numbers = (cell for row in rows for cell in row if NUMBER.fullmatch(cell))
    if not all(map(is_quoted, names[:_HEADER_SEARCH])) or all(map(is_quoted, numbers)):
        return frozenset()
    return frozenset(
        at for at in range(len(names)) if all(is_quoted(row[at]) for row in rows if row[at] not in ("", "NA"))
    )


def find_layout(path: str, options: CsvOptions, wanted: Sequence[str]) -> CsvLayout:
    """`wanted` holds names that the header is expected to have."""
    text, encoding, is_whole = _sample_text(path, options.encoding)
    if not text.strip():
        raise SourceError(f"{path} is empty. A CSV file needs a header row, then the data.")
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\[', text):
        raise SourceError(
            f"{path} is JSON. Save it as Parquet or CSV, or pass DuckDB's reader of it: duckdb.read_json(path)."
        )
    folded = set(map(fold, wanted))
    separators = options.separator or [each for each in _SEPARATORS if each in text] or ","
    if not options.separator and separators == [","]:
        separators = [",", ";"]  # one column of decimal commas has no separator at all
    candidates = [found for each in separators if (found := _candidate(text, each, options, folded))]
    if not candidates:
        raise SourceError(
            f"{path} has no header row, or a quote that never closes. Check the file, `skip_rows` and `quote`."
        )
    best = max(candidates, key=lambda candidate: candidate.score)
    line, header = best.rows[best.header]
    if len(header) > limits.CSV_COLUMNS:
        raise LimitError(f"{path} has more than {limits.CSV_COLUMNS:,} columns. Check that it is CSV, with line ends.")
    sample = [row for _, row in best.rows[best.header + 1 : None if is_whole else -1]]
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else len(header)
    if width != len(header) and not any(
        cell.strip() for row in (header, *sample) for cell in row[min(width, len(header)) :]
    ):
        header = (header + [""] * width)[:width]  # a separator ends either the header or the rows
    names = [name.strip() for name in header]
    sample = [row for row in sample if len(row) == len(names)]
    quoted = _quoted_columns(text, names, sample) if options.quote_mark == '"' else frozenset()
    return CsvLayout(encoding, best.separator, line, names, sample, is_whole, best.escapes, quoted)
