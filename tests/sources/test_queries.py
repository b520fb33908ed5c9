"""`query` and `where`."""

import duckdb
import pytest

import streamreg as sr
from tests.support import assert_fits_agree, sample

FRAME = sample()
FORMULA = "y ~ x + a"


def test_query(store):
    name = "t" if store.rows else "data"
    fit = store.put(FRAME).fit(
        "y ~ x",
        query=f"SELECT y, 2 * x AS x FROM {name} WHERE a <> '100%:x';",
        where="x > 0",
        strategy="auto",
        vcov="HC1",
    )
    assert_fits_agree(fit, sr.fit("y ~ x", FRAME[FRAME.x > 0].assign(x=2 * FRAME.x), vcov="HC1"))
    with pytest.raises(sr.SourceError, match="nothing_here"):
        store.fit("y ~ x", where="nothing_here > 0")


def test_where_treats_nan_in_pandas_as_null():
    assert sr.fit("y ~ x", FRAME.assign(z=FRAME.z.mask(FRAME.f == 1).abs()), where="z >= 0").n == (FRAME.f != 1).sum()


@pytest.mark.slow
@pytest.mark.parametrize("where", ["id >= 70000", "id % 10 > 0", "id < 5 OR id % 1000 = 0"])
def test_where_keeps_in_step_with_the_rows(tmp_path, monkeypatch, where):
    monkeypatch.setattr("streamreg.sources.filtered._TESTED_VALUES", 9000)
    frame = sample(80_000).assign(id=range(80_000))
    frame.to_parquet(path := tmp_path / "t.parquet", row_group_size=700)
    assert_fits_agree(
        sr.fit(FORMULA, path, where=where, batch_rows=2000), sr.fit(FORMULA, duckdb.sql(f"FROM '{path}' WHERE {where}"))
    )
