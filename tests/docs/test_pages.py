"""The examples in the README and the docs run, and their links lead somewhere."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import duckdb
import pytest

import streamreg as sr

ROOT = Path(__file__).parents[2]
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


@pytest.mark.slow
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
