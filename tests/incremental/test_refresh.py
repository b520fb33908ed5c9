"""After any refresh, the model equals a fresh fit."""

import datetime as dt
import os
import random
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import streamreg as sr
from streamreg.persist import container, stores
from tests.support import Store, assert_fits_agree, sample

FRAME = sample(400)[["y", "x", "a", "b", "w", "firm"]].assign(id=range(400), day=np.arange(400) // 40)
FORMULA = "y ~ x + a"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.sreg"


def _edits(generator, step):
    row, other, day = generator.randrange(400), generator.randrange(400), generator.randrange(12)
    columns = "y, x, a, b, w, firm, id, day"
    return [
        f"INSERT INTO t ({columns}) SELECT y + 1, x, a, b, w, firm, id + 1000, {day} FROM t WHERE id % 40 = {row % 40}",
        f"INSERT INTO t ({columns}) SELECT {columns} FROM t WHERE id = {row} UNION ALL SELECT {columns} FROM t WHERE "
        f"id = {row}",
        f"UPDATE t SET x = CASE WHEN id = {row} THEN {FRAME.x[row ^ 1]} ELSE {FRAME.x[row]} END WHERE id IN ({row}, "
        f"{row ^ 1})",
        f"UPDATE t SET day = {generator.choice(['NULL', day])} WHERE id IN ({row}, {other})",
        f"UPDATE t SET x = {generator.choice(['NULL', 0])} WHERE id = {row} OR x IS NULL",
        f"UPDATE t SET a = '{generator.choice(['aaa', 'North', 'zed'])}' WHERE id % 25 = {step}",
        "DELETE FROM t WHERE a IN ('aaa', 'North')",
        f"DELETE FROM t WHERE day = {day}",
    ]


def _define_view(database, scale):
    """The same stored digits, in another unit."""
    x = f"CAST(ROUND(x * 1000) AS DECIMAL(9, 0)) * {scale}"
    database.sql("DROP VIEW IF EXISTS v", f"CREATE VIEW v AS SELECT y, {x} AS x, a, b, w, firm, day FROM t")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w", "by": "b"}, {"cluster": "firm", "window": 6}, {"where": "firm >= (SELECT * FROM cutoff)"}],
    ids=str,
)
@pytest.mark.parametrize("table", ["t", "v"])
def test_a_random_history(database, path, table, options):
    """The rows change, and so do a view's unit and the table that a condition reads. The window is given once."""
    generator, options = random.Random(len(options)), dict(options)
    window, where = options.pop("window", None), options.pop("where", None)
    database.put(FRAME).put({"firm": [0]}, "cutoff")
    for step in range(16):
        _define_view(database, ["1", "0.01", "0.001"][step // 6])
        once = {"window": None if step else window}
        result = sr.refresh(
            path, FORMULA, database.source, table=table, where=where, partition="day", **once, **options
        )
        rows = database.sql(f"SELECT * FROM {table} WHERE {where or '1 = 1'}").astype({"x": float})
        if window:
            rows = rows[rows.day.isin(sorted(rows.day.dropna().unique())[-window:])]
        expected = (sr.fit_by if "by" in options else sr.fit)(FORMULA, rows, **options)
        assert_fits_agree(result.fit, expected)
        assert_fits_agree(sr.load(path), expected)
        if step % 6 < 5:  # otherwise only the unit changes
            database.sql(_edits(generator, step)[step % 8])
        database.sql(f"UPDATE cutoff SET firm = {generator.randrange(8)}")


@pytest.mark.slow
def test_a_random_history_under_lookback(database, path, tmp_path):
    """Days arrive out of order, some far ahead, and no stored day changes. Now and then the source is another."""
    generator, days = random.Random(0), [*range(12), 900, 90_000]
    generator.shuffle(days)
    frame = FRAME.assign(day=[dt.date(2024, 1, 1) + dt.timedelta(days[at % 14]) for at in range(400)])
    other = Store("duckdb", "stream", Path(tempfile.mkdtemp(dir=tmp_path)))
    for count in range(2, 15):
        store, sign = generator.choice([(database, 1), (database, 1), (other, -1)])
        rows = frame[frame.id % 14 < count].assign(y=sign * frame.y)
        result = sr.refresh(path, FORMULA, store.put(rows).source, partition="day", lookback=1)
        assert_fits_agree(result.fit, sr.fit(FORMULA, rows))


@pytest.mark.slow
def test_a_random_history_of_csv_files(path, tmp_path):
    """One file settles the order of day and month for all, and the condition reads a file outside the set."""
    generator, where = random.Random(0), f"firm >= (FROM '{tmp_path}/cutoff.csv')"
    (folder := tmp_path / "rows").mkdir()
    frame, parts = FRAME.assign(first=1 + FRAME.id % 12, second=1 + FRAME.id % 7), {}

    def write(name, rows):
        parts[name] = rows
        rows.assign(d=[f"{a:02}/{b:02}/2024" for a, b in zip(rows["first"], rows.second, strict=True)]).to_csv(
            folder / f"{name}.csv", index=False
        )

    for step in range(12):
        if step % 3 == 0:
            day, month = ("first", "second")[:: 1 if step % 2 else -1]
            write("settling", frame[:20].assign(**{day: 25}))
        elif step % 3 == 1:
            write(generator.randrange(3), frame.sample(60, random_state=step))
        if step % 3 == 2 or not step:
            (tmp_path / "cutoff.csv").write_text(f"firm\n{(cutoff := generator.randrange(12))}\n")
        rows = pd.concat(parts.values())
        rows["d"] = pd.to_datetime(
            {"year": 2024, "month": rows[month].to_numpy(), "day": rows[day].to_numpy()}
        ).to_numpy()
        assert_fits_agree(
            sr.refresh(path, "y ~ d", folder, where=where).fit, sr.fit("y ~ d", rows[rows.firm >= cutoff])
        )


def test_only_what_changed_is_read(database, path):
    def refresh(**options):
        changes = sr.refresh(path, FORMULA, database.source, partition="day", **options).changes
        return changes.added, changes.changed, changes.removed, changes.rows_read

    has_hashes = database.put(FRAME).kind != "sqlite"
    assert refresh() == (list(range(10)), [], [], 400)
    assert refresh() == ([], [], [], 0 if has_hashes else 400)
    database.sql(
        f"UPDATE t SET x = {FRAME.x[80] + FRAME.x[81]} - x WHERE id IN (80, 81)", "UPDATE t SET day = 10 WHERE day = 0"
    )
    assert refresh() == ([10], [2], [0], 80 if has_hashes else 400)
    database.sql("UPDATE t SET y = 0 WHERE id IN (50, 399)", "UPDATE t SET day = 11 + id % 3 WHERE day = 10")
    assert refresh(lookback=1) == ([11, 12, 13], [9], [10], 80)
    assert refresh()[:3] == ([], [1], [])


def test_swapped_integers_are_noticed(database, path):
    database.put({"day": [1] * 4, "x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
    sr.refresh(path, "y ~ x", database.source, partition="day")
    database.sql("UPDATE t SET x = 5 - x")
    assert sr.refresh(path, "y ~ x", database.source, partition="day").fit.coef["x"] == approx(-1.4)


@pytest.mark.parametrize("partition", ["at", "month(at)", "name"])
def test_timestamps_expressions_and_text_as_partitions(database, path, partition):
    frame = FRAME.assign(
        at=[dt.datetime(2024, 1, 1) + dt.timedelta(hours=7 * row) for row in range(400)],
        name=FRAME.day.map("it's {}%".format),
    )
    key = {"at": frame["at"].dt.date, "month(at)": frame["at"].dt.month, "name": frame.name}[partition]
    for rows in (300, 400):
        result = sr.refresh(
            path, "y ~ x | b", database.put(frame[:rows]).source, partition=partition, window=2, lookback=0
        )
    assert result.changes.added == sorted(set(key) - set(key[:300]))
    assert_fits_agree(result.fit, sr.fit("y ~ x | b", frame[key.isin(sorted(set(key))[-2:])]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"partition": "day", "window": 3}, {"window": 3, "vcov": "HC1"}, {"where": "x > 0"}], ids=str
)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_files(tmp_path, path, suffix, options):
    (folder := tmp_path / "rows").mkdir()
    parts = {}

    def put(number, rows):
        parts[number], file = rows, folder / f"part-{number}.{suffix}"
        times = file.stat() if file.exists() else None
        getattr(rows, f"to_{suffix}")(file, index=False)
        if times:
            os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))

    def check():
        result = sr.refresh(path, FORMULA, folder, **options)
        rows = pd.concat([parts[number] for number in sorted(parts)[-options.get("window", 0) :]])
        assert_fits_agree(result.fit, sr.fit(FORMULA, rows, vcov=options.get("vcov"), where=options.get("where")))
        return [
            [os.path.basename(name) for name in names]
            for names in (result.changes.added, result.changes.changed, result.changes.removed)
        ]

    for day in range(9):
        put(day + 2, FRAME[FRAME.day == day])
    check()
    assert check() == [[], [], []]
    put(11, FRAME[FRAME.day == 9])
    put(10, parts[10].assign(x=parts[10].x.to_numpy()[::-1]))
    (folder / f"part-2.{suffix}").unlink()
    del parts[2]
    assert check() == [[f"part-{number}.{suffix}"] for number in (11, 10, 2)]


def test_other_options_need_a_rebuild(path):
    sr.refresh(path, FORMULA, FRAME, partition="day")
    assert not sr.refresh(path, "y~x+a", FRAME, partition="day", threads=1).changes.rebuilt
    before = path.read_bytes()
    for formula, options in (
        ("y ~ x", {}),
        (FORMULA, {"weights": "w"}),
        (FORMULA, {"where": "x > 0"}),
        (FORMULA, {"partition": "b"}),
    ):
        with pytest.raises(sr.ModelFileError, match="--rebuild"):
            sr.refresh(path, formula, FRAME, **{"partition": "day", **options})
    with pytest.raises(sr.OutputError, match="refresh history"):
        sr.fit(FORMULA, FRAME).save(path)
    with pytest.raises(sr.DataError, match="no rows"):
        sr.refresh(path, FORMULA, FRAME[:0], partition="day")
    assert path.read_bytes() == before
    assert sr.refresh(path, "y ~ x", FRAME, partition="day", rebuild=True).changes.rebuilt


def test_a_condition_on_outside_data_is_applied_afresh(tmp_path, path):
    FRAME.to_parquet(source := tmp_path / "t.parquet")
    for days in ([1, 2], [1, 3, 4]):
        pd.DataFrame({"allowed": days}).to_csv(tmp_path / "days.csv", index=False)
        result = sr.refresh(path, FORMULA, source, where=f"day IN (SELECT allowed FROM '{tmp_path}/days.csv')")
        assert_fits_agree(result.fit, sr.fit(FORMULA, FRAME[FRAME.day.isin(days)]))


def test_sqlite_timestamps_go_by_day_in_a_query_too(open_store, path):
    database = open_store("sqlite").put(
        FRAME.assign(at=[dt.datetime(2024, 1, 1) + dt.timedelta(hours=row) for row in range(400)])
    )
    assert (
        sr.refresh(path, FORMULA, database.source, query="SELECT * FROM t", partition="at", window=2).fit.n == 24 + 16
    )


def test_a_change_of_window_is_reported(path):
    assert "Window: the last 3 partitions, 7 to 9" in str(
        sr.refresh(path, FORMULA, FRAME, partition="day", window=3).fit
    )
    result = sr.refresh(path, FORMULA, FRAME, partition="day", window="all")
    assert (result.fit.n, result.changes.window) == (400, (3, None))
    assert "changed from 3 to all" in str(result.changes)


def test_a_window_of_files_holds_where_sums_in_sql_would_be_faster(path, monkeypatch):
    monkeypatch.setattr("streamreg.execution.sql_planner._WORTH_PLANNING", 0)
    monkeypatch.setattr("streamreg.execution.sql_planner._is_faster", lambda *_: True)
    FRAME.to_parquet(source := path.with_name("t.parquet"))
    fit = sr.refresh(path, FORMULA, source, partition="day", window=3, vcov="HC1").fit
    assert_fits_agree(fit, sr.fit(FORMULA, FRAME[FRAME.day >= 7], vcov="HC1"))


def test_two_columns_that_swap_names(path, open_store):
    database = open_store("duckdb").put(FRAME)
    sr.refresh(path, "y ~ x + w", database.source, partition="day")
    database.sql(*(f"ALTER TABLE t RENAME {old} TO {new}" for old, new in ("xu", "wx", "uw")))
    assert_fits_agree(sr.refresh(path, "y ~ x + w", database.source, partition="day").fit, database.fit("y ~ x + w"))


def test_a_stored_window_that_sql_summed_whole_is_fitted_again(path):
    FRAME.to_parquet(source := path.with_name("t.parquet"))
    options = {"partition": "day", "window": 3, "vcov": "HC1"}
    right = sr.refresh(path, FORMULA, source, **options).fit
    tree = container.read(file := stores.open_store(path))[1]
    wrong = {"strategy": "sql", "estimates": tree["estimates"] | {"coef": tree["estimates"]["coef"] + 1}}
    container.write(file, tree | wrong)
    assert_fits_agree(sr.refresh(path, FORMULA, source, **options).fit, right)
