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
