"""Each workload prepares its data and yields its contenders, of which the first is the one that is measured."""

import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

import streamreg as sr
from benchmarks import data
from benchmarks.data import names
from tests import servers


@dataclass
class Contender:
    label: str
    function: str
    arguments: tuple
    options: dict = field(default_factory=dict)
    target: float | None = None  # the least ratio of its time to the first contender's
    compared: bool = True


def entry(label, function, *arguments, target=None, compared=True, **options):
    return Contender(label, function, arguments, options, target, compared)


def formula(width, rest=""):
    return f"y ~ {' + '.join(names(width))}{rest}"


def ours(source, text, label="streamreg", **options):
    return entry(label, "streamreg", source, text, **options)


def strategies(source, text):
    """`auto` should be within 1.2x of the better strategy."""
    return [ours(source, text, f"strategy={each}", strategy=each, target=1 / 1.2) for each in ("stream", "sql")]


def tall():
    path, columns = data.parquet("tall"), names(10)
    yield [
        ours(path, formula(10)),
        *(entry(label, function, path, columns, target=2) for label, function in PEERS.items()),
        entry("statsmodels", "statsmodels", path, columns, target=2),
        entry("reading only", "read_only", path),
        ours(path, formula(10), "with HC1", vcov="HC1", target=-2.5),
        ours(data.parquet("ill"), formula(10), "ill-conditioned", target=-3, compared=False),
    ]


PEERS = {"SQL sums": "sql_sums", "polars-ds": "polars_ds", "scikit-learn": "sklearn"}


def tall_duckdb():
    path = data.duckdb_file("tall")
    sums = [
        entry(f"SQL sums, memory_limit {limit}", "sql_sums", path, names(10), memory_limit=limit, target=1.5)
        for limit in ("64MB", "16GB")
    ]
    yield [ours(path, formula(10)), *sums, *strategies(path, formula(10))]


def wide():
    path = data.parquet("wide")
    peers = [entry(label, function, path, names(100), target=3.5) for label, function in PEERS.items()]
    yield [ours(path, formula(100)), *peers, entry("reading only", "read_only", path)]


def categorical():
    path, text = data.parquet("categorical"), formula(5, " + a + b")
    yield [
        ours(path, text),
        entry("pyfixest, absorbing both", "pyfixest", path, formula(5, " | a + b"), target=20),
        entry("SQL sums by cell", "sql_sums_by_cell", path, names(5), target=1),
        *strategies(path, text),
    ]


def messy():
    path, where = data.parquet("messy"), "x2 > -1.3"
    complete = " AND ".join(f"{name} IS NOT NULL" for name in [*names(10), "y"])
    rows = f"(SELECT * REPLACE (ln(x1) AS x1) FROM '{path}' WHERE {where} AND {complete})"
    yield [
        ours(path, formula(10).replace("x1 ", "log(x1) "), where=where),
        entry("SQL sums", "sql_sums", path, names(10), rows, target=1.5),
    ]


def _ten_times(table, width):
    path = data.parquet(table)
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as folder:
        for copy in range(10):
            shutil.copy(path, f"{folder}/{copy}.parquet")
        yield [ours(folder, formula(width)), ours(path, formula(width), "a tenth of the rows")]


def ten_times_tall():
    yield from _ten_times("tall", 10)


def ten_times_wide():
    yield from _ten_times("wide", 100)


def billion():
    views = [
        data.duckdb_file(f"view_{rows}", f"CREATE VIEW t AS {data.select(rows, 10, column=data.uniform)}")
        for rows in (10**9, 10**8)
    ]
    yield [ours(views[0], formula(10)), ours(views[1], formula(10), "a tenth of the rows", compared=False)]


def _start_up(arguments, target):
    return [
        entry("streamreg", "process", "-m", "streamreg", *arguments),
        entry(
            "importing the libraries", "process", "-c", "import numpy, pyarrow, duckdb, scipy.special", target=target
        ),
    ]


def command_parquet():
    yield _start_up(["fit", formula(10), data.parquet("small")], 1 / 1.5)


def command_csv():
    yield _start_up(["fit", formula(10), data.csv("small")], 1 / 1.5)


def command_duckdb():
    yield _start_up(["fit", formula(10), data.duckdb_file("small")], 1 / 1.5)


def command_help():
    yield _start_up(["--help"], 3)


