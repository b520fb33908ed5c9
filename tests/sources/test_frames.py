"""Frames and streams in memory."""

import datetime as dt
import decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pytest
from pytest import approx

import streamreg as sr
from tests.support import BASE, arrow, assert_fits_agree, sample

FRAME = sample()
FORMULA = "y ~ x + a"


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
