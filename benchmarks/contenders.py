"""Each function loads the data, fits, and returns the numbers that are compared: by default the slope of x1."""

import os
import subprocess
import sys
from functools import cache
from importlib import import_module
from itertools import combinations_with_replacement

import numpy as np


def streamreg(source, formula, answer="coef", **options):
    import streamreg as sr

    fit = sr.fit(formula, source, **options)
    term = next(term for term in fit.coef if "x1" in term)
    return [fit.coef[term], fit.se[term]] if answer == "se" else [fit.coef[term]]


def streamreg_engine(url, formula, **options):
    import sqlalchemy as sa

    return streamreg(sa.create_engine(url), formula, **options)


def streamreg_groups(source, formula):
    import streamreg as sr

    return [sr.fit_by(formula, source, "firm").tidy()["estimate"][1].as_py()]


def _sums_query(terms, relation, keys=""):
    pairs = list(combinations_with_replacement(["1", *terms], 2))
    sums = ", ".join("count(*)" if b == "1" else f"sum({b})" if a == "1" else f"sum({a} * {b})" for a, b in pairs)
    return f"SELECT {sums}{keys and ', ' + keys} FROM {relation}{keys and ' GROUP BY ' + keys}"


def _unpacked(sums, size):
    gram = np.zeros((size, size))
    gram[np.triu_indices(size)] = sums
    return gram + np.triu(gram, 1).T


def _slope(gram):
    return [np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])[1]]


def sql_sums(source, columns, relation=None, memory_limit=None):
    """One query of all sums of products, as in-database tools make them."""
    query = _sums_query([*columns, "y"], relation or (f"'{source}'" if source.endswith(".parquet") else "t"))
    if "://" in source:
        import sqlalchemy as sa

        with sa.create_engine(source, poolclass=sa.NullPool).connect() as connection:
            return _slope(_unpacked(connection.exec_driver_sql(query).one(), len(columns) + 2))
    import duckdb

    is_file = source.endswith(".duckdb")
    with duckdb.connect(
        source if is_file else ":memory:",
        read_only=is_file,
        config={"memory_limit": memory_limit} if memory_limit else {},
    ) as connection:
        return _slope(_unpacked(connection.sql(query).fetchall()[0], len(columns) + 2))


def sql_sums_by_cell(source, columns):
    import duckdb
    import scipy.sparse

    *sums, a, b = duckdb.sql(_sums_query([*columns, "y"], f"'{source}'", "a, b")).fetchnumpy().values()
    sums, size = np.array(sums, float), len(columns) + 2
    dummies = scipy.sparse.hstack(
        [
            scipy.sparse.csr_array((np.ones(len(a)), (np.arange(len(a)), np.unique(each, return_inverse=True)[1])))[
                :, 1:
            ]
            for each in (a, b)
        ]
    )
    cross = dummies.T @ sums[:size].T
    counts = (dummies.T @ dummies.multiply(sums[0][:, None])).toarray()
    return _slope(_unpacked(sums.sum(axis=1), size) - cross.T @ np.linalg.solve(counts, cross))


def pandas_chunks(source, columns):
    import pandas as pd
    import sqlalchemy as sa

    gram = 0
    with sa.create_engine(source if "://" in source else f"sqlite:///{source}").connect() as connection:
        for chunk in pd.read_sql(
            f"SELECT {', '.join(columns)}, y FROM t",
            connection.execution_options(stream_results=True),
            chunksize=50_000,
        ):
            block = np.column_stack([np.ones(len(chunk)), chunk])
            gram = gram + block.T @ block
    return _slope(gram)


def _arrays(source, columns):
    import polars as pl

    frame = pl.read_parquet(source)
    return frame.select(columns).to_numpy(), frame["y"].to_numpy()


def sklearn(source, columns):
    from sklearn.linear_model import LinearRegression

    return [LinearRegression(copy_X=False).fit(*_arrays(source, columns)).coef_[0]]


def sklearn_logit(source, columns):
    from sklearn.linear_model import LogisticRegression

    return [LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8).fit(*_arrays(source, columns)).coef_[0, 0]]


