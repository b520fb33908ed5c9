"""The examples in the README and the docs run, and the table of combinations is true."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import duckdb
import pytest

import streamreg as sr
from tests.support import sample

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED_PROGRAMS = sorted((ROOT / "tests/released").glob("*/programs/*.md"))  # as each release's docs had them
SHOP = """
CREATE TABLE sales AS
SELECT day, store, ['north', 'south', 'west'][1 + store % 3] AS region, promo, price,
       round(exp(6 - 1.3 * ln(price) + 0.2 * (store % 3) + 0.1 * promo::INT + 0.3 * sin(i * i)))::INT AS units
FROM (
  SELECT i, DATE '2024-01-01' + (i // 900)::INT AS day, i % 90 AS store, i % 7 = 0 AS promo,
         if(i % 401 = 0, NULL, 3.5 + 2 * sin(i * 1.1))::DECIMAL(6, 2) AS price
  FROM range(54000) AS t(i)
);
COPY sales TO 'sales.parquet';
COPY (SELECT * EXCLUDE (units) FROM sales WHERE price > 0 LIMIT 100) TO 'new.parquet';
"""


def blocks(page):
    """`python` and `console` blocks are run. A `text` block is the output of the one before it."""
    return re.findall(r"^```(python|console|text)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES + RELEASED_PROGRAMS if blocks(page)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_examples(page, command):
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute(SHOP)
    names, printed = {"sr": sr}, io.StringIO()
    for language, text in blocks(page):
        if language == "python":
            with contextlib.redirect_stdout(printed := io.StringIO()):
                exec(text, names)
        elif language == "text":
            assert printed.getvalue() == text
        else:
            for line in text.splitlines():
                status, _, messages = command(*shlex.split(line)[2:])
                assert status == 0, messages


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in linked.read_text().lower(), anchor


FEATURES = {
    "groups": {"by": "b"},
    "HC1": {"vcov": "HC1"},
    "HC3": {"vcov": "HC3"},
    "cluster": {"cluster": "firm"},
    "one effect": {"effects": " | f"},
    "two effects": {"effects": " | f + a"},
    "instruments": {"instruments": " | d ~ v"},
    "glm": {"family": "poisson"},
    "smearing": {"smearing": True},
    "strategy sql": {"strategy": "sql"},
}


def combinations():
    table = (ROOT / "docs/models.md").read_text().split("## What combines")[1]
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if line.startswith("|")
    )
    return [
        (task, feature, verdict)
        for first, *verdicts in rows
        for task in first.split(", ")
        for feature, verdict in zip(header[1:], verdicts, strict=True)
        if verdict
    ]


@pytest.mark.parametrize(("task", "feature", "verdict"), combinations())
def test_what_combines(tmp_path, task, feature, verdict):
    sample(300).assign(p=lambda rows: rows.p + 1).to_parquet(source := tmp_path / "t.parquet")
    options, scanned = {**FEATURES[feature], **FEATURES.get(task, {})}, []
    formula = "log(p) ~ x + z" + options.pop("effects", "") + options.pop("instruments", "")

    def fit(**more):
        made = (sr.fit_by if "by" in options else sr.fit)(formula, source, **options, **more)
        return made["no"] if verdict == "each" else made

    def refresh(**more):
        return sr.refresh(tmp_path / "m.sreg", formula, source, partition="year", **options, **more).fit

    watched = {"progress": scanned.append}
    tasks = {
        "refresh": lambda: refresh(**watched),
        "rolling": lambda: refresh().rolling(4),
        "merge": lambda: sr.merge(fit(where="year < 2004"), fit(where="year >= 2004")),
        "predict": lambda: sr.predict(fit(), source).read_all(),
        "export": lambda: sr.scoring_sql(fit(), source),
        "report": lambda: sr.diagnose(fit(), source).influence,
        "confidence interval": lambda: sr.predict(fit(), source, interval="confidence", **watched).read_all(),
        "prediction interval": lambda: sr.predict(fit(), source, interval="prediction", **watched).read_all(),
        "wald": lambda: fit().wald("x = 0"),
        "compare": lambda: fit().compare("log(p) ~ x"),
        "submodel": lambda: fit().submodel("log(p) ~ x"),
        "cross-validation": lambda: sr.cross_validate(formula, source, folds=2, **options, **watched),
        **{name: lambda name=name: getattr(fit(), name)() for name in ("vif", "standardized", "anova", "penalize")},
    }
    attempt = tasks.get(task, lambda: fit(**watched))
    if verdict == "no":
        with pytest.raises(sr.UsageError):
            attempt()
        assert not scanned
    else:
        assert attempt()
