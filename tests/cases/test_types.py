"""A column means what its type says, and distinct values stay distinct."""

import datetime as dt
import decimal
import unicodedata

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import streamreg as sr
from tests.support import BASE, MYSQL, SERVERS, arrow, assert_fits_agree, assert_matches, sample

FRAME = sample()
SIZES = ["small", "medium", "large"]
SIZED = FRAME.assign(size=pd.Categorical.from_codes(FRAME.f - 1, SIZES, ordered=True))
ZONED = FRAME.assign(t=pd.date_range("2024-03-01", periods=600, freq="97min", tz="America/New_York", unit="us"))


def as_sources(frame, folder):
    """The frame as each kind of source that keeps its types, with the options that read it."""
    frame.to_parquet(path := folder / "t.parquet")
    frame.to_feather(folder / "t.arrow")
    table = arrow(frame)
    plain = [frame, table, table.to_reader(100), pyarrow.dataset.dataset(path), path, folder / "t.arrow"]
    options = [{"strategy": "sql"}, {"where": "f > 0"}, {"query": "FROM data"}]
    return [*((each, {}) for each in plain), *((path, each) for each in options), (frame, {"query": "FROM data"})]


@pytest.mark.parametrize("unit", [1, 0.5, pd.Timedelta(days=1)], ids=str)
@pytest.mark.usefixtures("summation")
def test_bins_are_named_and_ordered_as_pandas_has_them(unit):
    frame = FRAME.assign(bin=pd.cut(FRAME.firm * unit, [edge * unit for edge in (-1, 2, 10, 20, 100)]))
    names, oracle = list(map(str, frame.bin.cat.categories)), smf.ols("y ~ x + bin", frame).fit()
    for source in (frame, arrow(frame), {name: frame[name] for name in ("y", "x", "bin")}):
        fit = sr.fit("y ~ x + bin", source)
        assert list(fit.coef)[2:] == [f"bin[T.{name}]" for name in names[1:]]
        assert list(fit.coef.values())[2:] == approx(oracle.params[1:4].tolist())
        assert sr.predict(fit, source).read_all()["prediction"].to_pylist() == approx(oracle.fittedvalues.tolist())
        assert sr.fit("y ~ x | bin", source).effects()["level"].to_pylist() == names
        assert list(sr.fit_by("y ~ x", source, "bin")) == names


def test_periods_are_named_as_pandas_prints_them(tmp_path):
    frame = FRAME.assign(month=pd.PeriodIndex.from_ordinals(515 + FRAME.f, freq="M"))
    frame.to_parquet(path := tmp_path / "t.parquet")
    expected = sr.fit("y ~ C(month)", frame.assign(month=frame.month.astype(str)))
    assert list(expected.coef)[1] == "C(month)[T.2013-02]"
    for source in (frame, frame.astype({"month": object}), frame.set_index("month"), arrow(frame), path):
        assert_fits_agree(sr.fit("y ~ C(month)", source), expected)
        assert list(sr.fit_by("y ~ x", source, "month")) == ["2013-01", "2013-02", "2013-03"]


@pytest.mark.parametrize("step", [1, -1])
def test_dates_among_datetimes_keep_the_times(step):
    moments = [dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 12), None, dt.datetime(2024, 1, 2, 6), dt.date(2024, 1, 3)]
    columns = {"t": moments[::step], "y": [1.0, 2, 3, 5, 6]}
    expected = sr.fit("y ~ t", pd.DataFrame(columns).assign(t=lambda rows: pd.to_datetime(rows.t)))
    for source in (columns, pd.DataFrame(columns)):
        assert_fits_agree(sr.fit("y ~ t", source), expected)


@pytest.mark.usefixtures("summation")
def test_a_declared_order_gives_the_reference_and_the_order(tmp_path):
    oracle = smf.ols("y ~ size + x", SIZED).fit()
    polars = pl.from_pandas(FRAME.assign(size=SIZED["size"].astype(str))).cast({"size": pl.Enum(SIZES)})
    for source, options in [*as_sources(SIZED, tmp_path), (polars, {}), (polars.lazy(), {})]:
        fit = sr.fit("y ~ size + x", source, **options)
        assert list(fit.coef) == list(oracle.params.index)
        assert_matches(fit, oracle.params, oracle.bse)


def test_a_declared_order_survives_saving_merging_and_refreshing(tmp_path):
    whole = sr.fit("y ~ size + x", SIZED)
    sr.fit("y ~ size + x", SIZED[SIZED.f > 1]).save(path := tmp_path / "m.sreg")
    assert_fits_agree(sr.merge(path, sr.fit("y ~ size + x", SIZED[SIZED.f == 1])), whole)
    assert_fits_agree(sr.Accumulator("y ~ size + x").update(SIZED[:9]).update(SIZED[9:]).finalize(), whole)
    assert list(sr.load(path).submodel("y ~ size").coef) == ["Intercept", "size[T.large]"]
    latest = sr.refresh(tmp_path / "r.sreg", "y ~ x", SIZED, partition="size", window=1).fit
    assert latest.n == (SIZED["size"] == "large").sum()