def sklearn_lasso_cv(source, columns):
    """Its folds differ from streamreg's, so the largest penalty of the path is compared."""
    from sklearn.linear_model import LassoCV

    return [LassoCV(cv=10, alphas=100, precompute=True, copy_X=False).fit(*_arrays(source, columns)).alphas_[0]]


def streamreg_lasso_cv(source, formula):
    import streamreg as sr

    return [sr.cross_validate(formula, source, penalty="lasso").path.alphas[0]]


def statsmodels(source, columns, logit=False):
    import statsmodels.api as sm

    x, y = _arrays(source, columns)
    design = np.column_stack([np.ones(len(y)), x])
    return [
        (
            sm.Logit(y, design, check_rank=False).fit(disp=False) if logit else sm.OLS(y, design, hasconst=True).fit()
        ).params[1]
    ]


def polars_ds(source, columns):
    import polars as pl
    import polars_ds

    return [pl.scan_parquet(source).select(polars_ds.lin_reg(*columns, target="y", add_bias=True)).collect().item()[0]]


def polars_ols_groups(source, columns):
    import polars as pl
    import polars_ols  # noqa: F401 - adds the least_squares namespace

    fit = pl.col("y").least_squares.ols(*columns, add_intercept=True, mode="coefficients")
    return [
        pl.scan_parquet(source).group_by("firm").agg(fit.first().alias("coef")).sort("firm").collect()["coef"][0]["x1"]
    ]


def pyfixest(source, formula, cluster=None, logit=False):
    import pandas as pd
    import pyarrow.parquet as pq
    import pyfixest as pf

    frame = pd.read_parquet(
        source, read_dictionary=[name for name in ("a", "b") if name in pq.read_schema(source).names]
    )
    options = {"vcov": {"CRV1": cluster} if cluster else "iid", "copy_data": False, "store_data": False, "lean": True}
    fit = pf.feglm(formula, frame, family="logit", **options) if logit else pf.feols(formula, frame, **options)
    return [fit.coef()["x1"], fit.se()["x1"]] if cluster else [fit.coef()["x1"]]


def duckreg(source, formula):
    import duckdb
    from duckreg.estimators import DuckRegression

    # duckreg goes through Ibis, which still uses this name from before DuckDB 2.
    duckdb.DuckDBPyConnection.fetch_arrow_table = duckdb.DuckDBPyConnection.to_arrow_table

    is_file = source.endswith(".duckdb")
    model = DuckRegression(
        source if is_file else ":memory:",
        "t" if is_file else f"'{source}'",
        formula,
        cluster_col="",
        seed=0,
        n_bootstraps=0,
    )
    model.fit()
    model.conn.close()
    return [np.ravel(model.point_estimate)[1]]


def read_only(source):
    import pyarrow.dataset

    for _ in pyarrow.dataset.dataset(source, format="csv" if source.endswith(".csv") else "parquet").to_batches():
        pass
    return []


@cache
def _loaded(source, library):
    return import_module(library).read_parquet(source)


def streamreg_frame(source, formula, library):
    return streamreg(_loaded(source, library), formula)


def report(source, model, output):
    import streamreg as sr

    sr.report(sr.load(model), source, output)
    return []


def score(source, model, output):
    import streamreg as sr

    sr.write_predictions(sr.load(model), source, output, interval="prediction")
    return []


def copy_parquet(source, output):
    import pyarrow.parquet as pq

    with pq.ParquetFile(source) as file, pq.ParquetWriter(output, file.schema_arrow, use_dictionary=False) as writer:
        for batch in file.iter_batches(1 << 17):
            writer.write_batch(batch)
    return []


def refresh(source, formula, stored, **options):
    """From a model that lacks the newest 1% of the partitions."""
    import shutil

    import streamreg as sr

    return [sr.refresh(shutil.copy(stored, stored + ".new"), formula, source, **options).fit.coef["x1"]]


def process(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return []


def _spark():
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.driver.memory": "6g",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def streamreg_spark(source, formula):
    return streamreg(_spark().read.parquet(source), formula, "se")


def mllib(source, columns):
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression

    frame = _spark().read.parquet(source)
    model = LinearRegression(labelCol="y", solver="normal").fit(
        VectorAssembler(inputCols=columns, outputCol="features").transform(frame)
    )
    return [model.coefficients[0], model.summary.coefficientStandardErrors[0]]
