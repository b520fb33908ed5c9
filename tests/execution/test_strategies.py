"""Which strategy runs, and that the answer does not depend on it."""

import duckdb
import numpy as np
import pytest

import streamreg as sr
from tests.support import assert_fits_agree, digits, exact_least_squares, sample

FRAME = sample()


@pytest.mark.usefixtures("summation")
def test_a_nearly_perfect_fit(store):
    random = np.random.default_rng(1)
    x = random.normal(size=500)
    y = 1 + 2 * x + 1e-9 * random.normal(size=500)
    store.put({"x": x, "y": y})
    if store.strategy == "sql":
        with pytest.raises(sr.DataError, match=r"nearly perfect.*stream"):
            store.fit("y ~ x")
    fit = store.fit("y ~ x", strategy="auto")
    assert digits(fit.se.values(), exact_least_squares([x * 0 + 1, x], y)[1]) > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "frequency": "f"},
        {"vcov": "HC1", "weights": "w"},
        {"cluster": ["firm", "year"], "frequency": "f"},
        {"by": ["b", "f"]},
    ],
    ids=str,
)
def test_every_source_agrees_with_the_frame(store, options):
    frame = sample()
    frame.loc[::17, "x"], frame.loc[::29, "a"] = None, None
    formula = "y ~ x * a + log(p) + year + C(hit) | d ~ z + v"
    expected = (sr.fit_by if "by" in options else sr.fit)(formula, frame[frame.w > 0.7], **options)
    assert_fits_agree(store.put(frame).fit(formula, where="w > 0.7 -- a comment", **options), expected)


def test_a_source_that_changes_between_passes_is_an_error(tmp_path):
    path = tmp_path / "t.parquet"
    FRAME.to_parquet(path)

    def change(rows):
        if not (tmp_path / "done").exists():
            (tmp_path / "done").touch()
            FRAME.assign(y=FRAME.y + 1).to_parquet(tmp_path / "new")
            (tmp_path / "new").replace(path)

    with pytest.raises(sr.SourceError, match="changed"):
        sr.fit("y ~ x", path, vcov="HC1", progress=change)


@pytest.mark.slow
def test_auto_groups_a_large_discrete_parquet_file(tmp_path):
    duckdb.sql(
        "COPY (SELECT i % 5 AS a, i % 7 AS b, i % 3 AS c, i % 997 AS y FROM range(5000000) t(i)) TO "
        f"'{tmp_path}/t.parquet'"
    )
    fit = sr.fit("y ~ a + b + c", tmp_path)
    assert fit.strategy == "sql"
    assert_fits_agree(fit, sr.fit("y ~ a + b + c", tmp_path, strategy="stream"))
