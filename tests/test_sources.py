"""Opening and reading files, frames and DuckDB."""

import datetime as dt
import decimal
import os
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from pytest import approx

import streamreg as sr
from tests.support import BASE, arrow, assert_fits_agree, sample

FRAME = sample()
FORMULA = "y ~ x + a"


@pytest.mark.parametrize(
    "name", ["missing.duckdb", "missing.parquet", "sqlite:///missing.db", "duckdb:///missing.duckdb", "*.csv", "."]
)
def test_a_mistyped_path_creates_nothing(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sr.SourceError, match="Check the path"):
        sr.fit("y ~ x", name)
    assert not list(tmp_path.iterdir())


def test_hive_folders_and_globs(tmp_path, strategy):
    frame = FRAME.assign(a=FRAME.a.replace({"west": "w/e st", "south": None}))
    pq.write_to_dataset(arrow(frame), tmp_path / "set[1]", partition_cols=["a", "year"])
    (tmp_path / "set[1]" / "_SUCCESS").touch()
    expected = sr.fit("y ~ x + a + year", frame[frame.year > 2001])
    for source in (tmp_path / "set[1]", f"{tmp_path}/*/**/*.parquet"):
        assert_fits_agree(sr.fit("y ~ x + a + year", source, where="year > 2001", strategy=strategy), expected)


@pytest.mark.parametrize("files", [2, 40])
def test_parquet_files_of_different_types(tmp_path, files, strategy):
    parts = [FRAME[at::files][["y", "f", "a"]] for at in range(files)]
    parts[-1] = parts[-1].assign(f=parts[-1].f + 0.7, late=parts[-1].y ** 2)
    for at, part in enumerate(parts):
        (part.rename(columns={"a": "A"}) if at == 1 else part).to_parquet(tmp_path / f"{at:02}.parquet", index=False)
    for formula in ("y ~ f + a", "y ~ C(f)", "y ~ late"):
        assert_fits_agree(sr.fit(formula, tmp_path, strategy=strategy), sr.fit(formula, pd.concat(parts)))
    assert sr.predict(sr.fit("y ~ f", tmp_path), tmp_path).read_all()["f"].to_pylist() == pd.concat(parts).f.tolist()


def test_a_damaged_or_versioned_set_is_refused(tmp_path):
    FRAME.to_parquet(tmp_path / "1.parquet")
    (tmp_path / "2.parquet").write_bytes((tmp_path / "1.parquet").read_bytes()[:-100])
    with pytest.raises(sr.SourceError, match=r"2\.parquet"):
        sr.fit(FORMULA, tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(sr.SourceError, match="deleted rows"):
        sr.fit(FORMULA, tmp_path)


def test_other_kinds_of_frame(tmp_path):
    table, expected = arrow(FRAME), sr.fit(FORMULA, FRAME, vcov="HC1")
    pyarrow.feather.write_feather(table, tmp_path / "t.arrow")
    sources = [
        pl.from_arrow(table).lazy(),
        pl.from_arrow(table).cast({"a": pl.Categorical}),
        pyarrow.dataset.dataset(table),
        FRAME.astype({"a": pd.CategoricalDtype(["west", "unused", "south", "north"]), "x": "Float64"}).assign(
            junk=[{}, 1] * 300
        ),
        FRAME.astype({"a": object}).set_index("a"),
        duckdb.from_arrow(table),
        tmp_path / "t.arrow",
    ]
    for source in sources:
        assert_fits_agree(sr.fit(FORMULA, source, vcov="HC1", batch_rows=100), expected)
        assert sr.predict(expected, source, keep="a").read_all()["a"].to_pylist() == FRAME.a.tolist()


def test_query(store):
    name = "t" if store.rows else "data"
    fit = store.put(FRAME).fit(
        "y ~ x",
        query=f"SELECT y, 2 * x AS x FROM {name} WHERE a <> '100%:x';",
        where="x > 0",
        strategy="auto",
        vcov="HC1",
    )
    assert_fits_agree(fit, sr.fit("y ~ x", FRAME[FRAME.x > 0].assign(x=2 * FRAME.x), vcov="HC1"))
    with pytest.raises(sr.SourceError, match="nothing_here"):
        store.fit("y ~ x", where="nothing_here > 0")


def test_types():
    zoned = pa.array(
        [dt.datetime(1970, 1, day, 23, tzinfo=dt.UTC) for day in (1, 2, 3, 4)], pa.timestamp("ms", "Asia/Tokyo")
    )
    columns = [
        pa.array([decimal.Decimal(x) / 1 for x in (1, 2, 3, 4)], pa.decimal128(30, 20)),
        pa.array([1, 2, 3, 4], pa.uint8()),
        pa.array([1, 2, 3, 4], pa.date32()),
        pa.array([dt.timedelta(x) for x in (1, 2, 3, 4)]),
        zoned,
        pa.array([decimal.Decimal(f"{x}.1") for x in (-4, -3, -2, -1)]),
    ]
    for x in columns:
        assert sr.fit("y ~ x", {"x": x, "y": BASE["y"]}).coef["x"] == approx(1.4)
    assert sr.fit("y ~ weekday(x)", {"x": zoned, "y": BASE["y"]}).stats.xtx[0, 1] == 5 + 6 + 7 + 1  # in Tokyo
    with pytest.raises(sr.DataError, match="lists"):
        sr.fit("y ~ x", {"x": [[1], [2]], "y": [1, 2]})


def test_a_stream_that_fails_gives_no_fit():
    def batches():
        yield from arrow(FRAME).to_batches(50)
        raise OSError("the line went dead")

    with pytest.raises(sr.SourceError, match="the line went dead"):
        sr.fit(FORMULA, pa.RecordBatchReader.from_batches(arrow(FRAME).schema, batches()), batch_rows=50)
    with pytest.raises(sr.SourceError, match="late"):
        sr.fit(
            "y ~ x",
            duckdb.connect(),
            query="SELECT i AS y, if(i = 900000, error('late'), i % 7) AS x FROM range(1000000) t(i)",
        )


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


def test_a_duckdb_query_gets_the_memory_that_it_needs(open_store):
    query = (
        "SELECT len(list(i)) + g AS y, g % 7 AS x FROM (SELECT i, i % 1000 AS g FROM range(20000000) t(i)) GROUP BY g"
    )
    assert sr.fit("y ~ x", open_store("duckdb").put(BASE).location, query=query).n == 1000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["view", "parquet"])
