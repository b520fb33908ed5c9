"""Servers as they are really set up: encodings, time zones, limits, grants and odd values."""

import datetime as dt
import os
import shutil
import sqlite3
import subprocess
import sys

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa
from pytest import approx

import streamreg as sr
from tests.support import BASE, MYSQL, SERVERS, assert_fits_agree, sample

FRAME = sample(100)
ROUTES = ["adbc", "psycopg", "psycopg2", "sql"]


def fit_through(route, url, formula, **options):
    source = url if route in ("adbc", "sql") else sa.create_engine(url.replace("psycopg", route), poolclass=sa.NullPool)
    fit = sr.fit_by if "by" in options else sr.fit
    return fit(formula, source, strategy="sql" if route == "sql" else "stream", **options)


@pytest.fixture
def new_database(open_store):
    """Makes a PostgreSQL database that holds FRAME, and gives its URL."""
    server = open_store("postgresql")
    admin, made = server.engine.execution_options(isolation_level="AUTOCOMMIT"), []

    def make(name, settings=""):
        with admin.connect() as connection:
            connection.exec_driver_sql(f'CREATE DATABASE "{name}" TEMPLATE template0 {settings}')
        made.append(name)
        url = server.engine.url.set(database=name)
        rows = FRAME.assign(g=["Zürich", "Bern"] * 50)
        rows.to_sql("t", sa.create_engine(url, poolclass=sa.NullPool, client_encoding="utf8"), index=False)
        return url

    yield make
    with admin.connect() as connection:
        for name in made:
            connection.exec_driver_sql(f'DROP DATABASE "{name}" WITH (FORCE)')


@pytest.fixture
def reader(open_store):
    """Makes a user with the given grants on the table t, and gives their URL."""
    made = []

    def make(database, privilege, settings=""):
        if database.kind == "postgresql":
            user = "reader"
            database.sql(f"CREATE USER reader PASSWORD 'pw' {settings}", "GRANT USAGE ON SCHEMA public TO reader")
        else:
            database.sql(f"CREATE USER {(user := 'reader@`127.0.0.1`')} IDENTIFIED BY 'pw'")
        made.append((database, user))
        database.sql(f"GRANT {privilege} ON t TO {user}")
        return database.engine.url.set(username="reader", password="pw")

    yield make
    for database, user in made:
        database.sql(*["DROP OWNED BY reader"] * (database.kind == "postgresql"), f"DROP USER {user}")


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_in_another_encoding(new_database, encoding, strategy):
    url = new_database("legacy", f"ENCODING '{encoding}'")
    assert sr.fit("y ~ x", url, where="g <> 'Zürich'", strategy=strategy).n == 50
    assert "g[T.Zürich]" in sr.fit("y ~ g", url, strategy=strategy).coef


def test_a_url_that_only_one_driver_understands(new_database):
    url = new_database("a+b")
    hosts = {"host": [f"{url.host}:{url.port}"] * 2}
    for each in (url, sa.URL.create(url.drivername, url.username, url.password, None, None, url.database, hosts)):
        assert_fits_agree(sr.fit("y ~ x", each, strategy="stream"), sr.fit("y ~ x", FRAME))


def test_a_user_with_one_connection(open_store, reader):
    url = reader(open_store("postgresql").put(FRAME), "SELECT", "CONNECTION LIMIT 1")
    assert_fits_agree(sr.fit("y ~ x", url, strategy="stream"), sr.fit("y ~ x", FRAME))


@pytest.mark.parametrize("kind", SERVERS)
def test_a_grant_on_some_columns(open_store, reader, kind, strategy):
    url = reader(open_store(kind).put(FRAME), "SELECT (x, y, hit)")
    found = sr.fit("y ~ x", url, table="t", where="hit = 1", strategy=strategy)
    assert_fits_agree(found, sr.fit("y ~ x", FRAME[FRAME.hit == 1]))


