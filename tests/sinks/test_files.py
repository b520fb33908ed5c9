"""Predictions written to files."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

import streamreg as sr
from tests.support import sample

pytestmark = pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
FRAME, NEW = sample(), sample(200, seed=1)


@pytest.mark.slow
def test_a_failed_write_keeps_the_old_file(tmp_path):
    fit, output = sr.fit("y ~ x", FRAME), tmp_path / "out.parquet"
    sr.write_predictions(fit, NEW, output)
    (tmp_path / "bad.csv").write_text("x,g\n" + "1,a\n" * 100_000 + "1,a,b\n")
    with pytest.raises(sr.SourceError):
        sr.write_predictions(fit, tmp_path / "bad.csv", output)
    assert pq.read_table(output).num_rows == 200
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.csv", "out.parquet"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    sr.write_predictions(
        sr.fit("y ~ x", FRAME), {"x": [-1.0] * 4, "=note": ["=1+1", "@cmd", "-5", "plain"]}, tmp_path / "out.csv"
    )
    assert pd.read_csv(tmp_path / "out.csv")["'=note"].tolist() == ["'=1+1", "'@cmd", "-5", "plain"]
