"""Sums that the database makes."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import streamreg as sr
from tests.support import SERVERS, assert_fits_agree, sample

FRAME = sample()


@pytest.mark.slow
def test_more_sums_than_a_select_list_holds(database):
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(300, 66)), columns=["y", *(f"x{at}" for at in range(65))]
    )
    frame["g"], frame.loc[5, "x9"] = frame.index % 2, None
    database.put(frame)
    assert_fits_agree(database.fit("y ~ . - g + C(g)", strategy="sql"), sr.fit("y ~ . - g + C(g)", frame))


def test_few_values_are_grouped(database):
    frame = sample(3000)
    frame.loc[2999, "x"] = None
    database.put(frame)
    products, _ = sr.fitting_sql("y ~ f + year + hit + x", database.source)
    keys = [*combinations(["f", "year", "hit"], 2), ("f", "year", "hit")]
    assert len(database.sql(products)) in {len(frame.drop_duplicates(each)) for each in keys}  # a row for each cell
    assert_fits_agree(database.fit("y ~ f + year + hit + x", strategy="sql"), sr.fit("y ~ f + year + hit + x", frame))


def test_incomplete_rows_after_a_clean_start(database):
    frame = sample(5000)
    frame.loc[4990, "x"] = frame.loc[4995, "a"] = None
    assert_fits_agree(
        database.put(frame).fit("y ~ x + a", strategy="sql", vcov="HC1"), sr.fit("y ~ x + a", frame, vcov="HC1")
    )


@pytest.mark.parametrize("kind", SERVERS)
def test_auto_sums_on_a_server_and_streams_when_it_must(open_store, kind):
    frame = FRAME.assign(copy=FRAME.x + 1e-9 * FRAME.z, tiny=FRAME.x.mask(FRAME.index == 5, 1e-200))
    database = open_store(kind, "auto").put(frame)
    assert database.fit("y ~ x + z").strategy == "sql"
    assert database.fit("y ~ x + copy").strategy == "stream"
    assert_fits_agree(database.fit("y ~ tiny"), sr.fit("y ~ tiny", frame))


def test_any_other_dialect_streams(open_store):
    engine = sa.create_engine(open_store("postgresql").put(FRAME).location)
    engine.dialect.name = "something_else"
    fit = sr.fit("y ~ x + a", engine, where="a <> '50%:x'", cluster="firm")
    assert fit.strategy == "stream"
    assert_fits_agree(fit, sr.fit("y ~ x + a", FRAME, cluster="firm"))
    with pytest.raises(sr.UsageError, match="not for 'something_else'"):
        sr.fit("y ~ x", engine, strategy="sql")