def test_postgresql_foreign_tables_and_long_names(open_store, strategy):
    long = "a_name_" + "that_goes_on_" * 6
    (database := open_store("postgresql")).sql(
        "CREATE EXTENSION file_fdw",
        "CREATE SERVER programs FOREIGN DATA WRAPPER file_fdw",
        "CREATE FOREIGN TABLE outside (y FLOAT) SERVER programs OPTIONS (program 'seq 5')",
        f"CREATE TABLE {long} AS SELECT y, y * y AS {long} FROM outside",
    )
    for table in ("outside", "postgres.public.outside", long):
        assert sr.fit("y ~ 1", database.location, table=table, strategy=strategy).coef["Intercept"] == approx(3)
    fit = sr.fit(f"y ~ {long}", database.location, table=long, strategy=strategy)
    for mode in ("error", "append", "replace", "append"):
        sr.write_predictions(
            fit, {long: [1.0]}, database.location, output_table=f"postgres.public.x{long}", if_exists=mode
        )
    assert len(database.sql(f"SELECT * FROM x{long}")) == 2
    with pytest.raises(sr.OutputError, match="shorter name"):
        sr.write_results(fit, database.location, f"y{long}")


@pytest.mark.parametrize("vendor", ["PostgreSQL 8.0.2, Redshift 1.0", "CockroachDB CCL v25.1"])
def test_a_server_that_only_speaks_postgresqls_protocol(open_store, vendor):
    database, sent = open_store("postgresql").put(FRAME), []
    database.sql(f"CREATE FUNCTION public.version() RETURNS text LANGUAGE sql AS $$SELECT '{vendor}'$$")
    sa.event.listen(sa.Engine, "before_cursor_execute", record := lambda *given: sent.append(given[2]))
    try:
        fit = sr.fit("y ~ x", database.location + "?options=-c%20search_path%3Dpublic,pg_catalog", vcov="HC1")
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", record)
    assert_fits_agree(fit, sr.fit("y ~ x", FRAME, vcov="HC1"))
    assert not [sql for sql in sent if "jit" in sql or "snapshot" in sql]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("value", ["infinity", "-infinity"])
@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMPTZ"])
def test_postgresqls_infinite_dates_are_refused(open_store, route, kind, value):
    (database := open_store("postgresql")).sql(
        f"CREATE TABLE t AS SELECT sin(i) AS y, CAST(DATE '2024-01-01' + i % 3 AS {kind}) AS d "
        "FROM generate_series(1, 5000) AS i",
        f"INSERT INTO t VALUES (1, '{value}')",
    )
    for formula, options in (("y ~ d", {}), ("y ~ C(d)", {}), ("y ~ 0 + year(d)", {}), ("y ~ 1", {"by": "d"})):
        with pytest.raises(sr.StreamregError, match="`where`"):
            fit_through(route, database.location, formula, **options)


@pytest.mark.parametrize(("formula", "by"), [("y ~ C(d)", None), ("y ~ 0 + year(d)", None), ("y ~ 1", "d")])
def test_duckdbs_infinite_dates_are_refused_as_keys(open_store, strategy, formula, by):
    (database := open_store("duckdb", strategy)).sql(
        "CREATE TABLE t AS FROM (VALUES (1, DATE '2024-01-01'), (2, DATE 'infinity'), (3, DATE '2024-01-01')) t(y, d)"
    )
    with pytest.raises(sr.DataError, match="infinite"):
        database.fit(formula, by)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["NUMERIC", "NUMERIC(5, 1)"])
def test_a_numeric_nan_is_missing(open_store, route, kind):
    (database := open_store("postgresql")).sql(
        f"CREATE TABLE t (k {kind}, y FLOAT)", "INSERT INTO t VALUES (1, 1), (1, 3), (2, 5), (2, 7), ('NaN', 9)"
    )
    fit = fit_through(route, database.location, "y ~ C(k)")
    assert (dict(fit.coef), fit.n_dropped) == (approx({"Intercept": 2, "C(k)[T.2]": 4}), 1)


