"""Lists the file formats. A format's libraries load only when a file of it is opened."""

from typing import NamedTuple


class FileFormat(NamedTuple):
    """`opener` takes (Files, RequiredColumns) and returns a Source. A database's takes a path, and gives a Database."""

    name: str
    opener: str
    first_bytes: bytes  # a regular expression
    suffixes: tuple[str, ...] = ()  # those that no other format has
    sink: str | None = None  # only for a database: takes a path, and returns a Sink
    new_suffixes: tuple[str, ...] = ()  # further ones, which choose it for a database that does not exist yet

    @property
    def is_database(self) -> bool:
        return self.sink is not None


_CSV_SUFFIXES = tuple(text + packing for text in (".csv", ".tsv") for packing in ("", ".gz", ".bz2", ".zst"))
PARQUET = FileFormat("parquet", "streamreg.sources.parquet:ParquetFiles", b"PAR1", (".parquet", ".parq", ".pq"))
CSV = FileFormat("csv", "streamreg.sources.csv.csv_files:CsvFiles", b"", _CSV_SUFFIXES)
FORMATS = [
    PARQUET,
    FileFormat(
        "duckdb",
        "streamreg.sources.duckdb_database:DuckDatabase.of_file",
        b"(?s).{8}DUCK",
        (".duckdb", ".ddb"),
        sink="streamreg.sinks.duckdb_sink:DuckSink.of_file",
    ),
    FileFormat(
        "sqlite",
        "streamreg.vendors.sqlite:read_file",
        b"SQLite format 3",
        sink="streamreg.vendors.sqlite:write_file",
        new_suffixes=(".sqlite", ".sqlite3", ".db"),
    ),
    FileFormat("arrow", "streamreg.sources.frames:arrow_files", b"ARROW1"),
    CSV,  # last, since any bytes may start it
]
