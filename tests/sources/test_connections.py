"""Transactions, snapshots, lost connections and passwords."""

import os
import signal
import traceback

import pytest
import sqlalchemy as sa

import streamreg as sr
from streamreg.execution import in_database
from tests import servers
from tests.support import BASE, SERVERS, assert_fits_agree, sample

FRAME = sample()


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
def test_a_killed_server_is_an_error(own_mariadb_server):
    def kill(_):
        os.kill(own_mariadb_server.process.pid, signal.SIGKILL)

    with pytest.raises(sr.SourceError, match="Cannot read"):
        sr.fit("y ~ x", own_mariadb_server.url, query=ENDLESS["mariadb"], strategy="stream", progress=kill)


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
