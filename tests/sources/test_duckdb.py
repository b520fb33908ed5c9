"""DuckDB files and connections."""

import os
import subprocess
import sys

import duckdb
import pytest

import streamreg as sr
from tests.support import BASE, arrow, assert_fits_agree, sample

FRAME = sample()
FORMULA = "y ~ x + a"


def test_a_duckdb_connection_is_left_as_it_was(strategy):
    connection = duckdb.connect()
    connection.register("rows", FRAME)
    connection.execute("CREATE SCHEMA s; CREATE TABLE s.t AS FROM rows; CREATE TEMP TABLE recent AS FROM rows")
    state = "SELECT name, value FROM duckdb_settings() UNION ALL SELECT table_name, '' FROM information_schema.tables"
    before = connection.execute(state).fetchall()
    for table in ("S.T", "recent", "rows"):
        assert sr.fit(FORMULA, connection, table=table, strategy=strategy, vcov="HC1").n == 600
    connection.execute("BEGIN; DELETE FROM s.t WHERE f = 1")
    assert sr.fit(FORMULA, connection, table="s.t", strategy=strategy).n == (FRAME.f != 1).sum()
    connection.execute("ROLLBACK")
    assert sr.fit(FORMULA, connection, table="s.t").n == 600
    assert sorted(connection.execute(state).fetchall()) == sorted(before)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t.duckdb", "t.db"])
def test_a_duckdb_file_that_is_open_keeps_its_lock(open_store, tmp_path, name):
    os.rename(open_store("duckdb").put(FRAME).location, path := str(tmp_path / name))
    with duckdb.connect(path):
        assert sr.fit(FORMULA, path).n == 600
        script = f"import streamreg as sr; sr.fit('y ~ x', {path!r})"
        assert (
            "Another program has it open"
            in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
        )


@pytest.mark.slow
def test_a_duckdb_query_gets_the_memory_that_it_needs(open_store):
    query = (
        "SELECT len(list(i)) + g AS y, g % 7 AS x FROM (SELECT i, i % 1000 AS g FROM range(20000000) t(i)) GROUP BY g"
    )
    assert sr.fit("y ~ x", open_store("duckdb").put(BASE).location, query=query).n == 1000


@pytest.mark.slow
def test_a_large_duckdb_table_is_split_among_cursors(open_store):
    database = open_store("duckdb")
    database.sql(
        "CREATE TABLE t AS SELECT i % 1013 AS x, i % 997 AS y FROM range(1500000) t(i)",
        "DELETE FROM t WHERE x % 3 = 0",
        "INSERT INTO t FROM t LIMIT 9",
    )
    assert_fits_agree(database.fit("y ~ x"), database.fit("y ~ x", strategy="sql"))


def test_an_infinite_date_is_an_error(strategy):
    with pytest.raises(sr.DataError, match="infinite"):
        sr.fit(
            "y ~ d",
            duckdb.connect(),
            query="FROM (VALUES (1, DATE '2024-01-01'), (2, DATE 'infinity'), (3, DATE '2024-01-03')) t(y, d)",
            strategy=strategy,
        )


def test_predicting_leaves_a_connection_free():
    connection = duckdb.connect()
    connection.from_arrow(arrow(FRAME)).create("t")
    reader = sr.predict(sr.fit(FORMULA, FRAME), connection, batch_rows=10)
    connection.execute("DELETE FROM t")
    assert reader.read_all().num_rows == 600
