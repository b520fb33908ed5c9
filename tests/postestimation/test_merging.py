"""Merged shards equal the fit of all their rows."""

import numpy as np
import pytest

import streamreg as sr
from tests.support import assert_fits_agree, assert_matches, sample

FRAME = sample(400)[["y", "x", "a", "b", "w", "firm"]].assign(id=range(400), day=np.arange(400) // 40)
FORMULA = "y ~ x + a"


def test_merging_shards(tmp_path):
    shards = [FRAME[FRAME.a != "north"], FRAME[FRAME.a == "north"][FRAME.columns[::-1]]]
    for at, shard in enumerate(shards):
        sr.fit_by(FORMULA, shard, "b", weights="w").save(tmp_path / f"{at}.sreg")
    merged = sr.merge(tmp_path / "0.sreg", sr.load(tmp_path / "1.sreg"))
    assert_fits_agree(merged, sr.fit_by(FORMULA, FRAME, "b", weights="w"))
    halves = [sr.fit("y ~ x | w ~ id", part) for part in (FRAME[:200], FRAME[200:])]
    whole = sr.fit("y ~ x | w ~ id", FRAME)
    assert_matches(sr.merge(*halves), whole.coef, whole.se)
    for fits, message in (
        ([tmp_path / "0.sreg"] * 2, "twice"),
        ([merged, tmp_path / "1.sreg"], "twice"),
        ([merged, whole], "differ in the formula"),
        ([sr.fit(FORMULA, shard, vcov="HC1") for shard in shards], "robust errors"),
        ([sr.fit("y ~ x | b", shard) for shard in shards], "fixed effects"),
    ):
        with pytest.raises(sr.UsageError, match=message):
            sr.merge(*fits)


def test_how_the_rows_were_split_is_no_part_of_a_model(tmp_path):
    validated = sr.cross_validate("y ~ x + a", FRAME[:150], folds=2, fold_key="id").fit
    refreshed = sr.refresh(tmp_path / "m.sreg", "y ~ x + a", FRAME[150:300], partition="day").fit
    assert_fits_agree(sr.merge(validated, refreshed, sr.fit("y ~ x + a", FRAME[300:])), sr.fit("y ~ x + a", FRAME))


def test_shards_whose_columns_come_in_another_order():
    rows = FRAME[["y", "x", "w", "a"]]
    merged = sr.merge(sr.fit("y ~ .", rows[:200]), sr.fit("y ~ .", rows[200:][["a", "w", "x", "y"]]))
    assert_fits_agree(merged, sr.fit("y ~ .", rows))
