"""The traps of real servers and drivers."""

import os
import signal
import traceback

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from pytest import approx

import streamreg as sr
from streamreg.execution import in_database
from tests import servers
from tests.support import BASE, SERVERS, assert_fits_agree, sample, skip_or_fail

FRAME = sample()


def test_levels_that_a_collation_would_merge(database, strategy):
    kind = {
        "sqlite": "TEXT COLLATE NOCASE",
        "duckdb": "VARCHAR COLLATE NOCASE",
        "postgresql": "TEXT COLLATE loose",
    }.get(database.kind, "VARCHAR(9)")
    if database.kind == "postgresql":
        database.sql("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    rows = ", ".join(f"('{level}', {y + 10 * at})" for at, level in enumerate(["A", "a", "a ", "á"]) for y in (1, 3))
    database.sql(f"CREATE TABLE t (g {kind}, y INTEGER)", f"INSERT INTO t VALUES {rows}")
    fit = database.fit("y ~ g", strategy=strategy, vcov="HC0")
    assert dict(fit.coef) == approx({"Intercept": 2, "g[T.a]": 10, "g[T.a ]": 20, "g[T.á]": 30})
    assert sorted(database.sql(sr.scoring_sql(fit, database.source)).prediction) == approx(
        [2, 2, 12, 12, 22, 22, 32, 32]
    )


@pytest.mark.parametrize(
    ("kind", "column", "values"),
    [
        ("postgresql", "REAL", [1234567.875, 0.5]),
        ("mariadb", "FLOAT", [1234567.875, 0.5]),
        ("duckdb", "FLOAT", [1234567.875, 0.5]),
        ("mariadb", "DOUBLE(10, 2)", [0.25, 0.75]),
        ("mariadb", "DOUBLE", [1e-60, 3e-60]),
        ("mariadb", "BIGINT UNSIGNED", [2**63, 2**62]),
        ("postgresql", "NUMERIC", [0.125, 1e20]),
        ("postgresql", "BIGINT", [2**62, 2**61]),
        ("mariadb", "DECIMAL(12, 3)", [0.125, 7]),
        ("postgresql", "NUMERIC(12, 3)", [0.125, 7]),
        ("sqlite", "DECIMAL", [1, 2.5]),
        ("sqlite", "INTEGER", [2**62, 2**61]),
        ("mariadb", "BIT(3)", [1, 5]),
        ("mariadb", "YEAR", [2001, 2020]),
        ("mysql", "FLOAT", [1234567.875, 0.5]),
        ("mysql", "DOUBLE(10, 2)", [0.25, 0.75]),
        ("mysql", "BIGINT UNSIGNED", [2**63, 2**62]),
        ("mysql", "BIT(3)", [1, 5]),
    ],
)
def test_values_arrive_whole(open_store, strategy, kind, column, values):
    database, x = open_store(kind, strategy), values * 2
    database.sql(
        f"CREATE TABLE t (x {column}, y INTEGER)",
        "INSERT INTO t VALUES " + ", ".join(f"({a}, {b})" for a, b in zip(x, [2, 3, 5, 7], strict=True)),
    )
    expected = {"x": np.array(x, float), "y": [2, 3, 5, 7]}
    for formula in ("y ~ x", "y ~ I(x * x / 3)"):
        assert_fits_agree(database.fit(formula), sr.fit(formula, expected), 1e-12)
    fit = database.fit("y ~ C(x)")
    assert abs(list(fit.coef.values())[1]) == approx(1.5)
    found = sr.predict(fit, database.source).read_all()
    assert (list(map(float, found["x"].to_pylist())), found["prediction"].to_pylist()) == (
        list(map(float, x)),
        approx([3.5, 5] * 2),
    )


def test_postgresql_types_and_settings(open_store, strategy):
    database = open_store("postgresql", strategy)
    database.sql(
        "CREATE TYPE size AS ENUM ('small', 'large')",
        """CREATE TABLE t AS
        SELECT i / 7.0::float8 AS x, sin(i) AS y, (ARRAY['small', 'large'])[1 + i % 2]::size AS size,
               chr(97 + i % 3)::char(4) AS code, md5((i % 5)::text)::uuid AS id, i % 4 = 0 AS flag,
               i * i * interval '1 hour' AS wait, timestamptz '2024-03-10 00:00+00' + i * interval '1 hour' AS at,
               '{}'::jsonb AS extra
        FROM generate_series(1, 48) AS i""",
    )
    url = database.location + "?options=-c%20extra_float_digits%3D-5"
    formula = "y ~ x + size + code + id + flag + wait + hour(at)"
    fit = sr.fit(formula, url, strategy=strategy)
    rows = sr.predict(fit, url).read_all()
    assert rows["at"][0].as_py().hour == 1
    assert {"size[T.large]", "code[T.b]"} < set(fit.coef)
    assert fit.stats.xtx[0, 1] == approx(48 * 49 / 14, rel=1e-15)
    for source in (rows, sa.create_engine(url.replace("psycopg", "psycopg2"))):
        assert_fits_agree(fit, sr.fit(formula, source))
    assert database.sql(sr.scoring_sql(fit, url)).sort_values("x").prediction.tolist() == approx(
        rows["prediction"].to_pylist()
    )


@pytest.mark.parametrize("value", ["12abc", "NA", ""])
@pytest.mark.parametrize("position", [0, 3000])
def test_sqlite_text_in_a_numeric_column(open_store, strategy, value, position):
    database = open_store("sqlite", strategy).put(sample(3001))
    database.sql(f"UPDATE t SET x = '{value}' WHERE rowid = {position + 1}")
    with pytest.raises(sr.DataError, match=f"'{value}'"):
        database.fit("y ~ x")


def test_sqlite_types_that_change_late(open_store):
    database = open_store("sqlite")
    database.sql(
        "CREATE TABLE t (x, y, g)",
        "INSERT INTO t VALUES " + ", ".join(f"(NULL, {at}, {at % 2})" for at in range(1500)),
        "INSERT INTO t VALUES (1, 2, 0.5), (2, 3, 0.5), (3.5, 5, 1)",
    )
    assert database.fit("y ~ x").stats.xtx[0, 1] == 6.5
    assert "C(g)[T.0.5]" in database.fit("y ~ C(g)").coef


def test_more_sums_than_a_select_list_holds(database):
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(300, 66)), columns=["y", *(f"x{at}" for at in range(65))]
    )
    frame["g"], frame.loc[5, "x9"] = frame.index % 2, None
    database.put(frame)
    assert_fits_agree(database.fit("y ~ . - g + C(g)", strategy="sql"), sr.fit("y ~ . - g + C(g)", frame))


