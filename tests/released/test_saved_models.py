"""What a release saved opens whole, and gives what it gave then."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.released import models

pytestmark = pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
FOLDER = Path(__file__).parent / "v1"


@pytest.mark.parametrize("name", models.NAMES)
def test_a_saved_model_gives_what_it_gave(name):
    found, expected = models.observe(name, FOLDER), json.loads((FOLDER / f"{name}.json").read_text())
    rows = pd.read_parquet(FOLDER / "rows.parquet")[:12]
    for answers in (found, expected):
        answers["sql"] = models.run_sql(answers["sql"], rows)  # the text may change, and its result may not
    assert list(found) == list(expected)
    for what, table in expected.items():
        assert list(found[what]) == list(table), what
        for column, values in table.items():
            close = [pytest.approx(each, rel=1e-8, abs=1e-10) if isinstance(each, float) else each for each in values]
            assert found[what][column] == close, (what, column)
