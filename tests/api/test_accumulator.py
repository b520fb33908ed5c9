"""Fitting batch by batch."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

import streamreg as sr
from tests.support import BASE, assert_fits_agree, sample


def test_accumulators_merge_and_survive_a_bad_batch():
    accumulator = sr.Accumulator("y ~ x").merge(sr.Accumulator("y ~ x"))
    with pytest.raises(sr.DataError, match="no rows"):
        accumulator.finalize()
    accumulator.update(pa.record_batch(BASE).slice(0, 0)).update(pa.record_batch(BASE).slice(0, 1))
    with pytest.raises(sr.DataError, match="infinite"):
        accumulator.update({"x": [1.0, 2], "y": [1, np.inf]})
    rest = sr.Accumulator("y~x").update(pd.DataFrame(BASE)[["y", "x"]][1:])
    assert_fits_agree(accumulator.merge(rest).finalize(), sr.fit("y ~ x", BASE))


def test_batches_whose_columns_are_empty_are_dropped():
    frame, accumulator = sample(), sr.Accumulator("y ~ x + a")
    for batch in (
        {"y": [], "x": [], "a": []},
        frame[:3].assign(a=np.nan),
        frame,
        {"y": [1.0], "x": [None], "a": [None]},
        frame[:2].assign(a=np.nan),
    ):
        accumulator.update(batch)
    fit = accumulator.finalize()
    assert (fit.n_dropped, fit.dropped) == (6, {"x": 1, "a": 6})
    assert dict(fit.coef) == approx(dict(sr.fit("y ~ x + a", frame).coef))


def test_dates_and_numbers_are_not_interchanged():
    dated = {"x": pa.array([1, 2, 3, 4], pa.date32()), "y": BASE["y"]}
    with pytest.raises(sr.DataError, match="date values in the model"):
        sr.predict(sr.fit("y ~ x", dated), {"x": [20240105]})
    with pytest.raises(sr.DataError, match="date values here"):
        sr.Accumulator("y ~ x").update(BASE).update(dated)