def test_few_values_are_grouped(database):
    frame = sample(3000)
    frame.loc[2999, "x"] = None
    database.put(frame)
    products, _ = sr.fitting_sql("y ~ f + year + hit + x", database.source)
    assert products.endswith("GROUP BY k0, k1") or products.endswith("GROUP BY k0, k1, k2")
    assert_fits_agree(database.fit("y ~ f + year + hit + x", strategy="sql"), sr.fit("y ~ f + year + hit + x", frame))


def test_incomplete_rows_after_a_clean_start(database):
    frame = sample(5000)
    frame.loc[4990, "x"] = frame.loc[4995, "a"] = None
    assert_fits_agree(
        database.put(frame).fit("y ~ x + a", strategy="sql", vcov="HC1"), sr.fit("y ~ x + a", frame, vcov="HC1")
    )


@pytest.mark.parametrize("kind", SERVERS)
def test_auto_sums_on_a_server_and_streams_when_it_must(open_store, kind):
    frame = FRAME.assign(copy=FRAME.x + 1e-9 * FRAME.z, tiny=FRAME.x.mask(FRAME.index == 5, 1e-200))
    database = open_store(kind, "auto").put(frame)
    assert database.fit("y ~ x + z").strategy == "sql"
    assert database.fit("y ~ x + copy").strategy == "stream"
    assert_fits_agree(database.fit("y ~ tiny"), sr.fit("y ~ tiny", frame))


def test_reading_cannot_write(database):
    database.put(BASE)
    effect = {"postgresql": "nextval('s')", "duckdb": "nextval('s')", "mariadb": "NEXTVAL(s)"}.get(database.kind)
    if effect:
        database.sql("CREATE SEQUENCE s")
    with pytest.raises(sr.SourceError):
        database.fit("y ~ x", where=f"{effect} > 0" if effect else "1) ; DELETE FROM t; --")
    assert len(database.sql("SELECT * FROM t")) == 4


@pytest.mark.parametrize("isolation", [None, "AUTOCOMMIT"])
@pytest.mark.parametrize("kind", ["postgresql", "mariadb", "sqlite"])
def test_a_connection_is_left_as_it_was(open_store, kind, isolation, strategy):
    database = open_store(kind).put(BASE)
    settings = {
        "postgresql": "SHOW ALL",
        "mariadb": "SELECT @@time_zone, @@net_write_timeout, @@autocommit",
        "sqlite": "PRAGMA query_only",
    }[kind]
    with sa.create_engine(
        database.engine.url, isolation_level=isolation, poolclass=sa.NullPool
    ).connect() as connection:
        assert sr.fit("y ~ x", connection, strategy=strategy).n == 4
        assert not connection.in_transaction()
        before = connection.exec_driver_sql(settings).all()
        connection.exec_driver_sql("INSERT INTO t VALUES (5, 9)")
        with pytest.raises(sr.SourceError):
            sr.fit("y ~ x", connection, where="nothing = 1")
        assert sr.fit("y ~ x", connection, strategy=strategy, vcov="HC1").n == 5
        assert connection.exec_driver_sql(settings).all() == before
        connection.exec_driver_sql("INSERT INTO t VALUES (6, 9)")
        connection.rollback()
    assert len(database.sql("SELECT * FROM t")) == (6 if isolation else 4)


