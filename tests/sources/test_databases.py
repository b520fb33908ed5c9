"""The types and collations of real servers and drivers."""

import numpy as np
import pytest
import sqlalchemy as sa
from pytest import approx

import streamreg as sr
from tests.support import assert_fits_agree, sample


def test_levels_that_a_collation_would_merge(database, strategy):
    kind = {
        "sqlite": "TEXT COLLATE NOCASE",
        "duckdb": "VARCHAR COLLATE NOCASE",
        "postgresql": "TEXT COLLATE loose",
    }.get(database.kind, "VARCHAR(9)")
    if database.kind == "postgresql":
        database.sql("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    rows = ", ".join(f"('{level}', {y + 10 * at})" for at, level in enumerate(["A", "a", "a ", "á"]) for y in (1, 3))
    database.sql(f"CREATE TABLE t (g {kind}, y INTEGER)", f"INSERT INTO t VALUES {rows}")
    fit = database.fit("y ~ g", strategy=strategy, vcov="HC0")
    assert dict(fit.coef) == approx({"Intercept": 2, "g[T.a]": 10, "g[T.a ]": 20, "g[T.á]": 30})
    assert sorted(database.sql(sr.scoring_sql(fit, database.source)).prediction) == approx(
        [2, 2, 12, 12, 22, 22, 32, 32]
    )


@pytest.mark.parametrize(
    ("kind", "column", "values"),
    [
        ("postgresql", "REAL", [1234567.875, 0.5]),
        ("mariadb", "FLOAT", [1234567.875, 0.5]),
        ("duckdb", "FLOAT", [1234567.875, 0.5]),
        ("mariadb", "DOUBLE(10, 2)", [0.25, 0.75]),
        ("mariadb", "DOUBLE", [1e-60, 3e-60]),
        ("mariadb", "BIGINT UNSIGNED", [2**63, 2**62]),
        ("postgresql", "NUMERIC", [0.125, 1e20]),
        ("postgresql", "BIGINT", [2**62, 2**61]),
        ("mariadb", "DECIMAL(12, 3)", [0.125, 7]),
        ("postgresql", "NUMERIC(12, 3)", [0.125, 7]),
        ("sqlite", "DECIMAL", [1, 2.5]),
        ("sqlite", "INTEGER", [2**62, 2**61]),
        ("mariadb", "BIT(3)", [1, 5]),
        ("mariadb", "YEAR", [2001, 2020]),
        ("mysql", "FLOAT", [1234567.875, 0.5]),
        ("mysql", "DOUBLE(10, 2)", [0.25, 0.75]),
        ("mysql", "BIGINT UNSIGNED", [2**63, 2**62]),
        ("mysql", "BIT(3)", [1, 5]),
    ],
)
def test_values_arrive_whole(open_store, strategy, kind, column, values):
    database, x = open_store(kind, strategy), values * 2
    database.sql(
        f"CREATE TABLE t (x {column}, y INTEGER)",
        "INSERT INTO t VALUES " + ", ".join(f"({a}, {b})" for a, b in zip(x, [2, 3, 5, 7], strict=True)),
    )
    expected = {"x": np.array(x, float), "y": [2, 3, 5, 7]}
    for formula in ("y ~ x", "y ~ I(x * x / 3)"):
        assert_fits_agree(database.fit(formula), sr.fit(formula, expected), 1e-12)
    fit = database.fit("y ~ C(x)")
    assert abs(list(fit.coef.values())[1]) == approx(1.5)
    found = sr.predict(fit, database.source).read_all()
    assert (list(map(float, found["x"].to_pylist())), found["prediction"].to_pylist()) == (
        list(map(float, x)),
        approx([3.5, 5] * 2),
    )


def test_postgresql_types_and_settings(open_store, strategy):
    database = open_store("postgresql", strategy)
    database.sql(
        "CREATE TYPE size AS ENUM ('small', 'large')",
        """CREATE TABLE t AS
        SELECT i / 7.0::float8 AS x, sin(i) AS y, (ARRAY['small', 'large'])[1 + i % 2]::size AS size,
               chr(97 + i % 3)::char(4) AS code, md5((i % 5)::text)::uuid AS id, i % 4 = 0 AS flag,
               i * i * interval '1 hour' AS wait, timestamptz '2024-03-10 00:00+00' + i * interval '1 hour' AS at,
               '{}'::jsonb AS extra
        FROM generate_series(1, 48) AS i""",
    )
    url = database.location + "?options=-c%20extra_float_digits%3D-5"
    formula = "y ~ x + size + code + id + flag + wait + hour(at)"
    fit = sr.fit(formula, url, strategy=strategy)
    rows = sr.predict(fit, url).read_all()
    assert rows["at"][0].as_py().hour == 1
    assert {"size[T.large]", "code[T.b]"} < set(fit.coef)
    assert fit.stats.xtx[0, 1] == approx(48 * 49 / 14, rel=1e-15)
    for source in (rows, sa.create_engine(url.replace("psycopg", "psycopg2"))):
        assert_fits_agree(fit, sr.fit(formula, source))
    assert database.sql(sr.scoring_sql(fit, url)).sort_values("x").prediction.tolist() == approx(
        rows["prediction"].to_pylist()
    )


@pytest.mark.parametrize("value", ["12abc", "NA", ""])
@pytest.mark.parametrize("position", [0, 3000])
def test_sqlite_text_in_a_numeric_column(open_store, strategy, value, position):
    database = open_store("sqlite", strategy).put(sample(3001))
    database.sql(f"UPDATE t SET x = '{value}' WHERE rowid = {position + 1}")
    with pytest.raises(sr.DataError, match=f"'{value}'"):
        database.fit("y ~ x")


def test_sqlite_types_that_change_late(open_store):
    database = open_store("sqlite")
    database.sql(
        "CREATE TABLE t (x, y, g)",
        "INSERT INTO t VALUES " + ", ".join(f"(NULL, {at}, {at % 2})" for at in range(1500)),
        "INSERT INTO t VALUES (1, 2, 0.5), (2, 3, 0.5), (3.5, 5, 1)",
    )
    assert database.fit("y ~ x").stats.xtx[0, 1] == 6.5
    assert "C(g)[T.0.5]" in database.fit("y ~ C(g)").coef
