"""Data, stores and oracles that the tests share."""

import os
from fractions import Fraction

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

import streamreg as sr

MYSQL = ["mariadb", "mysql"]
SERVERS = ["postgresql", *MYSQL]
DATABASES = ["duckdb", "sqlite", *SERVERS]
SOURCES = [(kind, "stream") for kind in ("arrow", "pandas", "polars", "reader", "csv", "parquet", *DATABASES)]
SOURCES += [(kind, "sql") for kind in ("parquet", *DATABASES)]
BASE = {"x": [1.0, 2, 3, 4], "y": [2.0, 3, 5, 6]}
_SQL_TYPES = {
    "double": sa.Double, "float": sa.Float(24), "int64": sa.BigInteger, "int32": sa.Integer, "bool": sa.Boolean,
    "string": sa.Text, "large_string": sa.Text, "date32[day]": sa.Date, "timestamp[us]": sa.DateTime,
}  # fmt: skip


def skip_or_fail(reason):
    """CI has everything installed, so there a skip would hide a gap."""
    (pytest.fail if os.environ.get("STREAMREG_REQUIRE_ALL") else pytest.skip)(reason)


def arrow(data):
    return pa.Table.from_pandas(data, preserve_index=False) if isinstance(data, pd.DataFrame) else pa.table(data)


