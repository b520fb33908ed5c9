"""Views and scoring SQL give what `predict` gives."""

import datetime as dt

import numpy as np
import pytest
import sqlglot

import streamreg as sr
from streamreg.results.fit import model_of
from streamreg.sql.dialects import named_dialect
from streamreg.sql.expressions import Compiler
from streamreg.sql.sum_queries import SumQueries
from tests.support import sample

pytestmark = pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
ODD = {"north": "o'brien \\ 100% :x", "south": 'a"b`; --'}
FRAME = sample().replace(ODD).rename(columns={"z": "50% :z'"}).assign(total=lambda rows: rows.x + rows.v)
FRAME["day"] = [dt.date(2024, 1, 1 + at % 3) for at in range(600)]
FRAME.loc[::9, "b"] = None
NEW = FRAME[:120].assign(id=range(120))
NEW.loc[1, "x"], NEW.loc[2, "a"], NEW.loc[3, "a"], NEW.loc[4, "p"], NEW.loc[5, "total"] = None, None, "new", -1, 7
NEW.loc[6, "firm"], NEW.loc[7, "b"], NEW.loc[8, "w"], NEW.loc[10, "y"] = 999, "maybe", None, None


@pytest.mark.parametrize(
    ("formula", "options", "wish"),
    [
        ("y ~ x * a + `50% :z'` + log(p) + year + C(day)", {"weights": "w"}, {"interval": "prediction"}),
        ("y ~ x + v + total + a:b + C(x > 0)", {"cluster": ["firm", "year"]}, {"interval": "confidence", "level": 0.8}),
        ("y ~ x + a + year", {"by": ["b", "day"]}, {"interval": "prediction"}),
        ("y ~ x + a | firm", {"by": "hit"}, {"interval": "confidence"}),
        ("y ~ x | firm + year", {}, {"prefix": "fit "}),
        ("y ~ 0 + x | d ~ v", {}, {"interval": "prediction"}),
        ("log(sqrt(p)) ~ x + a", {}, {"scale": "original", "interval": "confidence"}),
        ("log1p(p) ~ x", {"smearing": True, "by": "a"}, {"scale": "original", "interval": "prediction"}),
        ("hit ~ x + a", {"family": "binomial"}, {"interval": "confidence"}),
        ("count ~ x", {"family": "poisson", "offset": "log(p)"}, {}),
    ],
    ids=lambda each: str(each)[:24],
)
def test_a_view_equals_predict(database, formula, options, wish):
    fit = (sr.fit_by if "by" in options else sr.fit)(formula, FRAME, **options)
    sr.create_view(fit, database.put(NEW).source, "scored", table="t", **wish)
    found, expected = database.sql("SELECT * FROM scored ORDER BY id"), sr.predict(fit, NEW, **wish).read_pandas()
    assert list(found.columns) == list(expected.columns)
    added = expected.columns[len(NEW.columns) :]
    assert expected[added[0]].notna().sum() > 90
    np.testing.assert_allclose(found[added].astype(float), expected[added], rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("dialect", ["mssql", "snowflake", "bigquery"])
def test_sql_for_a_dialect_that_is_not_run_parses_and_keeps_its_text(dialect):
    fit = sr.fit("y ~ log(p) + a + weekday(day) + `50% :z'` + day", FRAME, weights="w")
    design = model_of(fit).design
    compiler = Compiler(named_dialect(dialect), {name: (name, kind) for name, kind in design.inputs.items()})
    sums = SumQueries(design, compiler, lambda *_: "sales src", [], [1.5] * len(design.atoms))
    scoring = sr.scoring_sql(fit, dialect=dialect, table="shop.sales", interval="prediction")
    for text in (sums.products()[0].sql, sums.dropped().sql, scoring):
        (tree,) = sqlglot.parse(text, dialect.replace("mssql", "tsql"))
        assert "50% :z'" in {column.name for column in tree.find_all(sqlglot.exp.Column)}
    texts = {node.name for node in tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert {text + named_dialect(dialect).text_end for text in ODD.values()} <= texts
