"""Options that make no sense are refused by name."""

import numpy as np
import pytest

import streamreg as sr
from tests.support import sample

FRAME = sample()
FORMULA = "y ~ x + a"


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


def test_a_warning_points_at_the_users_line(tmp_path):
    fit, rows = sr.fit(FORMULA, FRAME, weights="w"), FRAME[["x"]].assign(a="east")
    with pytest.warns(sr.StreamregWarning) as caught:
        sr.predict(fit, rows, interval="prediction").read_all()
        sr.write_predictions(fit, rows, tmp_path / "out.csv", interval="prediction")
    assert [each.filename for each in caught] == [__file__] * 4


def test_a_url_in_place_of_a_group_keeps_its_password():
    with pytest.raises(KeyError) as caught:
        sr.fit_by(FORMULA, FRAME, "b")["postgresql://me:hunter2@host/db"]
    assert "hunter2" not in str(caught.value)