def _on_server(start, table, *targets):
    with start() as server:
        data.load(server.url, table)
        peers = zip(("pandas chunks", "SQL sums"), ("pandas_chunks", "sql_sums"), targets, strict=True)
        yield [
            ours(server.url, formula(10)),
            *(entry(label, function, server.url, names(10), target=target) for label, function, target in peers),
            *strategies(server.url, formula(10)),
        ]


def postgresql():
    yield from _on_server(servers.postgresql, "two_million", 10, 1)


def mariadb():
    yield from _on_server(servers.mariadb, "million", 4, None)


def sqlite():
    path = data.sqlite_file("million")
    yield [
        ours(path, formula(10)),
        entry("pandas chunks", "pandas_chunks", path, names(10), target=1.8),
        *strategies(path, formula(10)),
    ]


def driver_memory():
    """Streaming one million rows and ten, which the database generates."""

    def pair(label, function, source, numbers):
        columns = "i % 1013 AS x1, i % 997 AS x2, i % 991 AS y"
        queries = {count: f"SELECT {columns} FROM {numbers.format(count * 10**6)}" for count in (1, 10)}
        return [
            entry(
                f"{label}, {count}M rows", function, source, formula(2), query=query, strategy="stream", compared=False
            )
            for count, query in queries.items()
        ]

    with servers.postgresql() as server:
        series = "generate_series(1, {}) AS i"
        yield pair("ADBC", "streamreg", server.url, series)
        for driver in ("psycopg", "psycopg2"):
            yield pair(driver, "streamreg_engine", server.url.replace("psycopg", driver), series)
    with servers.mariadb() as server:
        yield pair("PyMySQL", "streamreg", server.url, "(SELECT seq AS i FROM seq_1_to_{}) AS s")
    yield pair(
        "sqlite3",
        "streamreg",
        data.sqlite_file("small"),
        "(SELECT a.rowid * 1000 + b.rowid + c.rowid AS i FROM t a, t b, t c WHERE c.rowid <= {} / 1000000)",
    )


def _discrete(path, target):
    return [
        ours(path, formula(4)),
        entry("duckreg", "duckreg", path, formula(4), target=target),
        *strategies(path, formula(4)),
    ]


def discrete_duckdb():
    yield _discrete(data.duckdb_file("discrete"), 1)


def discrete_parquet():
    yield _discrete(data.parquet("discrete"), 2)


def scoring():
    path, (model, scored, copy) = (
        data.parquet("tall"),
        (str(data.FOLDER / name) for name in ("tall.sreg", "scored.parquet", "copy.parquet")),
    )
    sr.fit(formula(10), path).save(model)
    yield [
        entry("streamreg", "score", path, model, scored),
        entry("pyarrow copy of the output", "copy_parquet", scored, copy, target=1 / 1.5),
    ]
    for each in (scored, copy):
        Path(each).unlink(missing_ok=True)


def _panel(table, effects, target):
    path, text = data.parquet(table), formula(5, f" | {effects}")
    return [
        ours(path, text, answer="se", cluster="firm"),
        entry("pyfixest", "pyfixest", path, text, "firm", target=target),
    ]


def panel():
    yield _panel("panel", "firm", 10)


def panel_two_effects():
    yield _panel("panel", "firm + year", 6)


def panel_million_levels():
    yield _panel("big_panel", "firm + year", 2)


def groups():
    path = data.parquet("panel")
    yield [
        entry("streamreg", "streamreg_groups", path, formula(5)),
        entry("polars-ols", "polars_ols_groups", path, names(5), target=10),
    ]


def lasso_cv():
    path = data.parquet("wide")
    yield [
        entry("streamreg", "streamreg_lasso_cv", path, formula(100)),
        entry("scikit-learn LassoCV", "sklearn_lasso_cv", path, names(100), target=5),
        ours(path, formula(100), "the plain fit", target=1 / 3, compared=False),
    ]


def logit():
    path = data.parquet("logit")
    yield [
        ours(path, formula(10), family="binomial"),
        entry("statsmodels", "statsmodels", path, names(10), logit=True, target=5),
        entry("pyfixest", "pyfixest", path, formula(10), logit=True, target=5),
        entry("scikit-learn newton-cholesky", "sklearn_logit", path, names(10), target=1),
    ]


def _refreshing(source, width, stored, target, **options):
    return [
        entry("streamreg refresh", "refresh", source, formula(width), stored, **options),
        ours(source, formula(width), "a refit", target=target),
    ]


