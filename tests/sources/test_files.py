"""Opening and reading files and sets of them."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

import streamreg as sr
from tests.support import arrow, assert_fits_agree, sample

FRAME = sample()
FORMULA = "y ~ x + a"


@pytest.mark.parametrize(
    "name", ["missing.duckdb", "missing.parquet", "sqlite:///missing.db", "duckdb:///missing.duckdb", "*.csv", "."]
)
def test_a_mistyped_path_creates_nothing(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sr.SourceError, match="Check the path"):
        sr.fit("y ~ x", name)
    assert not list(tmp_path.iterdir())


def test_hive_folders_and_globs(tmp_path, strategy):
    frame = FRAME.assign(a=FRAME.a.replace({"west": "w/e st", "south": None}))
    pq.write_to_dataset(arrow(frame), tmp_path / "set[1]", partition_cols=["a", "year"])
    (tmp_path / "set[1]" / "_SUCCESS").touch()
    expected = sr.fit("y ~ x + a + year", frame[frame.year > 2001])
    for source in (tmp_path / "set[1]", f"{tmp_path}/*/**/*.parquet"):
        assert_fits_agree(sr.fit("y ~ x + a + year", source, where="year > 2001", strategy=strategy), expected)


@pytest.mark.parametrize("files", [2, 40])
def test_parquet_files_of_different_types(tmp_path, files, strategy):
    parts = [FRAME[at::files][["y", "f", "a"]] for at in range(files)]
    parts[-1] = parts[-1].assign(f=parts[-1].f + 0.7, late=parts[-1].y ** 2)
    for at, part in enumerate(parts):
        (part.rename(columns={"a": "A"}) if at == 1 else part).to_parquet(tmp_path / f"{at:02}.parquet", index=False)
    for formula in ("y ~ f + a", "y ~ C(f)", "y ~ late"):
        assert_fits_agree(sr.fit(formula, tmp_path, strategy=strategy), sr.fit(formula, pd.concat(parts)))
    assert sr.predict(sr.fit("y ~ f", tmp_path), tmp_path).read_all()["f"].to_pylist() == pd.concat(parts).f.tolist()


def test_a_damaged_or_versioned_set_is_refused(tmp_path):
    FRAME.to_parquet(tmp_path / "1.parquet")
    (tmp_path / "2.parquet").write_bytes((tmp_path / "1.parquet").read_bytes()[:-100])
    with pytest.raises(sr.SourceError, match=r"2\.parquet"):
        sr.fit(FORMULA, tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(sr.SourceError, match="deleted rows"):
        sr.fit(FORMULA, tmp_path)


def test_a_set_has_each_file_once_and_no_leftovers(tmp_path):
    for name in ("top.parquet", "2024/a.parquet", "_temporary/b.parquet"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        FRAME.to_parquet(tmp_path / name)
    (tmp_path / "latest").symlink_to("2024")
    for source in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**/*.parquet"):
        fit = sr.fit(FORMULA, source)
        assert fit.n == 1200
        if source != f"{tmp_path}/*":
            with pytest.raises(sr.OutputError, match="count twice"):
                sr.write_predictions(fit, source, tmp_path / "2024/scored.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(sr.SourceError, match="deleted rows"):
        sr.fit(FORMULA, f"{tmp_path}/2024/*.parquet")
