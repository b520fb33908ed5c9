"""An output replaces only an earlier output of its kind, and what others have built on it survives."""

import datetime as dt
import decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
from pytest import approx

import streamreg as sr
from tests.support import BASE, MYSQL, SERVERS

FIT = sr.fit("y ~ x", BASE)
ROWS = pd.DataFrame(BASE)


def write(database, rows=BASE, name="scored", **options):
    sr.write_predictions(FIT, rows, database.location, output_table=name, **options)


def view_of(path):
    connection = duckdb.connect()
    connection.execute(f"CREATE VIEW v AS SELECT x FROM '{path.parent}/a*.parquet'")
    return connection


READERS = {
    "dataset": pyarrow.dataset.dataset,
    "lazy frame": pl.scan_parquet,
    "relation": lambda path: duckdb.read_parquet(str(path)),
    "view": view_of,
    "part of a lazy frame": lambda path: pl.scan_parquet(path).select("x").head(2),
    "relation on a view": lambda path: view_of(path).sql("FROM v"),
    "stream": lambda path: pa.RecordBatchReader.from_batches(pq.read_schema(path), pq.ParquetFile(path).iter_batches()),
}


@pytest.mark.parametrize("options", [{}, {"if_exists": "replace"}], ids=str)
@pytest.mark.parametrize("is_scored", [False, True])
@pytest.mark.parametrize("reader", READERS)
def test_a_file_that_is_the_input_survives(tmp_path, reader, is_scored, options):
    path = tmp_path / "a.parquet"
    sr.write_predictions(FIT, ROWS, path) if is_scored else ROWS.to_parquet(path)
    before = path.read_bytes()
    with pytest.raises(sr.OutputError, match="also an input"):
        sr.write_predictions(FIT, READERS[reader](path), path, keep=[], **options)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.csv.gz"])
def test_only_earlier_predictions_are_replaced_unasked(command, tmp_path, name):
    FIT.save("m.sreg")
    ROWS.to_parquet("new.parquet")
    theirs = pd.DataFrame({"id": [1], "prediction": [0.5]})
    theirs.to_parquet(name) if name.endswith("parquet") else theirs.to_csv(name, index=False)
    before, predict = (tmp_path / name).read_bytes(), ["predict", "m.sreg", "new.parquet", "--output", name]
    for flags in ([], ["--if-exists", "error"]):
        status, _, message = command(*predict, *flags)
        assert (status, (tmp_path / name).read_bytes()) == (1, before) and "--if-exists" in message
    for flags in (["--if-exists", "replace"], [], ["--interval", "prediction", "--prefix", "p_"], ["--keep", "x"]):
        assert command(*predict, *flags)[0] == 0
    assert duckdb.sql(f"FROM '{name}'").columns == ["x", "prediction", "residual"]
    assert command(*predict, "--if-exists", "error")[0] == 1


def test_a_stream_of_some_columns_does_not_replace_its_file(tmp_path):
    sr.write_predictions(FIT, ROWS, path := tmp_path / "a.parquet")
    with pytest.raises(sr.OutputError, match="columns y, which would be lost"):
        sr.write_predictions(FIT, pyarrow.dataset.dataset(path).scanner(columns=["x"]).to_reader(), path)


def test_a_job_that_reads_a_glob_in_sql_reruns(tmp_path):
    (tmp_path / "data").mkdir()
    ROWS.to_parquet(tmp_path / "data/a.parquet")
    rows = {"query": f"FROM '{tmp_path}/data/*.parquet'"}
    for _ in range(2):
        sr.write_predictions(FIT, duckdb.connect(), tmp_path / "scored.parquet", **rows)
    with pytest.raises(sr.OutputError, match="part of one"):
        sr.write_predictions(FIT, duckdb.connect(), tmp_path / "data/scored.parquet", **rows)


@pytest.mark.parametrize("columns", [["city", "x", "expert_prediction"], ["city", "prediction"]], ids=str)
def test_other_peoples_predictions_are_not_ours(database, tmp_path, columns):
    pq.write_table(theirs := pa.table({name: [1.0] for name in columns}), path := tmp_path / "theirs.parquet")
    with pytest.raises(sr.OutputError, match="does not hold earlier"):
        sr.write_predictions(FIT, ROWS, path)
    with pytest.raises(sr.OutputError, match="does not hold earlier"):
        write(database.put(theirs, "scored"), if_exists="replace")