class Store:
    """Holds the table `t` in one kind of source."""

    def __init__(self, kind, strategy, folder, url=None):
        self.kind, self.strategy = kind, strategy
        self.location = url or str(folder / f"t.{kind}")
        self.engine = sa.create_engine(url or f"sqlite:///{self.location}", poolclass=sa.NullPool)
        self._table = None

    def put(self, data, name="t"):
        self._table = table = arrow(data)
        if self.kind == "csv":
            pyarrow.csv.write_csv(table, self.location)
        elif self.kind == "parquet":
            pq.write_table(table, self.location, row_group_size=max(2, len(table) // 3))
        elif self.kind == "duckdb":
            with duckdb.connect(self.location) as connection:
                connection.register("incoming", table)
                connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM incoming")
        elif self.kind in DATABASES:
            columns = [
                sa.Column(field.name, _SQL_TYPES[str(field.type)], key=f"c{at}")
                for at, field in enumerate(table.schema)
            ]
            rows = [{f"c{at}": value for at, value in enumerate(row.values())} for row in table.to_pylist()]
            described = sa.Table(name, sa.MetaData(), *columns)
            with self.engine.begin() as connection:
                described.drop(connection, checkfirst=True)
                described.create(connection)
                if rows:
                    connection.execute(described.insert(), rows)
        return self

    @property
    def source(self):
        import polars

        frames = {
            "arrow": pa.table,
            "pandas": pa.Table.to_pandas,
            "polars": polars.from_arrow,
            "reader": lambda table: table.to_reader(100),
        }
        return frames[self.kind](self._table) if self.kind in frames else self.location

    @property
    def rows(self):
        return {"table": "t"} if self.kind in DATABASES else {}

    def fit(self, formula, by=None, **options):
        options = {"strategy": self.strategy, **({} if "query" in options else self.rows), **options}
        return sr.fit_by(formula, self.source, by, **options) if by else sr.fit(formula, self.source, **options)

    def sql(self, *statements):
        """The last statement's rows, as a frame."""
        if self.kind == "duckdb":
            with duckdb.connect(self.location) as connection:
                return [connection.execute(statement).df() for statement in statements][-1]
        with self.engine.begin() as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            return pd.DataFrame(result.all(), columns=list(result.keys())) if result.returns_rows else None

    def clear(self):
        if self.kind == "postgresql":
            self.sql("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
        elif self.kind in MYSQL:
            self.sql("DROP DATABASE shop", "CREATE DATABASE shop CHARACTER SET utf8mb4")


def sample(n=600, seed=0):
    """An unbalanced panel with uneven noise."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.normal(size=n) for name in ("x", "z", "v")})
    frame["p"], frame["w"], frame["f"] = random.lognormal(size=n), random.uniform(0.5, 3, n), random.integers(1, 4, n)
    frame["a"], frame["b"] = random.choice(["north", "south", "west"], n), random.choice(["no", "yes"], n)
    frame["firm"], frame["year"] = (random.beta(2, 2, n) * 30).astype(int), random.integers(2000, 2008, n)
    shock = random.normal(size=n) * (1 + frame.x.abs())
    frame["d"] = frame.z + frame.v + shock / 3 + random.normal(size=n)
    frame["y"] = (
        1 + 2 * frame.x - frame.z + frame.d / 2 + (frame.a == "west") + np.sin(frame.firm) + frame.year % 3 + shock
    )
    frame["hit"] = (random.random(n) < 1 / (1 + np.exp(-frame.x - (frame.a == "west")))).astype(int)
    frame["count"] = random.poisson(frame.p * np.exp(0.3 * frame.x + (frame.b == "yes")))
    return frame


def assert_base(fit):
    """The fit of `y ~ x` to BASE."""
    assert list(fit.coef.values()) == pytest.approx([0.5, 1.4])
    assert list(fit.se.values()) == pytest.approx([0.387298, 0.141421], abs=1e-6)
    assert (fit.n, fit.df_resid) == (4, 2)
    assert [fit.sigma, fit.ss_regression, fit.ss_error, fit.ss_total, fit.r2] == pytest.approx(
        [0.1**0.5, 9.8, 0.2, 10, 0.98]
    )


def assert_fits_agree(fit, other, tolerance=1e-9):
    """Relative to the larger of the estimate and its standard error. Grouped fits too."""
    left, right = fit.tidy().to_pandas(), other.tidy().to_pandas()
    labels = list(left.columns[: left.columns.get_loc("term") + 1])
    assert left[labels].astype(str).values.tolist() == right[labels].astype(str).values.tolist()
    scale = np.fmax(np.fmax(right.estimate.abs(), right.std_error), 1e-300)
    for name in ("estimate", "std_error"):
        np.testing.assert_allclose(left[name] / scale, right[name] / scale, rtol=0, atol=tolerance, err_msg=name)
    left, right = (each.glance().to_pandas().drop(columns=["strategy", *labels[:-1]]) for each in (fit, other))
    pd.testing.assert_frame_equal(left, right, rtol=max(tolerance * 100, 1e-9), atol=1e-9, check_dtype=False)


def assert_matches(fit, coef, se, tolerance=1e-8):
    """Against an oracle's mappings from term to value."""
    assert set(fit.coef) == set(coef.keys())
    for term in fit.coef:
        assert fit.coef[term] == pytest.approx(coef[term], rel=tolerance, abs=tolerance * se[term]), term
        assert fit.se[term] == pytest.approx(se[term], rel=tolerance), term


def exact_least_squares(columns, y):
    """Coefficients and standard errors in rational arithmetic, rounded once at the end."""
    scaled = []
    for column in (*columns, y):
        ratios = [float(value).as_integer_ratio() for value in column]
        denominator = max(each for _, each in ratios)
        scaled.append((np.array([top * (denominator // bottom) for top, bottom in ratios], object), denominator))
    size = len(columns)
    table = [[Fraction(int(a @ b), first * second) for b, second in scaled] for a, first in scaled]
    for pivot in range(size):  # the sweep operator
        row, divisor = table[pivot], table[pivot][pivot]
        row[pivot] = Fraction(1)
        row[:] = [value / divisor for value in row]
        for other in table:
            if other is not row:
                factor, other[pivot] = other[pivot], 0
                other[:] = [value - factor * by for value, by in zip(other, row, strict=True)]
    variance = table[size][size] / (len(y) - size)
    return np.array([float(row[size]) for row in table[:size]]), np.sqrt(
        [float(variance * table[at][at]) for at in range(size)]
    )


def digits(found, expected):
    """Correct digits of the worst entry, as NIST counts them."""
    found, expected = np.array(list(found), float), np.array(list(expected), float)
    error = np.abs(found - expected) / np.where(expected == 0, 1, np.abs(expected))
    return float(-np.log10(max(np.nan_to_num(error, nan=1).max(), 1e-15)))


def clipped(covariance):
    """With negative eigenvalues set to zero, as fixest repairs a two-way clustered covariance."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.maximum(values, 0)) @ vectors.T
