"""Generates the benchmark tables, once, with DuckDB. The values are a function of the row number."""

import os
import sqlite3
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(os.environ.get("STREAMREG_BENCH_DATA", Path(__file__).parent / "data"))


def uniform(seed):
    return f"((hash(i * 2003 + {seed}) >> 11) / 9007199254740992.0)"


def normal(seed):
    return f"(2 * ({' + '.join(uniform(3 * seed + each + 100) for each in range(3))}) - 3)"


def level(seed, count):
    return f"(hash(i * 2003 + {seed}) % {count})::INT"


def names(count):
    return [f"x{at}" for at in range(1, count + 1)]


def select(rows, width, extra=(), signal="0", column=normal, first=0, outputs="*"):
    """Regressors x1.., the `extra` columns, and a response that has `signal` added."""
    columns = [*(f"{column(at)} AS {name}" for at, name in enumerate(names(width), 1)), *extra]
    linear = " + ".join(f"{(at % 5 - 1.5) / 2}e0 * {name}" for at, name in enumerate(names(width)[:100]))
    inner = f"SELECT i, {', '.join(columns)} FROM range({first}, {first + rows}) t(i)"
    return f"SELECT {outputs} FROM (SELECT * EXCLUDE (i), 1 + {linear} + {signal} + {normal(0)} AS y FROM ({inner}))"


def _panel(rows, firms, years):
    extra = [f"{level(1, firms)} AS firm", f"{level(2, years)} AS year"]
    return select(rows, 5, extra, "sin(firm) + cos(year)", outputs="* REPLACE (x1 + sin(firm) AS x1)")


def days(first, count, rows=100_000, width=10):
    return select(count * rows, width, [f"(i // {rows})::INT AS day"], first=first * rows)


_NULLED = ", ".join(f"if(hash(y, {at}) % 1000 = 0, NULL, {name}) AS {name}" for at, name in enumerate(names(10)[1:]))
_LEVELS = [f"'a' || {level(1, 50)} AS a", f"'b' || {level(2, 200)} AS b"]
TABLES = {
    "tall": select(20_000_000, 10),
    "ill": select(20_000_000, 10, outputs="* REPLACE (1.7e9 + 1000 * x1 AS x1, x3 + 1e-6 * x2 AS x2)"),
    "messy": select(20_000_000, 10, outputs=f"* REPLACE (exp(x1) AS x1, {_NULLED})"),
    "wide": select(2_000_000, 100),
    "categorical": select(10_000_000, 5, _LEVELS, "len(a) + len(b)"),
    "discrete": select(50_000_000, 4, column=lambda at: level(at, [2, 5, 10, 12][at - 1])),
    "panel": _panel(10_000_000, 100_000, 200),
    "big_panel": _panel(20_000_000, 1_000_000, 100_000),
    "logit": select(10_000_000, 10, outputs="* REPLACE ((y > 2 * sin(1e6 * x1))::INT AS y)"),
    "thousand_columns": select(100_000, 1000, column=lambda at: uniform(500 + at)),
    "long_text": select(10_000_000, 5, [f"repeat(md5({level(1, 300)}::TEXT), 4) AS a"]),
    "decimals": select(10_000_000, 10, outputs="COLUMNS(*)::DECIMAL(12, 3)"),
    "mostly_null": select(20_000_000, 10, outputs="* REPLACE (if(x1 > 1.3, x2, NULL) AS x2)"),
    "five_million": select(5_000_000, 10),
    "small": select(1000, 10),
    "million": select(1_000_000, 10),
    "two_million": select(2_000_000, 10),
    "days_50": days(0, 1000, 1000, 50),
}


def _built(name, build):
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        (partial := FOLDER / f"partial.{name}").unlink(missing_ok=True)
        build(partial)
        partial.rename(path)
    return str(path)


def parquet(table, variant="", options=""):
    return _built(
        f"{table}{variant}.parquet",
        lambda path: duckdb.sql(f"COPY ({TABLES[table]}) TO '{path}' (FORMAT parquet{options})"),
    )


def small_files():
    def build(folder):
        folder.mkdir()
        for part, batch in enumerate(duckdb.sql(TABLES["five_million"]).to_arrow_table().to_batches(1000)):
            pq.write_table(pa.table(batch), folder / f"{part:04}.parquet")

    return _built("small_files", build)


def one_row_group():
    return _built(
        "one_row_group.parquet", lambda path: pq.write_table(pq.read_table(parquet("tall")), path, row_group_size=10**8)
    )


def csv(table):
    return _built(f"{table}.csv", lambda path: duckdb.sql(f"COPY ({TABLES[table]}) TO '{path}'"))


def duckdb_file(table, definition=None):
    def build(path):
        with duckdb.connect(path) as connection:
            connection.execute(definition or f"CREATE TABLE t AS {TABLES[table]}")

    return _built(f"{table}.duckdb", build)


def sqlite_file(table):
    def build(path):
        with sqlite3.connect(path) as connection:
            duckdb.sql(TABLES[table]).df().to_sql("t", connection, index=False)

    return _built(f"{table}.sqlite", build)


def daily_files():
    def build(folder):
        folder.mkdir()
        for day in range(1000):
            duckdb.sql(f"COPY ({days(day, 1)}) TO '{folder}/{day:04}.parquet'")

    return _built("daily", build)


def load(url, table):
    """Into the table `t` of a PostgreSQL or MariaDB server."""
    import sqlalchemy as sa

    columns = ", ".join(
        f"{name} {'INTEGER' if name == 'day' else 'DOUBLE PRECISION'}" for name in duckdb.sql(TABLES[table]).columns
    )
    with sa.create_engine(
        url, connect_args={} if "postgresql" in url else {"local_infile": True}
    ).begin() as connection:
        connection.exec_driver_sql(f"CREATE TABLE t ({columns})")
        if "postgresql" not in url:
            connection.exec_driver_sql(
                f"LOAD DATA LOCAL INFILE '{csv(table)}' INTO TABLE t FIELDS TERMINATED BY ',' IGNORE 1 LINES"
            )
            return
        with (
            connection.connection.cursor().copy("COPY t FROM STDIN (FORMAT csv, HEADER)") as copy,
            open(csv(table), "rb") as file,
        ):
            while block := file.read(1 << 20):
                copy.write(block)
    with sa.create_engine(url, isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql("CREATE INDEX ON t (day)" if "day" in columns else "SELECT 1")
        connection.exec_driver_sql("VACUUM ANALYZE t")