def test_a_job_reruns_whatever_becomes_of_its_sources_columns(database):
    noon = dt.datetime(2024, 1, 1, 12)
    nights = [dict.fromkeys("abc", 1), {"e": 1}, {"e": noon}, {"e": "text"}, {"e": 0.5}, {"e": 1}, {"e": True}]
    for columns in nights:
        write(database, {"x": [1.0], **{name: [value] for name, value in columns.items()}}, if_exists="replace")
        found = database.sql("SELECT * FROM scored").iloc[0]
        assert all(found[name] == value or str(found[name]).startswith(str(value)) for name, value in columns.items())


def test_durations_are_appended(database):
    for mode in ("error", "append"):
        write(database, {"x": [1.0], "wait": [dt.timedelta(days=90)]}, if_exists=mode)
    assert len(database.sql("SELECT x FROM scored")) == 2


@pytest.mark.parametrize("column", ["whole", "money"])
def test_postgresqls_own_ways_to_round_and_to_cascade(open_store, column):
    (database := open_store("postgresql")).sql(
        "CREATE DOMAIN whole AS NUMERIC(10, 0)",
        f"CREATE TABLE scored (x FLOAT, prediction {column})",
        "CREATE TABLE archive () INHERITS (scored)",
    )
    for mode, message in (("append", "would round"), ("replace", "rows of archive")):
        with pytest.raises(sr.OutputError, match=message):
            write(database, {"x": [1.1]}, if_exists=mode)


@pytest.mark.parametrize("kind", MYSQL)
def test_mysql_keeps_a_columns_rules_and_a_views_security(open_store, kind):
    (database := open_store(kind).put(BASE)).sql(
        "CREATE TABLE scored (x INT NOT NULL DEFAULT 7 COMMENT 'ours', prediction DOUBLE)",
        "CREATE SQL SECURITY INVOKER VIEW shown AS SELECT x, y AS prediction FROM t",
    )
    write(database, {"x": [2**40]}, if_exists="replace")
    sr.create_view(FIT, database.location, "shown", table="t", if_exists="replace")
    column = database.sql("SHOW FULL COLUMNS FROM scored").iloc[0]
    assert (column.Type[:6], column.Null, column.Default, column.Comment) == ("bigint", "NO", "7", "ours")
    assert "SQL SECURITY INVOKER" in database.sql("SHOW CREATE VIEW shown").iloc[0, 1]


@pytest.mark.slow
def test_only_an_earlier_report_is_replaced(tmp_path):
    (path := tmp_path / "index.html").write_text("<!doctype html><title>Our team</title>")
    with pytest.raises(sr.OutputError, match="not an earlier report"):
        sr.report(FIT, ROWS, path)
    path.unlink()
    for _ in range(2):
        sr.report(FIT, ROWS, path)
    assert "Least squares" in path.read_text()


@pytest.mark.parametrize("rows", [{"table": "t"}, {"query": "SELECT x FROM t LIMIT 1"}, {"table": "v"}], ids=str)
@pytest.mark.parametrize("is_scored", [False, True])
def test_the_input_survives_under_another_spelling(database, rows, is_scored):
    write(database, name="t") if is_scored else database.put(BASE)
    database.sql("CREATE VIEW v AS SELECT x FROM t WHERE x > 3")
    if database.kind == "duckdb" and rows == {"table": "v"}:
        source, rows = (output := duckdb.connect(database.location)).sql("FROM v"), {}
    elif database.kind == "duckdb":
        source = (output := duckdb.connect(database.location)).cursor()
    else:
        source, url = database.location, database.engine.url
        moved = {"host": url.host, "port": str(url.port)}
        output = database.engine
        if database.kind == "postgresql":
            output = sa.URL.create(url.drivername, url.username, url.password, None, None, url.database, moved)
    with pytest.raises(sr.OutputError, match="also the input"):
        sr.write_predictions(FIT, source, output, output_table="t", if_exists="replace", keep=[], **rows)
    assert len(database.sql("SELECT * FROM t")) == 4


def test_a_table_of_the_same_name_in_another_database_is_no_input(open_store, tmp_path):
    source = open_store("sqlite").put(BASE).location
    for _ in range(2):
        sr.write_predictions(FIT, source, tmp_path / "o.duckdb", table="t", output_table="t", if_exists="replace")
    assert sr.fit("prediction ~ x", tmp_path / "o.duckdb").coef["x"] == approx(1.4)


