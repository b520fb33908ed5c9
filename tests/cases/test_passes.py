"""Every pass of a fit sees the same rows, whatever the users' SQL does."""

import os

import duckdb
import numpy as np
import pyarrow.dataset
import pytest
from pytest import approx

import streamreg as sr
from tests.support import DATABASES, MYSQL, arrow, assert_fits_agree, sample

FRAME = sample(3000)
MODELS = [
    ("y ~ x | firm + year", {"cluster": "firm"}),
    ("y ~ x + a", {"vcov": "HC1"}),
    ("y ~ x", {"cluster": "firm"}),
    ("hit ~ x", {"family": "binomial"}),
    ("log(p) ~ x", {"smearing": True, "by": "a", "vcov": "HC3"}),
]
COIN = {
    "duckdb": "random() < 0.5",
    "postgresql": "random() < 0.5",
    "sqlite": "random() < 0",
    **dict.fromkeys(MYSQL, "rand() < 0.5"),
}


def fit(formula, source, **options):
    return (sr.fit_by if "by" in options else sr.fit)(formula, source, **options)


def shuffled(seed):
    """As many rows as FRAME, and the same values in each column."""
    return FRAME.assign(y=FRAME.y.sample(frac=1, random_state=seed).to_numpy(), p=FRAME.p[::-1].to_numpy())


class Changing:
    """An Arrow stream that has other rows each time that DuckDB scans it."""

    def __init__(self):
        self.runs = []

    def __arrow_c_schema__(self):
        return arrow(FRAME).schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema=None):
        def batches():
            self.runs.append(shuffled(len(self.runs)).assign(x=np.roll(FRAME.x, len(self.runs))))
            yield from arrow(self.runs[-1]).to_batches()

        return pyarrow.RecordBatchReader.from_batches(arrow(FRAME).schema, batches()).__arrow_c_stream__()


@pytest.mark.slow
@pytest.mark.parametrize("rows", [{"table": "v"}, {"query": "FROM v"}], ids=str)
@pytest.mark.parametrize(("formula", "options"), MODELS, ids=str)
def test_a_view_that_changes_gives_the_fit_of_one_run(formula, options, rows):
    connection, stream = duckdb.connect(), Changing()
    connection.register("v", stream)
    found = fit(formula, connection, **rows, **options)
    assert_fits_agree(found, fit(formula, stream.runs[-1], **options))


def test_the_report_is_of_one_run():
    connection, stream, model = duckdb.connect(), Changing(), sr.fit("y ~ x", FRAME)
    connection.register("v", stream)
    found = sr.diagnose(model, connection, table="v")
    expected = sr.diagnose(model, stream.runs[-1])
    assert found.tests["statistic"].to_pylist() == approx(expected.tests["statistic"].to_pylist())


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows",
    [{"query": "select * from raw qualify row_number() over (partition by id) = 1"}, {"table": "sampled"}],
    ids=["duplicates", "sample"],
)
def test_duckdb_chooses_other_rows_each_time(open_store, rows):
    database = open_store("duckdb")
    database.sql(
        """CREATE TABLE raw AS SELECT id, f, sin(i) AS x, sin(i) + 1e7 * cos(f) + cos(i * 1e0 * i) AS y
        FROM (SELECT i, hash(i) % 500000 AS id, hash(i, 1) % 150000 AS f FROM range(1500000) t(i))""",
        "CREATE VIEW sampled AS FROM raw USING SAMPLE 300000 ROWS",
    )
    found = sr.fit("y ~ x | f", database.location, cluster="f", **rows)
    assert (found.coef["x"], found.se["x"]) == (approx(1, abs=0.02), approx(0.002, abs=0.001))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"vcov": "HC1"}, {"cluster": "firm"}, {}], ids=str)