@pytest.mark.parametrize("kind", ["duckdb", *SERVERS])
@pytest.mark.parametrize("rows", [{"table": "t"}, {"table": "t", "where": "y > 0"}, {"table": "v"}], ids=str)
def test_an_enum_declares_an_order(open_store, kind, strategy, rows):
    database, values = open_store(kind), "('no training', 'job''s training')"
    if kind not in MYSQL:
        database.sql(f"CREATE TYPE arm AS ENUM {values}")
    database.sql(
        f"CREATE TABLE t (g {f'ENUM{values}' if kind in MYSQL else 'arm'}, y INTEGER)",
        "INSERT INTO t VALUES ('job''s training', 7), ('no training', 1), ('no training', 3), ('job''s training', 9)",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    fit = sr.fit("y ~ g", database.location, strategy=strategy, **rows)
    assert dict(fit.coef) == approx({"Intercept": 2, "g[T.job's training]": 6})


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.usefixtures("summation")
def test_a_categorical_of_numbers_is_dummies(tmp_path, kind):
    frame = FRAME.assign(k=FRAME.year.astype(kind).astype("category"))
    oracle = smf.ols("y ~ k", frame).fit()
    for source, options in as_sources(frame, tmp_path):
        fit = sr.fit("y ~ k", source, **options)
        assert_matches(fit, oracle.params, oracle.bse)
    found = sr.predict(fit, tmp_path / "t.parquet").read_all()["prediction"]
    assert found.to_pylist() == approx(oracle.fittedvalues.tolist())


@pytest.mark.parametrize("zone", ["America/New_York", "+05:30"])
def test_parts_of_a_date_are_taken_in_the_columns_zone(tmp_path, zone):
    frame = ZONED.assign(t=ZONED.t.dt.tz_convert(zone))
    formula = 'y ~ hour(t) + weekday(t) + I(t >= "2024-03-20")'
    expected = sr.fit(formula, frame.assign(t=frame.t.dt.tz_localize(None)))
    for source, options in as_sources(frame, tmp_path):
        assert_fits_agree(fit := sr.fit(formula, source, **options), expected)
    fit.save(tmp_path / "m.sreg")
    in_utc = sr.predict(sr.load(tmp_path / "m.sreg"), frame.assign(t=frame.t.dt.tz_convert("UTC"))).read_all()
    assert in_utc["prediction"] == sr.predict(fit, frame).read_all()["prediction"]
    with pytest.raises(sr.DataError, match="no time zone here"):
        sr.predict(fit, frame.assign(t=frame.t.dt.tz_localize(None)))
    with pytest.raises(sr.UsageError, match="time zones"):
        sr.merge(fit, sr.fit(formula, frame.assign(t=frame.t.dt.tz_convert("UTC"))))
    with pytest.raises(sr.UsageError, match="time zones"):
        sr.merge(
            *(sr.fit_by("y ~ x", frame.assign(t=frame.t.dt.tz_convert(each)), "hour(t)") for each in (zone, "UTC"))
        )


@pytest.mark.parametrize("options", [{}, {"query": "FROM data", "vcov": "HC1"}], ids=str)
def test_a_partition_is_a_day_in_the_columns_zone(tmp_path, options):
    fit = sr.refresh(tmp_path / "m.sreg", "y ~ x", ZONED, partition="t", window=2, **options).fit
    assert fit.n == ZONED.t.dt.date.value_counts().sort_index().iloc[-2:].sum()


@pytest.mark.parametrize("kind", ["duckdb", "postgresql"])
@pytest.mark.parametrize("zone", ["America/New_York", "+05:30"])
def test_a_view_uses_the_models_zone(open_store, kind, zone):
    fit = sr.fit("y ~ hour(t)", ZONED.assign(t=ZONED.t.dt.tz_convert(zone)))
    (database := open_store(kind)).sql("CREATE TABLE t AS SELECT CAST('2024-07-01 02:40:00+00' AS TIMESTAMPTZ) AS t")
    hour = pd.Timestamp("2024-07-01 02:40Z").tz_convert(zone).hour
    found = database.sql(sr.scoring_sql(fit, database.location, keep=[])).prediction[0]
    assert found == approx(fit.coef["Intercept"] + hour * fit.coef["hour(t)"])


def test_a_sessions_zone_is_not_the_columns(strategy):
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'Asia/Tokyo'")
    connection.from_arrow(arrow(ZONED)).create("t")
    expected = sr.fit("y ~ hour(t)", ZONED.assign(t=ZONED.t.dt.tz_convert("UTC")))
    assert_fits_agree(sr.fit("y ~ hour(t)", connection, strategy=strategy), expected)


def test_long_decimal_ids_have_their_own_names():
    ids = [decimal.Decimal(10**30 + at % 2) for at in range(4)]
    assert list(sr.fit("y ~ 0 + C(id)", {"id": ids, "y": BASE["y"]}).coef) == [f"C(id)[{each}]" for each in ids[:2]]


@pytest.mark.parametrize(
    ("kind", "column"), [("duckdb", "BIGNUM"), ("duckdb", "UHUGEINT"), ("postgresql", "NUMERIC")], ids=lambda each: each
)
def test_ids_beyond_a_decimal_are_distinct_and_readable(open_store, kind, column, strategy):
    ids = [3 * 10**38 + at % 2 for at in range(4)]
    (database := open_store(kind, strategy)).sql(
        f"CREATE TABLE t (id {column}, y INTEGER)",
        "INSERT INTO t VALUES " + ", ".join(f"('{each}', {y})" for each, y in zip(ids, BASE["y"], strict=True)),
    )
    fit = database.fit("y ~ 0 + C(id)")
    assert dict(fit.coef) == approx({f"C(id)[{ids[0]}]": 3.5, f"C(id)[{ids[1]}]": 4.5})


def test_sqlite_timestamps_differ_below_a_millisecond(open_store, strategy):
    moments = [dt.datetime(1970, 1, 1, 23, 59, 59, 999_600 + 100 * (at % 2)) for at in range(4)]
    database = open_store("sqlite", strategy).put(rows := {"t": moments, "y": BASE["y"]})
    for formula in ("y ~ C(t)", "y ~ 0 + hour(t)", "y ~ 0 + t"):
        assert_fits_agree(fit := database.fit(formula), sr.fit(formula, rows), 1e-12)
        assert database.sql(sr.scoring_sql(fit, database.location)).prediction.notna().all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"by": "g"}, {"cluster": "g"}], ids=str)