def test_other_peoples_tables_and_views_are_not_replaced(database):
    database.put(BASE).put({"id": [1], "note": ["keep"]}, "forecast").put(BASE, "m_statistics")
    database.sql("CREATE VIEW recent AS SELECT * FROM forecast")
    for attempt in (
        lambda: write(database, name="forecast", if_exists="replace"),
        lambda: sr.write_results(FIT, database.location, "m", if_exists="replace"),
        lambda: sr.create_view(FIT, database.location, "recent", table="t", if_exists="replace"),
    ):
        with pytest.raises(sr.OutputError, match="does not hold earlier"):
            attempt()
    assert (database.sql("SELECT * FROM recent").note[0], len(database.sql("SELECT * FROM m_statistics"))) == (
        "keep",
        4,
    )


@pytest.mark.parametrize(
    ("kind", "name"), [("postgresql", '"Forecast"'), ("mariadb", "FORECAST"), ("mysql", "FORECAST")]
)
def test_a_name_in_another_case_is_another_table(open_store, kind, name):
    write(database := open_store(kind), name="forecast")
    write(database, {"x": [1.0]}, name, if_exists="replace")
    assert [len(database.sql(f"SELECT * FROM {each}")) for each in ("forecast", name)] == [4, 1]


TRIGGERS = {
    "sqlite": ["CREATE TRIGGER counting AFTER INSERT ON scored BEGIN INSERT INTO audit VALUES (1); END"],
    "postgresql": [
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql "
        "AS 'BEGIN INSERT INTO audit VALUES (1); RETURN NEW; END'",
        "CREATE TRIGGER counting AFTER INSERT ON scored FOR EACH ROW EXECUTE FUNCTION note()",
        "GRANT SELECT ON scored TO PUBLIC",
    ],
    **{
        kind: ["CREATE TRIGGER counting AFTER INSERT ON scored FOR EACH ROW INSERT INTO audit VALUES (1)"]
        for kind in MYSQL
    },
}


@pytest.mark.parametrize("rows", [{"x": [1.0]}, {"x": [1.0], "added": ["a"]}], ids=str)
def test_a_replaced_table_keeps_what_was_built_on_it(database, rows):
    write(database, {"x": BASE["x"]})
    database.sql(
        "CREATE TABLE audit (one INTEGER)", "CREATE UNIQUE INDEX by_x ON scored (x)", *TRIGGERS.get(database.kind, [])
    )
    for _ in range(2):
        write(database, rows, if_exists="replace")
    found = database.sql("SELECT * FROM scored")
    assert (set(found.columns), found.prediction.tolist()) == ({*rows, "prediction"}, [approx(1.9)])
    assert len(database.sql("SELECT * FROM audit")) == 2 * (database.kind in TRIGGERS)
    with pytest.raises(sr.OutputError):
        write(database, rows, if_exists="append")  # the index is still there
    if database.kind == "postgresql":
        assert database.sql("SELECT has_table_privilege('public', 'scored', 'SELECT') AS may").may[0]


def test_a_replaced_table_follows_its_source(database):
    database.sql("CREATE TABLE scored (id INTEGER, x DOUBLE PRECISION, note TEXT, prediction REAL, y INTEGER)")
    rows = {"id": [2**40], "x": [1.1], "y": [2]}
    write(database, rows, if_exists="replace", keep=["id", "x"])
    (found,) = database.sql("SELECT * FROM scored").to_dict("records")
    assert found == {
        "id": 2**40,
        "x": 1.1,
        "note": None,
        "prediction": approx(2.04, rel=1e-14),
        "residual": approx(-0.04),
    }


def test_replaced_results_have_the_new_models_groups(database):
    sr.write_results(sr.fit_by("y ~ x", {**BASE, "g": ["a"] * 4}, "g"), database.location, "m")
    for _ in range(2):
        sr.write_results(FIT, database.location, "m", if_exists="replace")
    assert list(database.sql("SELECT * FROM m_coefficients").columns[:3]) == ["run_at", "formula", "term"]


@pytest.mark.parametrize("kind", SERVERS)
def test_replacing_deletes_no_rows_of_another_table(open_store, kind):
    (database := open_store(kind)).sql(
        "CREATE TABLE scored (x INTEGER PRIMARY KEY, prediction DOUBLE PRECISION)",
        "CREATE TABLE reviews (x INTEGER, FOREIGN KEY (x) REFERENCES scored (x) ON DELETE CASCADE)",
    )
    with pytest.raises(sr.OutputError, match="rows of reviews"):
        write(database, {"x": [1]}, if_exists="replace")