def refresh_files():
    folder, stored = data.daily_files(), str(data.FOLDER / "files.sreg")
    sr.refresh(stored, formula(10), f"{folder}/0[0-9][0-9][0-9].parquet", rebuild=True)
    for day in range(990, 1000):
        os.utime(f"{folder}/{day:04}.parquet")  # as if they had just arrived
    yield _refreshing(folder, 10, stored, 20)


def _duckdb_days():
    path, stored = str(data.FOLDER / "days.duckdb"), str(data.FOLDER / "days.sreg")
    if not os.path.exists(stored):
        # Built from the file's final path, since a source at another address is checked whole.
        shutil.move(data.duckdb_file("days_990", f"CREATE TABLE t AS {data.days(0, 990)}"), path)
        sr.refresh(partial := stored + ".partial", formula(10), path, partition="day", rebuild=True)
        with duckdb.connect(path) as connection:
            connection.execute(f"INSERT INTO t {data.days(990, 10)}")
        os.rename(partial, stored)
    return path, 10, stored


def refresh_duckdb_lookback():
    yield _refreshing(*_duckdb_days(), 10, partition="day", lookback=3)


def refresh_duckdb_verified():
    yield _refreshing(*_duckdb_days(), 1 / 1.2, partition="day")


def refresh_postgresql_verified():
    import sqlalchemy as sa

    with servers.postgresql() as server:
        data.load(server.url, "days_50")
        with sa.create_engine(server.url, isolation_level="AUTOCOMMIT").connect() as connection:
            connection.exec_driver_sql(
                "CREATE TABLE late AS SELECT * FROM t WHERE day >= 990; DELETE FROM t WHERE day >= 990"
            )
            sr.refresh(
                stored := str(data.FOLDER / "server.sreg"),
                formula(50),
                server.url,
                table="t",
                partition="day",
                rebuild=True,
            )
            for statement in ("INSERT INTO t SELECT * FROM late", "DROP TABLE late", "VACUUM ANALYZE t"):
                connection.exec_driver_sql(statement)
        yield _refreshing(server.url, 50, stored, 3, partition="day", table="t")


def shapes():
    """Inputs that nothing was tuned to, each beside the time that pyarrow takes only to read it."""
    sources = {
        "100,000 x 1,000": data.parquet("thousand_columns"),
        "5,000 files of 1,000 x 10": data.small_files(),
        "tall in one row group": data.one_row_group(),
        "tall, zstd": data.parquet("tall", "_zstd", ", COMPRESSION zstd"),
        "10M x 5, 300 levels of 128 characters": data.parquet("long_text"),
        "10M x 10 decimals": data.parquet("decimals"),
        "tall, 90% NULL in one column": data.parquet("mostly_null"),
        "5M x 10 CSV": data.csv("five_million"),
    }
    for label, path in sources.items():
        yield [ours(path, "y ~ .", label), entry("reading only", "read_only", path)]


def interfaces():
    path, model = data.parquet("tall"), str(data.FOLDER / "tall.sreg")
    sr.fit(formula(10), path).save(model)
    yield [
        ours(path, formula(10), "tall from Parquet"),
        entry("by the command", "process", "-m", "streamreg", "fit", formula(10), path),
        *(
            entry(f"from a loaded {name} frame", "streamreg_frame", path, formula(10), name)
            for name in ("pandas", "polars")
        ),
        ours(path, formula(10), "with HC3", vcov="HC3"),
        ours(path, "y ~ x3 + x4 + x5 | x1 ~ I(x1 + x2)", "with an instrument", compared=False),
        entry("its report", "report", path, model, str(data.FOLDER / "report.html")),
    ]


def _on_spark(table, width):
    path = data.parquet(table)
    return [
        entry("streamreg", "streamreg_spark", path, formula(width)),
        entry("MLlib", "mllib", path, names(width), target=2),
    ]


def spark_tall():
    yield _on_spark("tall", 10)


def spark_wide():
    yield _on_spark("wide", 100)


WORKLOADS = {
    each.__name__: each
    for each in (
        tall, tall_duckdb, wide, categorical, messy, ten_times_tall, ten_times_wide, billion, command_parquet,
        command_csv, command_duckdb, command_help, postgresql, mariadb, sqlite, discrete_duckdb, discrete_parquet,
        scoring, panel, panel_two_effects, panel_million_levels, groups, lasso_cv, logit, refresh_files,
        refresh_duckdb_lookback, refresh_duckdb_verified, refresh_postgresql_verified, spark_tall, spark_wide,
        driver_memory,
        shapes, interfaces,
    )
}  # fmt: skip