@pytest.mark.parametrize("kind", MYSQL)
def test_mysqls_times_bits_and_bytes(open_store, kind, strategy):
    waits = ["01:00:00.5", "26:00:00", "-03:00:00", "10:30:00"] * 2
    values = ", ".join(f"('{wait}', {at % 3}, X'ff0{at % 2}fe', {at * at})" for at, wait in enumerate(waits))
    database = open_store(kind, strategy)
    database.sql("CREATE TABLE t (wait TIME(1), flags BIT(3), id BINARY(3), y INT)", f"INSERT INTO t VALUES {values}")
    rows = {
        "wait": pd.to_timedelta(waits),
        "flags": [at % 3 for at in range(8)],
        "id": [bytes([255, at % 2, 254]) for at in range(8)],
        "y": [at * at for at in range(8)],
    }
    for formula in ("y ~ wait + flags", "y ~ C(flags) + id", "y ~ C(wait)"):
        assert_fits_agree(fit := database.fit(formula, vcov="HC1"), sr.fit(formula, rows, vcov="HC1"))
        expected = sr.predict(fit, rows).read_all()["prediction"].to_pylist()
        assert database.sql(sr.scoring_sql(fit, database.location)).sort_values("y").prediction.tolist() == approx(
            expected
        )


@pytest.mark.parametrize("formula", ["y ~ d", "y ~ year(d)"])
@pytest.mark.parametrize("strategy", ["stream", "sql", "auto"])
@pytest.mark.parametrize(
    ("kind", "column"),
    [*((kind, column) for kind in MYSQL for column in ("DATE NOT NULL", "TIMESTAMP")), ("sqlite", "DATE")],
)
def test_a_late_zero_date_is_refused(open_store, kind, column, strategy, formula):
    database = open_store(kind, strategy)
    rows = ", ".join(f"({at % 7}, '{2000 + at % 5}-01-02')" for at in range(5000))
    lenient = ["SET sql_mode = ''"] * (kind in MYSQL)
    database.sql(*lenient, f"CREATE TABLE t (y INT, d {column})", f"INSERT INTO t VALUES {rows}, (1, '0000-00-00')")
    with pytest.raises(sr.DataError, match="0000-00-00"):
        database.fit(formula)


@pytest.mark.parametrize("kind", ["duckdb", *SERVERS])
def test_users_sql_means_what_it_means_in_their_session(open_store, kind, strategy):
    database = open_store(kind)
    moments = [dt.datetime(2024, 1, 1) + dt.timedelta(hours=at) for at in range(48)]  # on the session's clock
    if kind == "duckdb":
        run = (connection := duckdb.connect(database.location)).execute
    else:
        run = (connection := database.engine.execution_options(isolation_level="AUTOCOMMIT").connect()).exec_driver_sql
    run("SET time_zone = '-08:00'" if kind in MYSQL else "SET TimeZone = 'Etc/GMT+8'")
    run(f"CREATE TABLE t (id INT, y INT, ts {'TIMESTAMP' if kind in MYSQL else 'TIMESTAMPTZ'})")
    run("INSERT INTO t VALUES " + ", ".join(f"({at}, {at * at}, '{moment}')" for at, moment in enumerate(moments)))
    fit = sr.fit("y ~ hour(ts)", connection, table="t", where="ts >= '2024-01-02'", strategy=strategy)
    in_utc = {"ts": [moment + dt.timedelta(hours=8) for moment in moments], "y": [at * at for at in range(48)]}
    assert_fits_agree(fit, sr.fit("y ~ hour(ts)", pd.DataFrame(in_utc)[24:]))
    expected = approx(sr.predict(fit, in_utc).read_all()["prediction"].to_pylist())
    assert sr.predict(fit, connection, table="t").read_all()["prediction"].to_pylist() == expected
    sr.create_view(fit, connection, "scored", table="t")
    assert [value for (value,) in run("SELECT prediction FROM scored ORDER BY id").fetchall()] == expected
    connection.close()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t.duckdb", "t.parquet"])
def test_a_condition_on_a_file_uses_the_zone_of_duckdbs_client(tmp_path, name):
    with duckdb.connect(tmp_path / "t.duckdb") as connection:
        connection.execute(
            "CREATE TABLE t AS SELECT i AS y, to_timestamp(1704096000 + 3600 * i) AS ts FROM range(48) r(i)"
        )
        connection.execute(f"COPY t TO '{tmp_path}/t.parquet'")
    script = f"import streamreg as sr; print(sr.fit('y ~ 1', {name!r}, where=\"ts >= '2024-01-02'\").n)"
    environment = {**os.environ, "TZ": "America/Los_Angeles"}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment) == b"24\n"


