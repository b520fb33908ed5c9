"""A refresh equals a refit, and keeps what `lookback` says is final."""

import datetime as dt
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import streamreg as sr
from tests.support import arrow, assert_fits_agree, sample

FRAME = sample(400)[["y", "x", "f", "firm"]].assign(day=np.arange(400) // 40)
WHOLE = sr.fit("y ~ x", FRAME)


@pytest.fixture
def refresh(tmp_path):
    def run(source, formula="y ~ x", **options):
        return sr.refresh(tmp_path / "m.sreg", formula, source, **{"partition": "day", **options})

    return run


@pytest.mark.parametrize(
    ("stored", "changed", "factor"),
    [("CAST(f AS DECIMAL(9, 0))", "x * 0.01", 100), ("CAST(make_timestamp(f) AS TIMESTAMP_NS)", None, 1000)],
    ids=["scale", "unit"],
)
@pytest.mark.parametrize("lookback", [None, 1])
def test_a_view_keeps_its_digits_and_changes_their_unit(open_store, refresh, stored, changed, factor, lookback):
    database = open_store("duckdb").put(FRAME)
    database.sql(
        f"CREATE TABLE s AS SELECT y, day, f, {stored} AS x FROM t", "CREATE VIEW v AS SELECT y, day, x FROM s"
    )
    before = refresh(database.location, table="v").fit.coef["x"]
    database.sql(f"CREATE OR REPLACE VIEW v AS SELECT y, day, {changed or 'make_timestamp(f * 1000)'} AS x FROM s")
    after = refresh(database.location, table="v", lookback=lookback).fit.coef["x"]
    assert after == approx(before * factor if changed else before / factor)


def test_the_file_that_settled_the_order_of_day_and_month(tmp_path, refresh):
    (folder := tmp_path / "rows").mkdir()
    (folder / "1.csv").write_text("y,d\n1,01/02/2024\n2,03/04/2024\n4,05/09/2024\n")
    for last in ("25/06/2024", "06/25/2024"):
        (folder / "2.csv").write_text(f"y,d\n9,{last}\n")
        assert_fits_agree(refresh(folder, "y ~ d", partition=None).fit, sr.fit("y ~ d", folder))
    assert refresh(folder, "y ~ d", partition=None).changes.rows_read == 0


def test_a_code_in_a_new_file_that_looks_like_one_in_an_old_file(tmp_path, refresh):
    (folder := tmp_path / "rows").mkdir()
    for at, code in enumerate(["1.2", "1.1", "1.10"]):
        (folder / f"{at}.csv").write_text(f"y,code\n{at},{code}\n{at + 1},{code}\n")
        fit = refresh(folder, "y ~ 0 + C(code)", partition=None).fit
    assert dict(fit.coef) == approx({"C(code)[1.1]": 1.5, "C(code)[1.10]": 2.5, "C(code)[1.2]": 0.5})


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_condition_that_reads_the_clock(tmp_path, refresh, suffix):
    now = pd.Timestamp.now("UTC")
    rows = FRAME.assign(ts=[now + pd.Timedelta(seconds=2 if at < 23 else 9000) for at in range(400)])
    getattr(rows, f"to_{suffix}")(path := tmp_path / f"t.{suffix}")
    refresh(path, where="ts > ago(interval 1 second)")
    time.sleep(max(0, 3.05 - (pd.Timestamp.now("UTC") - now).total_seconds()))
    assert_fits_agree(refresh(path, where="ts > ago(interval 1 second)").fit, sr.fit("y ~ x", FRAME[23:]))


@pytest.mark.parametrize("name", ["randomized", "current_price"])
@pytest.mark.parametrize("kind", ["parquet", "csv", "duckdb", "postgresql", "mariadb", "mysql"])
def test_no_name_makes_a_refresh_read_everything(open_store, refresh, kind, name):
    source = open_store(kind).put(FRAME.assign(**{name: FRAME.f})).source
    first, second = (refresh(source, where=f"{name} = 1") for _ in range(2))
    assert (first.fit.n, second.fit.n, second.changes.rows_read) == (*[(FRAME.f == 1).sum()] * 2, 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["duckdb", "postgresql"])
def test_a_query_that_chooses_among_duplicates(open_store, refresh, kind):
    """Each of two IDs has a row in every partition, so parts of separate runs would not have each once."""
    source = open_store(kind).put({"id": [0, 1] * 3, "day": [1, 1, 2, 2, 3, 3], "y": FRAME.y[:6]}).source
    query = "SELECT DISTINCT ON (id) y, day FROM t ORDER BY id, random()"
    assert {refresh(source, "y ~ 1", query=query).fit.n for _ in range(25)} == {2}


@pytest.mark.parametrize("partition", ["day", "at", "name"])
def test_a_partition_that_is_not_stored_is_always_read(database, refresh, partition):
    days = [dt.date(2024, 1, 1) + dt.timedelta(day) for day in FRAME.day[:-2]] + [dt.date(2204, 1, 1), dt.date.max]
    moments = [dt.datetime.combine(day, dt.time(23)) for day in days]
    rows = arrow({"y": FRAME.y, "x": FRAME.x, "day": days, "at": moments, "name": list(map(str, days))})
    options = {"partition": partition, "lookback": 1}
    refresh(database.put(rows.filter(list(~FRAME.day.isin([0, 4, 9]) | (FRAME.index > 397)))).source, **options)
    result = refresh(database.put(rows).source, **options)
    assert [str(day)[-2:] for day in result.changes.added] == ["01", "05", "10"]
    assert_fits_agree(result.fit, WHOLE)


@pytest.mark.parametrize(
    "spelt", [lambda day: day, str, lambda day: int(f"{day:%Y%m%d}")], ids=["date", "text", "number"]
)
def test_a_date_in_the_future_is_not_the_newest(open_store, refresh, spelt):
    days = [dt.date(2024, 1, 1) + dt.timedelta(day) for day in FRAME.day[:-2]] + [dt.date(2204, 1, 1), dt.date.max]
    database, rows = open_store("duckdb"), FRAME.assign(day=list(map(spelt, days)))
    refresh(database.put(rows.drop(range(380, 390))).source, lookback=1)
    assert_fits_agree(refresh(database.put(rows).source, lookback=1).fit, WHOLE)


RECENT = {"stream": lambda rows: arrow(rows).to_reader(50), "frame": lambda rows: rows}


@pytest.mark.parametrize("first", [280, 260], ids=["whole days", "part of a day"])
@pytest.mark.parametrize("kind", RECENT)
def test_recent_rows_add_to_the_final_partitions(refresh, kind, first):
    refresh(RECENT[kind](FRAME[:360].assign(x=FRAME.f[:360])), lookback=1)
    result = refresh(RECENT[kind](FRAME[first:].assign(x=FRAME.f[first:] * 1.0)), lookback=1)
    assert (result.changes.added, result.changes.changed, result.changes.removed) == ([9], [], [])
    assert_fits_agree(result.fit, sr.fit("y ~ x", FRAME.assign(x=FRAME.f)))


@pytest.mark.parametrize(
    ("formula", "options", "change"), [("y ~ x", {"cluster": "firm"}, {}), ("y ~ .", {}, {"z": 1.0})], ids=str
)
@pytest.mark.parametrize("kind", ["reader", "duckdb", "sqlite"])
def test_final_partitions_are_not_lost_when_their_rows_are_needed(
    open_store, refresh, tmp_path, kind, formula, options, change
):
    store = open_store(kind)
    refresh(store.put(FRAME[:360]).source, formula, **options)
    with pytest.raises(sr.ModelFileError, match=r"lacks rows of the stored partitions 0, 1, 2.*--rebuild"):
        refresh(store.put(FRAME[280:].assign(**change)).source, formula, lookback=1, **options)
    assert sr.load(tmp_path / "m.sreg").n == 360


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgresql", "pandas"])
def test_another_database_is_not_mixed_with_the_first(open_store, refresh, tmp_path, kind):
    (tmp_path / "first").mkdir()
    first = shutil.move(open_store("duckdb").put(FRAME).location, tmp_path / "first")
    refresh(first, lookback=1)
    other, rows = open_store(kind), FRAME.assign(y=-FRAME.y)
    with pytest.raises(sr.ModelFileError, match="seems not to be the source"):
        refresh(other.put(rows[200:]).source, lookback=1)
    assert_fits_agree(refresh(other.put(rows).source, lookback=1).fit, sr.fit("y ~ x", rows))


def test_another_frame_with_the_same_days_is_not_mixed_in(refresh):
    refresh(FRAME, lookback=1)
    rows = FRAME.assign(y=-FRAME.y)
    with pytest.raises(sr.ModelFileError, match="seems not to be the source"):
        refresh(rows[::2], lookback=1)
    assert_fits_agree(refresh(rows, lookback=1).fit, sr.fit("y ~ x", rows))


@pytest.mark.parametrize("first_day", [0, 2])
def test_final_partitions_that_were_thinned_outlast_a_change_of_source(open_store, refresh, first_day):
    refresh(FRAME[:360], lookback=1)  # as in a version 1 model, no source is on record
    thinned = FRAME[(FRAME.day >= first_day) & ((FRAME.day >= 5) | (FRAME.index % 2 == 0))]
    assert_fits_agree(refresh(open_store("duckdb").put(thinned).source, lookback=1).fit, WHOLE)


@pytest.mark.parametrize("days", [["3-15-24", "9-1-24", "12-20-24"], ["8", "9", "10"]], ids=str)
def test_the_newest_partition_is_not_chosen_by_a_text_that_sorts_wrongly(refresh, days):
    rows = FRAME[:90].assign(day=days * 30)
    for options in ({"window": 1}, {"lookback": 1}):
        with pytest.raises(sr.DataError, match="partition 'day' is text"):
            refresh(rows, **options)
    fit = refresh(rows).fit
    assert fit.n == 90
    with pytest.raises(sr.DataError, match="partition 'day' is text"):
        fit.rolling(2)


@pytest.mark.parametrize("rows", [{"table": "outside"}, {"query": "SELECT * FROM inside"}], ids=str)
def test_a_view_behind_a_view_is_redefined(database, refresh, rows):
    for scale in (1, 0.01):
        database.sql("DROP VIEW IF EXISTS outside", "DROP VIEW IF EXISTS inside")
        database.put(FRAME).sql(
            f"CREATE VIEW inside AS SELECT y, x * {scale} AS x, day FROM t",
            "CREATE VIEW outside AS SELECT * FROM inside",
        )
        assert refresh(database.location, lookback=1, **rows).fit.coef["x"] == approx(WHOLE.coef["x"] / scale)


def test_a_database_that_has_moved_carries_on(open_store, refresh, tmp_path):
    refresh((database := open_store("duckdb")).put(FRAME[:360]).source, lookback=1)
    moved = shutil.move(database.put(FRAME[200:]).location, tmp_path / "moved.duckdb")
    assert_fits_agree(refresh(moved, lookback=1).fit, WHOLE)


def test_the_window_is_remembered(command, refresh):
    FRAME.to_parquet("t.parquet")
    assert refresh("t.parquet", window=np.int64(3)).fit.n == refresh("t.parquet").fit.n == 120
    assert command("refresh", "m.sreg", "y ~ x", "t.parquet", "--partition", "day", "--window", "all")[0] == 0
    assert refresh("t.parquet").fit.n == 400


def test_a_version_1_model_carries_on_with_the_meaning_that_it_had(tmp_path):
    from tests.released import models

    folder = Path(models.__file__).parent / "v1"
    path, rows = shutil.copy(folder / "refreshed-files.sreg", tmp_path), pd.read_parquet(folder / "rows.parquet")
    first, second = (models.refresh("refreshed-files", path, rows, tmp_path) for _ in range(2))
    assert not second.changes.rebuilt
    assert dict(second.fit.coef) == approx(dict(first.fit.coef))
