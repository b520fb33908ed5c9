"""Coefficients over time."""

import numpy as np
import pytest
from pytest import approx

import streamreg as sr
from tests.support import sample

FRAME = sample(400)[["y", "x", "a", "b", "w", "firm"]].assign(id=range(400), day=np.arange(400) // 40)
FORMULA = "y ~ x + a"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.sreg"


def test_coefficients_over_time(path):
    frame = FRAME.assign(a=FRAME.a.mask((FRAME.day > 7) & (FRAME.id % 4 == 0), "aaa"))
    sr.refresh(path, FORMULA, frame[frame.day <= 7], partition="day", window=3)
    result = sr.refresh(path, FORMULA, frame, partition="day", window=3)
    assert result.changes.references == {"a": ("north", "aaa")}
    assert "changed from north to aaa" in str(result.changes)
    on_north = 'y ~ x + C(a, ref="north")'
    before, after = (sr.fit(on_north, frame[frame.day.between(last - 2, last)]).coef["Intercept"] for last in (7, 9))
    assert result.changes.moves.to_pylist()[0]["change"] == approx(after - before)
    for window in (3, None):
        table = sr.load(path).rolling(window).to_pandas()
        assert table.partition.unique().tolist() == list(range(2 if window else 0, 10))
        assert set(table.reference) == {"a = north"}
        for last, rows in table.groupby("partition"):
            expected = sr.fit(on_north, frame[frame.day.between(last - 2 if window else 0, last)])
            assert (
                approx(np.array([list(expected.coef.values()), list(expected.se.values())]))
                == rows[["estimate", "std_error"]].to_numpy().T
            )


def test_a_window_without_the_common_reference_is_not_compared(path):
    frame = FRAME.assign(a=np.where(FRAME.day < 7, FRAME.a, FRAME.a.str.upper()))
    table = sr.refresh(path, FORMULA, frame, partition="day").fit.rolling(1).to_pandas()
    assert table[table.partition == 9].dropna(subset="estimate").term.tolist() == ["x"]
