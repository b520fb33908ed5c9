"""Finds the columns of a set of Parquet files, from their footers and the names of their folders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.arrays import is_text, value_type
from streamreg.errors import SourceError
from streamreg.formula.declared import ZONES, Declared, order_of, with_order
from streamreg.names import Names
from streamreg.sources import hive
from streamreg.sources.arrow_columns import is_ordered, pandas_types, plain_field, with_pandas_categories
from streamreg.sources.pandas_types import has_labels
from streamreg.sources.source import RequiredColumns, first_line


@contextmanager
def open_parquet(path: str, **options: Any) -> Iterator[pq.ParquetFile]:
    try:
        # As nanoseconds, which is the default, Spark's timestamps past 2262 would wrap around.
        with pq.ParquetFile(path, coerce_int96_timestamp_unit="us", **options) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise SourceError(
            f"Cannot read {path} as Parquet: {first_line(error)}. Replace the file, or leave it out."
        ) from None


def _common_type(kinds: set[pa.DataType]) -> pa.DataType | None:
    """Return a type that holds the values of all these, if there is one."""
    if len(kinds := kinds - {pa.null()} or kinds) == 1:
        return next(iter(kinds))
    is_category, kinds = all(map(pa.types.is_dictionary, kinds)), set(map(value_type, kinds))
    if len({kind.tz for kind in kinds if pa.types.is_timestamp(kind)}) > 1:
        kinds = {pa.timestamp(kind.unit, "UTC") if getattr(kind, "tz", None) else kind for kind in kinds}
    if any(map(pa.types.is_timestamp, kinds)):
        kinds = {pa.timestamp("ms") if pa.types.is_date(kind) else kind for kind in kinds}
    with suppress(pa.ArrowException):
        kind = pa.unify_schemas([pa.schema([("", kind)]) for kind in kinds], promote_options="permissive").types[0]
        return pa.dictionary(pa.int32(), kind) if is_category else kind
    return None


def _has_values(path: str, name: str) -> bool:
    """pandas writes text that is all missing as floats, and DuckDB writes a bare NULL as an integer."""
    with open_parquet(path) as file:
        return any(batch[0].null_count < len(batch) for batch in file.iter_batches(columns=[name]))


def _first_values(path: str, name: str) -> Iterator[pa.Array]:
    with open_parquet(path) as file:
        yield from (batch[0] for batch, _ in zip(file.iter_batches(1, columns=[name]), range(1), strict=False))


class ParquetSchema:
    """The schema comes from the footers of the first `count` files, and from the folders' names of all."""

    def __init__(self, files: Sequence[str], count: int, wanted: RequiredColumns, partitioned: bool) -> None:
        self.is_complete, self._wanted = count >= len(files), wanted
        self.folders = {path: hive.folder_values(path) if partitioned else {} for path in files}
        self.conflicts: dict[str, str] = {}  # by column, the refusal of files that disagree on its type
        self.stored: dict[str, pa.Schema] = {}  # each file's own
        self._alike: list[tuple[pa.Schema, list[str]]] = []
        rows = sum(map(self._read_footer, files[:count]))
        self.rows = rows * len(files) // len(self.stored)
        self.pandas_metadata = self._alike[0][0].pandas_metadata
        fields = self._stored_fields()
        self.folder_keys = list(dict.fromkeys(chain.from_iterable(self.folders.values())))
        self.only_in_folders = [key for key in self.folder_keys if key not in {field.name for field in fields}]
        schema = pa.schema([*fields, *map(self._folder_field, self.only_in_folders)])
        self.schema = with_pandas_categories(schema, self.pandas_metadata, wanted)

    @property
    def is_uniform(self) -> bool:
        return self.is_complete and len(self._alike) == 1

    def has_labels(self) -> bool:
        return any(has_labels(each, self._wanted) for each in self._alike[0][0] if self._wanted.is_named(each.name))

    def _read_footer(self, path: str) -> int:
        with open_parquet(path) as file:
            schema = file.schema_arrow
            same = next((each for each in self._alike[-4:] if each[0] == schema), None)
            if same is None:
                self._alike.append(same := (schema, []))
            same[1].append(path)
            self.stored[path] = same[0]
            return file.metadata.num_rows

    def _stored_fields(self) -> list[pa.Field]:
        versions: dict[str, list[tuple[pa.Field, list[str]]]] = {}
        for schema, paths in self._alike:
            known = Names([name for name in versions if name not in schema.names])
            for field in schema:
                name = field.name if field.name in versions else known.find(field.name) or field.name
                versions.setdefault(name, []).append((field, paths))
        if len(self._alike) == 1:  # a name may stand twice, and is then refused where it is used
            return [self._plain_field(field, self._alike[0][1]) for field in self._alike[0][0]]
        return [self._common_field(name, each) for name, each in versions.items()]

    def _plain_field(self, field: pa.Field, paths: list[str]) -> pa.Field:
        is_read = is_ordered(field) and self._wanted.includes(field.name)
        chunks = chain.from_iterable(_first_values(path, field.name) for path in paths if is_read)
        return plain_field(field, chunks, self._wanted)

    def _common_field(self, name: str, versions: list[tuple[pa.Field, list[str]]]) -> pa.Field:
        fields = [self._plain_field(*version) for version in versions]
        kind = _common_type({field.type for field in fields})
        if kind is None:
            examples = {
                value_type(plain.type): path
                for plain, (field, paths) in zip(fields, versions, strict=True)
                if (path := next((path for path in paths if _has_values(path, field.name)), None))
            }
            if (kind := _common_type(set(examples) or {pa.null()})) is None:
                found = ", and ".join(f"{kind} values in {path}" for kind, path in examples.items())
                self.conflicts[name] = (
                    f"Column {name!r} holds {found}. Write the files with one type, or leave some out."
                )
        zones = {
            Declared.of(pa.schema([each])).zones.get(each.name, "UTC")
            for each in fields
            if getattr(each.type, "tz", None)
        }
        common = pa.field(
            name, kind or pa.string(), metadata={ZONES: " and ".join(sorted(zones))} if len(zones) > 1 else None
        )
        order = [level for field in fields for level in order_of(field)]
        return with_order(common, order) if order else common

    def _folder_field(self, key: str) -> pa.Field:
        values = {value for each in self.folders.values() if (value := each.get(key)) is not None}
        is_written_text = pandas_types(self.pandas_metadata).get(key) == "unicode" or self._wanted.was_text(key)
        return pa.field(key, pa.string() if is_written_text else hive.type_of(values))

    def folder_value(self, path: str, name: str) -> str | None:
        value = self.folders[path].get(name)
        if value == "NULL" and is_text(value_type(self.schema.field(name).type)):
            with open_parquet(path) as file:
                return None if hive.writes_null_as_word(file.metadata.created_by) else value
        return None if value == "NULL" else value