def test_memory_does_not_grow_with_rows(tmp_path, kind):
    peaks = []
    for rows in (2_000_000, 20_000_000):
        select = f"SELECT i % 1013 / 7 AS x, 'g' || i % 5 AS g, i % 997 / 3 AS y FROM range({rows}) t(i)"
        path = tmp_path / f"{rows}.{kind}"
        with duckdb.connect(str(path) if kind == "view" else ":memory:") as connection:
            connection.execute(
                f"CREATE VIEW t AS {select}" if kind == "view" else f"COPY ({select}) TO '{path}' (FORMAT parquet)"
            )
        script = (
            f"import streamreg as sr; sr.fit('y ~ x + g', {str(path)!r}, threads=2); "
            "print(open('/proc/self/status').read())"
        )
        status = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        peaks.append(int(status.split("VmHWM:")[1].split()[0]))
    assert peaks[1] - peaks[0] < 40_000  # kB; the added rows are 400 MB


def test_options_are_checked():
    for options, message in [
        ({"tabel": "t"}, "Did you mean table"),
        ({"by": "a"}, "fit_by"),
        ({"threads": 0}, "threads"),
        ({"vcov": "HC9"}, "one of"),
        ({"table": "t"}, "for databases"),
        ({"separator": ";"}, "CSV files only"),
        ({"strategy": "sql"}, "needs a database"),
        ({"weights": np.ones(600)}, "name of one column"),
        ({"vcov": "HC1", "cluster": "a"}, "not both"),
    ]:
        with pytest.raises(sr.UsageError, match=message):
            sr.fit(FORMULA, FRAME, **options)
    with pytest.raises(sr.UsageError, match="not a source"):
        sr.fit(FORMULA, [1, 2])


def test_where_treats_nan_in_pandas_as_null():
    assert sr.fit("y ~ x", FRAME.assign(z=FRAME.z.mask(FRAME.f == 1).abs()), where="z >= 0").n == (FRAME.f != 1).sum()


@pytest.mark.parametrize("where", ["id >= 70000", "id % 10 > 0", "id < 5 OR id % 1000 = 0"])
def test_where_keeps_in_step_with_the_rows(tmp_path, monkeypatch, where):
    monkeypatch.setattr("streamreg.sources.filtered._TESTED_VALUES", 9000)
    frame = sample(80_000).assign(id=range(80_000))
    frame.to_parquet(path := tmp_path / "t.parquet", row_group_size=700)
    assert_fits_agree(
        sr.fit(FORMULA, path, where=where, batch_rows=2000), sr.fit(FORMULA, duckdb.sql(f"FROM '{path}' WHERE {where}"))
    )


def test_a_set_has_each_file_once_and_no_leftovers(tmp_path):
    for name in ("top.parquet", "2024/a.parquet", "_temporary/b.parquet"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        FRAME.to_parquet(tmp_path / name)
    (tmp_path / "latest").symlink_to("2024")
    for source in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**/*.parquet"):
        fit = sr.fit(FORMULA, source)
        assert fit.n == 1200
        if source != f"{tmp_path}/*":
            with pytest.raises(sr.OutputError, match="count twice"):
                sr.write_predictions(fit, source, tmp_path / "2024/scored.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(sr.SourceError, match="deleted rows"):
        sr.fit(FORMULA, f"{tmp_path}/2024/*.parquet")


def test_a_large_duckdb_table_is_split_among_cursors(open_store):
    database = open_store("duckdb")
    database.sql(
        "CREATE TABLE t AS SELECT i % 1013 AS x, i % 997 AS y FROM range(1500000) t(i)",
        "DELETE FROM t WHERE x % 3 = 0",
        "INSERT INTO t FROM t LIMIT 9",
    )
    assert_fits_agree(database.fit("y ~ x"), database.fit("y ~ x", strategy="sql"))


def test_auto_groups_a_large_discrete_parquet_file(tmp_path):
    duckdb.sql(
        "COPY (SELECT i % 5 AS a, i % 7 AS b, i % 3 AS c, i % 997 AS y FROM range(5000000) t(i)) TO "
        f"'{tmp_path}/t.parquet'"
    )
    fit = sr.fit("y ~ a + b + c", tmp_path)
    assert fit.strategy == "sql"
    assert_fits_agree(fit, sr.fit("y ~ a + b + c", tmp_path, strategy="stream"))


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
