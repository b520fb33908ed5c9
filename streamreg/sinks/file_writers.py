"""Writes batches to Parquet or CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import BinaryIO, cast

import pyarrow as pa

from streamreg.arrays import decode, is_text
from streamreg.atomic_files import replacing
from streamreg.errors import OutputError
from streamreg.sources.source import first_line

Writer = Callable[[BinaryIO, pa.Schema, Iterable[pa.RecordBatch]], None]
_HEADER_BYTES = 1 << 20
_FORMULA = r"\s*[-=+@]|[\t\r]"
_NUMBER = r"^[-+]?[0-9.,]*([eE][-+]?[0-9]+)?$"


def _as_plain_text(cells: pa.Array) -> pa.Array:
    """A spreadsheet would run text that starts like a formula; an apostrophe in front keeps it text."""
    import pyarrow.compute as pc

    risky = pc.match_substring_regex(cells, f"^(?:{_FORMULA})")
    if not risky.true_count:
        return cells
    risky = pc.and_not(risky, pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def write_csv(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    import pyarrow.csv

    names = _as_plain_text(pa.array(schema.names, pa.string())).to_pylist()

    def write(batch: pa.RecordBatch, header: bool) -> None:
        columns = [_as_plain_text(each) if is_text(each.type) else each for each in map(decode, batch.columns)]
        text = pa.BufferOutputStream()
        try:
            pyarrow.csv.write_csv(
                pa.RecordBatch.from_arrays(columns, names), text, pyarrow.csv.WriteOptions(include_header=header)
            )
        except pa.ArrowException as error:
            raise OutputError(
                f"A column cannot be written as CSV: {first_line(error)}. Write Parquet, or leave it out with `keep`."
            ) from None
        file.write(text.getvalue())

    is_first = True
    for batch in batches:
        write(batch, is_first)
        is_first = False
    if is_first:
        write(pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema.names), True)


def write_parquet(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    import pyarrow.parquet as pq

    # Trying a dictionary on floats costs more than writing them.
    coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=coded) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_gzipped_csv(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    import gzip

    with gzip.GzipFile("", "wb", 3, file) as packed:
        write_csv(cast(BinaryIO, packed), schema, batches)


WRITERS: dict[str, Writer] = {
    ".parquet": write_parquet,
    ".pq": write_parquet,
    ".csv": write_csv,
    ".csv.gz": _write_gzipped_csv,
}


def writer_for(path: str) -> Writer | None:
    return next((writer for ending, writer in WRITERS.items() if path.lower().endswith(ending)), None)


def describe(path: str) -> tuple[list[str], bool]:
    """Return the columns of a file that exists, and whether it is written in the manner of these writers."""
    with suppress(OSError, pa.ArrowException, csv.Error):
        if writer_for(path) is write_parquet:
            import pyarrow.parquet as pq

            footer = pq.read_metadata(path)
            is_ours = "parquet-cpp" in footer.created_by and b"pandas" not in (footer.metadata or {})
            return footer.schema.to_arrow_schema().names, is_ours
        with pa.input_stream(path) as stream:
            head = stream.read(_HEADER_BYTES).decode(errors="replace")
        names = next(csv.reader(io.StringIO(head, newline="")), [])
        is_ours = head.startswith(",".join('"{}"'.format(name.replace('"', '""')) for name in names) + "\n")
        return [re.sub(f"^'(?={_FORMULA})", "", name) for name in names], is_ours
    return [], False


def write_file(path: str, writer: Writer, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with replacing(path, durable=False) as file:
        writer(file, schema, batches)