def _after_each_query(monkeypatch, action):
    original = in_database.SqlExecutor.moments
    monkeypatch.setattr(in_database.SqlExecutor, "moments", lambda *given: (original(*given), action())[0])


@pytest.mark.parametrize("kind", [*SERVERS, "sqlite"])
def test_passes_see_one_snapshot(open_store, kind, strategy, monkeypatch):
    database = open_store(kind, strategy).put(FRAME)
    if kind == "sqlite":
        database.sql("PRAGMA journal_mode = WAL")

    def change(_=None):
        database.sql("UPDATE t SET y = y * 2 + 1")

    _after_each_query(monkeypatch, change)
    assert_fits_agree(database.fit("y ~ x", vcov="HC1", progress=change), sr.fit("y ~ x", FRAME, vcov="HC1"))


def test_a_change_without_a_snapshot_is_an_error(open_store, monkeypatch):
    database = open_store("mariadb", "sql").put(FRAME)
    database.sql("ALTER TABLE t ENGINE = MyISAM")
    assert database.fit("y ~ x", vcov="HC1").n == 600
    _after_each_query(monkeypatch, lambda: database.sql("UPDATE t SET y = y + 1 LIMIT 1"))
    with pytest.raises(sr.SourceError, match="changed"):
        database.fit("y ~ x", vcov="HC1")


ENDLESS = {
    "postgresql": "SELECT a % 7 AS x, b % 5 AS y FROM generate_series(1, 100000) AS a, generate_series(1, 100000) AS b",
    "mariadb": "SELECT seq % 7 AS x, seq % 5 AS y FROM seq_1_to_10000000000",
}


@pytest.mark.parametrize("route", ["adbc", "psycopg", "psycopg2"])
def test_a_killed_connection_is_an_error(open_store, route):
    """That any rows arrive at all also shows that the driver does not fetch the whole result first."""
    database = open_store("postgresql")
    source = database.location if route == "adbc" else sa.create_engine(database.location.replace("psycopg", route))

    def kill(_):
        database.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND backend_type = "
            "'client backend'"
        )

    with pytest.raises(sr.SourceError, match="Cannot read"):
        sr.fit("y ~ x", source, query=ENDLESS["postgresql"], strategy="stream", progress=kill)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_killed_server_is_an_error():
    try:
        with servers.mariadb() as server, pytest.raises(sr.SourceError, match="Cannot read"):
            sr.fit(
                "y ~ x",
                server.url,
                query=ENDLESS["mariadb"],
                strategy="stream",
                progress=lambda _: os.kill(server.process.pid, signal.SIGKILL),
            )
    except servers.NotInstalledError as error:
        skip_or_fail(str(error))


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_password_appears_nowhere(open_store, kind, command, monkeypatch, tmp_path):
    url = open_store(kind).put(BASE).location
    monkeypatch.setenv("WAREHOUSE", url)
    assert command("refresh", "m.sreg", "y ~ x", "env:WAREHOUSE", "--partition", "x")[0] == 0
    assert servers.PASSWORD.encode() not in (tmp_path / "m.sreg").read_bytes()
    wrong = [
        url + "_missing",
        url.replace("analyst", "nobody"),
        url.replace("://", ":/"),
        url.replace("://", "x://"),
        url.replace("analyst:", "analyst:a@"),
        url.replace("@", "/"),
        url + f"?password={servers.PASSWORD}&nonsense=1",
    ]
    for each in wrong:
        with pytest.raises(sr.SourceError) as caught:
            sr.fit("y ~ x", each)
        assert servers.PASSWORD not in "".join(traceback.format_exception(caught.value))
    for arguments in (
        ["fit", "y ~ x", "t.csv", url],
        ["show", url],
        ["fit", url, "y ~ x"],
        ["predict", "m.sreg", url, "--output", url],
    ):
        status, out, err = command(*arguments)
        assert status and servers.PASSWORD not in out + err


def test_a_missing_driver_or_table(database):
    with pytest.raises(sr.SourceError, match=r"driver for mssql\+pymssql is missing"):
        sr.fit("y ~ x", "mssql+pymssql://127.0.0.1/shop")
    database.put(BASE, "sales").put(BASE, "stock")
    with pytest.raises(sr.SourceError, match=r"no table 'sale'. Did you mean 'sales'"):
        database.fit("y ~ x", table="sale")
    with pytest.raises(sr.SourceError, match="sales, stock"):
        database.fit("y ~ x", table=None)


def test_any_other_dialect_streams(open_store):
    engine = sa.create_engine(open_store("postgresql").put(FRAME).location)
    engine.dialect.name = "something_else"
    fit = sr.fit("y ~ x + a", engine, where="a <> '50%:x'", cluster="firm")
    assert fit.strategy == "stream"
    assert_fits_agree(fit, sr.fit("y ~ x + a", FRAME, cluster="firm"))
    with pytest.raises(sr.UsageError, match="not for 'something_else'"):
        sr.fit("y ~ x", engine, strategy="sql")
