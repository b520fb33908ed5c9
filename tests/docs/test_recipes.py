"""The recipes in sql/ run in every database."""

import datetime as dt
from pathlib import Path

import pytest
from pytest import approx

import streamreg as sr

pytestmark = pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")


def test_the_recipes(database):
    def recipe(name):
        text = (Path(__file__).parents[2] / "sql" / name).read_text()
        return database.sql(*(statement for statement in text.split(";\n") if statement.strip()))

    recipe("sample_data.sql")
    fit = sr.fit("units ~ price", database.source, table="sales")
    sums = recipe("sufficient_statistics.sql").iloc[0].astype(float)
    assert [sums.n, sums.intercept, sums.slope, sums.r2] == approx([fit.n, *fit.coef.values(), fit.r2])
    sr.write_results(
        sr.fit("units ~ price + region", database.source, table="sales"),
        database.source,
        "demand",
        run_at=dt.datetime(2024, 1, 1),
    )
    sr.write_results(fit, database.source, "demand", if_exists="append")
    scored = recipe("scoring_view.sql")
    assert scored.prediction.tolist() == approx(
        sr.predict(fit, scored[["price"]].astype(float)).read_all()["prediction"].to_pylist()
    )
    latest = recipe("dashboard.sql").set_index("term")
    assert latest.estimate.to_dict() == approx(dict(fit.coef))
    assert latest.moved_by.notna().all()