def test_two_unicode_spellings_of_one_level_are_refused(store, options):
    frame = FRAME.assign(g=FRAME.a.replace({"west": "Orléans"}))
    frame.loc[0, "g"] = unicodedata.normalize("NFD", "Orléans")
    with pytest.raises(sr.DataError, match=r"two Unicode spellings.*nfc_normalize"):
        store.put(frame).fit("y ~ x" if options else "y ~ g", **options)
    assert len(sr.fit("y ~ g", frame, query="SELECT y, nfc_normalize(g) AS g FROM data").coef) == 3


@pytest.mark.slow
@pytest.mark.parametrize("words", [("No", "Yes"), ("n", "Y")])
@pytest.mark.usefixtures("summation")
def test_a_logit_of_yes_and_no(store, words):
    rows = FRAME.assign(bought=np.array(words)[FRAME.hit])
    fit = store.put(rows).fit("bought ~ x", family="binomial", strategy="auto")
    oracle = smf.logit("hit ~ x", FRAME).fit(disp=0, tol=1e-12)
    assert_matches(fit, oracle.params, oracle.bse, 1e-6)
    assert "Event: bought = Yes" in str(fit)
    residuals = approx(oracle.resid_response.tolist(), abs=1e-7)
    assert sr.predict(fit, store.source, **store.rows).read_all()["residual"].to_pylist() == residuals
    if store.rows:
        assert store.sql(sr.scoring_sql(fit, store.source)).residual.tolist() == residuals


def test_a_third_answer_is_refused():
    with pytest.raises(sr.DataError, match=r"'Maybe'.*I\(y =="):
        sr.fit("y ~ x", {"x": BASE["x"], "y": ["Yes", "No", "Maybe", "No"]}, family="binomial")


INDEXES = {
    "shuffled": lambda rows: rows.sample(frac=1, random_state=0),
    "sliced": lambda rows: rows[100::2],
    "named": lambda rows: rows.set_index(rows.index.map("row {}".format).rename("id")),
    "two levels": lambda rows: rows.set_index(["a", rows.index[::-1]]),
    "periods": lambda rows: rows.set_index(pd.period_range("2000-01", periods=len(rows), freq="M", name="month")),
    "bins": lambda rows: rows.set_index(pd.CategoricalIndex(pd.cut(rows.index, 600))),
    "like a column": lambda rows: rows.set_index(rows.index[::-1].rename("x")),
}


@pytest.mark.parametrize("options", [{}, {"keep": []}, {"where": "hit = 1"}], ids=str)
@pytest.mark.parametrize("index", INDEXES)
def test_predictions_come_back_with_the_frames_index(index, options):
    fit, frame = sr.fit("y ~ x", FRAME), INDEXES[index](FRAME)
    found = sr.predict(fit, frame, batch_rows=64, **options).read_pandas()["prediction"]
    expected = (fit.coef["Intercept"] + fit.coef["x"] * frame.x)[frame.hit >= ("where" in options)]
    pd.testing.assert_series_equal(found, expected.rename("prediction"), check_index=False)
    assert (list(found.index), found.index.names) == (list(expected.index), expected.index.names)


def test_predictions_of_a_parquet_file_have_its_index(tmp_path):
    (frame := INDEXES["shuffled"](FRAME)).to_parquet(path := tmp_path / "t.parquet")
    assert sr.predict(sr.fit("y ~ x", FRAME), path).read_pandas().index.equals(frame.index)