def test_a_replaced_view_keeps_its_grants(open_store):
    database = open_store("postgresql").put(BASE)

    def export(**options):
        sr.create_view(FIT, database.location, "scored", table="t", if_exists="replace", **options)

    export()
    database.sql("GRANT SELECT ON scored TO PUBLIC", "ALTER TABLE t ADD COLUMN added INTEGER DEFAULT 7")
    for _ in range(2):
        export()
    with pytest.raises(sr.OutputError, match="lose its grants"):
        export(keep="x")
    found = database.sql("SELECT *, has_table_privilege('public', 'scored', 'SELECT') AS may FROM scored").iloc[0]
    assert (found.may, found.added, found.prediction) == (True, 7, approx(1.9))


def test_a_view_is_replaced_after_its_table_gained_a_column(database):
    sr.create_view(FIT, database.put(BASE).location, "scored")
    if database.kind == "sqlite":
        database.sql("CREATE TRIGGER removing INSTEAD OF DELETE ON scored BEGIN DELETE FROM t WHERE x = OLD.x; END")
    database.sql("ALTER TABLE t ADD COLUMN added INTEGER")
    sr.create_view(FIT, database.location, "scored", table="t", if_exists="replace")
    if database.kind == "sqlite":
        database.sql("DELETE FROM scored WHERE x = 1")
    assert database.sql("SELECT * FROM scored").shape == (4 - (database.kind == "sqlite"), 5)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("NUMERIC(10, 0)", 1.5),
        ("FLOAT(24)", 0.1),
        ("FLOAT(24)", 2**24 + 1),
        ("DOUBLE PRECISION", 2**53 + 1),
        ("NUMERIC(10, 1)", decimal.Decimal("1.25")),
        ("INTEGER", "007"),
        ("TIMESTAMP(0)", dt.datetime(2024, 1, 1, 0, 0, 0, 600_000)),
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["duckdb", *SERVERS])
def test_an_append_alters_no_value(open_store, kind, column, value):
    (database := open_store(kind)).sql(
        f"CREATE TABLE scored (x DOUBLE PRECISION, v {column}, prediction DOUBLE PRECISION)"
    )
    with pytest.raises(sr.OutputError, match="'v' would round"):
        write(database, {"x": [1.0], "v": [value]}, if_exists="append")


def test_an_appended_time_keeps_its_instant(open_store):
    (database := open_store("postgresql")).sql(
        "CREATE TABLE scored (x FLOAT, a TIMESTAMPTZ, b TIMESTAMP, prediction FLOAT)"
    )
    noon = dt.datetime(2024, 1, 1, 12)
    write(database, {"x": [1.0], "a": [noon], "b": [noon.replace(tzinfo=dt.UTC)]}, if_exists="append")
    assert database.sql("SELECT a AT TIME ZONE 'UTC' AS a, b FROM scored").iloc[0].tolist() == [noon, noon]


@pytest.mark.parametrize("name", ["src", "x"])
def test_a_view_may_be_named_like_an_alias_or_a_column(database, name):
    database.put(BASE)
    for _ in range(2):
        sr.create_view(FIT, database.location, name, table="t", where="x > 1", if_exists="replace")
    assert len(database.sql(f"SELECT * FROM {name}")) == 3


@pytest.mark.parametrize("column", ["", "two\nlines"])
@pytest.mark.parametrize("if_exists", ["replace", "append"])
def test_a_column_with_an_odd_name_is_written_again(database, column, if_exists):
    rows = pa.table({column: range(len(ROWS)), **BASE})
    for _ in range(2):
        write(database, rows, if_exists=if_exists)
    assert database.sql("SELECT * FROM scored").shape == (
        len(ROWS) * (1 + (if_exists == "append")),
        rows.num_columns + 2,
    )


def test_a_csv_header_that_was_kept_from_being_a_formula_is_known_again(tmp_path):
    for rows in (ROWS, ROWS[:2]):
        sr.write_predictions(FIT, rows.assign(**{"=q": 1}), tmp_path / "p.csv", prefix="-")
    assert len(pd.read_csv(tmp_path / "p.csv")) == 2