@pytest.mark.parametrize("changing", ["x", "g"])
@pytest.mark.parametrize("kind", DATABASES)
def test_sums_in_sql_of_a_view_that_changes(open_store, kind, changing, options):
    database = open_store(kind).put(FRAME)
    x, g = (f"CASE WHEN {COIN[kind]} THEN 1 ELSE 0 END" if name == changing else "hit" for name in "xg")
    database.sql(f"CREATE VIEW v AS SELECT firm, z AS y, x + {x} AS x, {g} AS g FROM t")
    if options or (changing == "x" and kind not in ("duckdb", "postgresql")):  # there, one query is one run
        with pytest.raises(sr.SourceError, match=r"changed between two queries.*'stream'"):
            sr.fit("y ~ x + C(g)", database.location, table="v", strategy="sql", **options)
    found = sr.fit("y ~ x + C(g)", database.location, table="v", **options)
    assert found.n == 3000
    assert found.strategy == "stream" or not options


@pytest.mark.parametrize("kind", DATABASES)
def test_sums_in_sql_keep_a_random_category_with_its_own_rows(open_store, kind):
    database = open_store(kind).put(FRAME)
    database.sql(f"CREATE VIEW v AS SELECT z AS y, x, CASE WHEN {COIN[kind]} THEN 1 ELSE 0 END AS g FROM t")
    for _ in range(10):
        fit = sr.fit("y ~ x + C(g)", database.location, table="v", strategy="sql")
        assert (fit.n, list(fit.coef)) == (3000, ["Intercept", "x", "C(g)[T.1]"])


@pytest.mark.parametrize("kind", DATABASES)
def test_a_random_column_has_one_value_in_each_row(open_store, kind):
    database, noise = open_store(kind).put(FRAME), f"CASE WHEN {COIN[kind]} THEN 0 ELSE 2 END"
    fit = sr.fit("y ~ x", database.location, query=f"SELECT 2 * x + z / 9 AS y, x + {noise} AS x FROM t")
    assert fit.coef["x"] == approx(1, abs=0.1)  # half of x's variance is noise


@pytest.mark.parametrize("rows", [{"query": "select * from data"}, {"where": "x > -9"}, {}], ids=str)
def test_a_file_that_is_replaced_between_passes(tmp_path, rows):
    FRAME.to_parquet(path := tmp_path / "t.parquet")
    shuffled(1).to_parquet(other := tmp_path / "other.parquet")

    def replace(_):
        if other.exists():
            os.replace(other, path)

    try:
        found = sr.fit("y ~ x", path, vcov="HC1", progress=replace, **rows)
    except sr.SourceError as error:
        assert "changed" in str(error)
    else:
        assert_fits_agree(found, sr.fit("y ~ x", shuffled(1), vcov="HC1"))


def test_a_file_that_is_replaced_between_queries(tmp_path, monkeypatch):
    FRAME.to_parquet(path := tmp_path / "t.parquet")
    from streamreg.execution.in_database import SqlExecutor

    original = SqlExecutor.moments
    monkeypatch.setattr(SqlExecutor, "moments", lambda *given: (original(*given), shuffled(1).to_parquet(path))[0])
    with pytest.raises(sr.SourceError, match="changed"):
        sr.fit("y ~ x", path, vcov="HC1", strategy="sql")


def test_a_dataset_that_is_rewritten_between_passes(tmp_path):
    FRAME.to_parquet(path := tmp_path / "t.parquet")
    with pytest.raises(sr.SourceError):
        sr.fit("y ~ x", pyarrow.dataset.dataset(path), vcov="HC1", progress=lambda _: shuffled(1).to_parquet(path))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": "firm"}, {"by": "b"}], ids=str)
@pytest.mark.parametrize("name", ["randomized", "current_price", "sample_limit"])
def test_no_name_makes_a_condition_volatile(store, name, options):
    rows = FRAME[:600].assign(**{name: FRAME.hit, "x": FRAME.x.mask(FRAME.f == 3)})
    found = store.put(rows).fit("y ~ x + a", where=f"{name} = 1", **options)
    assert found.strategy == store.strategy
    assert_fits_agree(found, fit("y ~ x + a", rows[rows[name] == 1], **options))


@pytest.mark.parametrize("where", ["x > avg(x) OVER ()", "row_number() OVER\n/* all */ () < 9", "max(x) > 0"])
def test_a_condition_on_a_file_tests_each_row_by_itself(where):
    with pytest.raises(sr.SourceError, match="use `query`"):
        sr.fit("y ~ x", FRAME, where=where)


def test_text_in_a_condition_is_not_sql():
    assert sr.fit("y ~ x", FRAME, where="a <> 'over (and out)'").n == 3000