@pytest.mark.parametrize(
    ("kind", "setting"), [("mysql", "sql_require_primary_key"), ("mariadb", "innodb_force_primary_key")]
)
def test_a_server_that_demands_a_primary_key(open_store, kind, setting):
    (database := open_store(kind)).sql(f"SET GLOBAL {setting} = ON")
    try:
        for mode in ("error", "replace", "append"):
            sr.write_predictions(sr.fit("y ~ x", BASE), BASE, database.location, output_table="p", if_exists=mode)
    finally:
        database.sql(f"SET GLOBAL {setting} = OFF")
    assert database.sql("SELECT * FROM p").shape == (8, 4)


def test_sqlite_after_a_writer_was_killed(open_store, tmp_path):
    database = open_store("sqlite").put(sample(3000))
    writer = sqlite3.connect(database.location)
    writer.execute("PRAGMA cache_size = 1")
    writer.execute("UPDATE t SET y = 0")
    for suffix in ("", "-journal"):
        shutil.copy(database.location + suffix, tmp_path / f"left.sqlite{suffix}")
    writer.close()
    assert_fits_agree(sr.fit("y ~ x", tmp_path / "left.sqlite"), sr.fit("y ~ x", sample(3000)))


def test_a_warehouse_is_asked_only_for_the_columns_that_are_used(open_store):
    engine, sent = sa.create_engine(open_store("postgresql").put(sample(1200).assign(z=float("nan"))).location), []
    engine.dialect.name = "a_warehouse"
    sa.event.listen(engine, "before_cursor_execute", lambda *given: sent.append(given[2:4]))
    assert sr.fit("y ~ x", engine, table="t").n == 1200
    assert all(0 in given.values() for sql, given in sent if "SELECT *" in sql or '"z"' in sql)


def test_sql_for_vendors_that_are_not_run():
    fit = sr.fit("y ~ log(p) + a + C(at)", FRAME.assign(at=pd.Timestamp("2024-01-01") + pd.to_timedelta(FRAME.f, "h")))
    bigquery, snowflake, mssql = (
        sr.scoring_sql(fit, dialect=each, table="shop.sales") for each in ("bigquery", "snowflake", "mssql")
    )
    assert "DATETIME '2024-01-01 01:00:00'" in bigquery and "TIMESTAMP '" not in bigquery
    assert 'FROM "SHOP"."SALES"' in snowflake and 'src."P"' in snowflake and 'AS "PREDICTION"' in snowflake
    assert "GREATEST" not in mssql and "NVARCHAR(MAX)) + N'.'" in mssql and "N'north.'" in mssql


def test_column_types_for_vendors_that_are_not_run():
    import pyarrow as pa
    from sqlalchemy.dialects import mssql

    from streamreg.vendors.bigquery import BigQuerySink
    from streamreg.vendors.mssql import SqlServerSink

    bigquery = sa.engine.default.DefaultDialect()
    bigquery.name = "bigquery"
    assert BigQuerySink.sql_type(pa.field("id", pa.decimal128(38, 0))).compile(bigquery) == "BIGNUMERIC"
    kinds = (pa.string(), pa.timestamp("us"))
    found = [SqlServerSink.sql_type(pa.field("v", kind)).compile(mssql.dialect()) for kind in kinds]
    assert found == ["NVARCHAR(max)", "DATETIME2"]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "50000 100000\n", "job/step/cpu.max": "max 100000\n"}),
        ("3:cpu,cpuacct:/host/own", {"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}),
    ],
    ids=["version 2", "version 1"],
)
def test_threads_follow_a_containers_quota(tmp_path, monkeypatch, membership, files):
    from streamreg.execution.settings import _cores

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, text in {"../../../proc/self/cgroup": membership, **files}.items():
        (path := (tmp_path / "sys/fs/cgroup" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert (_cores(tmp_path), _cores(tmp_path / "elsewhere")) == (1, 64)


def test_our_duckdb_connections_install_no_extension(open_store):
    is_off = "NOT current_setting('autoinstall_known_extensions')"
    assert sr.fit("y ~ x", open_store("duckdb").put(BASE).location, where=is_off).n == 4
    assert sr.fit("y ~ x", BASE, where=is_off).n == sr.fit("y ~ x", BASE, query=f"FROM data WHERE {is_off}").n == 4
