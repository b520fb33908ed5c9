"""Fitting, loading and merging."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from streamreg.api.options import explains_keywords
from streamreg.attempts import attempts
from streamreg.combinations import IN_SQL
from streamreg.errors import UsageError
from streamreg.execution.planner import plan
from streamreg.execution.scan import Scan
from streamreg.execution.settings import ExecutionSettings
from streamreg.execution.sql_planner import plan_in_database
from streamreg.model_spec import ModelSpec
from streamreg.models.model import Model
from streamreg.postestimation.merging import merge_models
from streamreg.results.fit import Fit, Fitted, GroupedFit, model_of, wrap
from streamreg.sources.bind_source import bind_source, required_columns
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.open_source import Selection, open_source


@explains_keywords
def fit(
    formula: str,
    source: Any,
    *,
    table: str | None = None,
    query: str | None = None,
    where: str | None = None,
    weights: str | None = None,
    frequency: str | None = None,
    vcov: str = "iid",
    cluster: str | Sequence[str] | None = None,
    family: str = "gaussian",
    offset: str | None = None,
    smearing: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    missing: str | Sequence[str] | None = None,
    date_format: str | None = None,
    quote: str | None = None,
    strategy: str = "auto",
    batch_rows: int | None = None,
    threads: int | None = None,
    progress: bool | Callable[[int], None] = False,
) -> Fit:
    """Fit a model to the rows of a source, in memory that does not grow with them.

    source: a path or glob (DuckDB, SQLite, Parquet, CSV), a database URL or "env:NAME", a SQLAlchemy engine or
        connection, a DuckDB connection or relation, an Arrow, pandas or Polars table, or a Spark DataFrame.
    table, query, where: which rows to use. A file or a frame is called `data` in a query.
    weights, frequency: precision weights; and how many rows each row stands for.
    vcov, cluster: "iid" or "HC0" to "HC3"; or one or two columns to cluster on.
    family, offset: "gaussian", "binomial" or "poisson"; and what a GLM adds to its linear predictor.
    smearing: make one more pass, so that a fit of log(y) can predict y.
    separator, decimal, encoding, skip_rows, missing, date_format, quote: settle a CSV file that is ambiguous.
    strategy: "stream" reads the rows, "sql" sums them in the database, and "auto" takes the faster.
    batch_rows, threads, progress: none changes the answer. `progress` is True for a bar, or is called with the rows.
    """
    spec = ModelSpec.parse(formula, weights, frequency, vcov, cluster, family, offset, smearing)
    csv = CsvOptions(separator, decimal, encoding, skip_rows, missing, date_format, quote)
    selection = Selection(table, query, where, csv)
    settings = ExecutionSettings(strategy, batch_rows, threads, progress)
    return Fit(_fit(spec, source, selection, settings))


def _fit(spec: ModelSpec, source: Any, selection: Selection, settings: ExecutionSettings) -> Model:
    """Open, bind, plan, estimate, covariance. An attempt is made again if a guessed type or the plan proves wrong."""
    if settings.strategy == "sql":
        spec.traits.require(IN_SQL)
    with closing(open_source(source, selection, required_columns(spec.design))) as opened:
        for attempt in attempts():
            with attempt:
                design = bind_source(spec.design, opened)
                executor = plan(Scan.of(opened, design, settings), spec.traits.passes, attempt)
                estimate = spec.estimate(executor)
                model = spec.vcov.compute(executor, estimate)
    return model


@explains_keywords
def fit_by(
    formula: str,
    source: Any,
    by: str | Sequence[str],
    *,
    table: str | None = None,
    query: str | None = None,
    where: str | None = None,
    weights: str | None = None,
    frequency: str | None = None,
    vcov: str = "iid",
    cluster: str | Sequence[str] | None = None,
    family: str = "gaussian",
    offset: str | None = None,
    smearing: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    missing: str | Sequence[str] | None = None,
    date_format: str | None = None,
    quote: str | None = None,
    strategy: str = "auto",
    batch_rows: int | None = None,
    threads: int | None = None,
    progress: bool | Callable[[int], None] = False,
) -> GroupedFit:
    """Fit the model to each group of rows, in one pass. The options are those of `fit`."""
    spec = ModelSpec.parse(formula, weights, frequency, vcov, cluster, family, offset, smearing, by=by)
    if not spec.design.by:
        raise UsageError("fit_by needs at least one column in `by`.")
    csv = CsvOptions(separator, decimal, encoding, skip_rows, missing, date_format, quote)
    selection = Selection(table, query, where, csv)
    settings = ExecutionSettings(strategy, batch_rows, threads, progress)
    return GroupedFit(_fit(spec, source, selection, settings))


@explains_keywords
def fitting_sql(
    formula: str,
    source: Any,
    by: str | Sequence[str] | None = None,
    *,
    table: str | None = None,
    query: str | None = None,
    where: str | None = None,
    weights: str | None = None,
    frequency: str | None = None,
    vcov: str = "iid",
    cluster: str | Sequence[str] | None = None,
    family: str = "gaussian",
    offset: str | None = None,
    smearing: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    missing: str | Sequence[str] | None = None,
    date_format: str | None = None,
    quote: str | None = None,
    strategy: str = "auto",
    batch_rows: int | None = None,
    threads: int | None = None,
    progress: bool | Callable[[int], None] = False,
) -> list[str]:
    """Return the queries that strategy="sql" would run for the statistics. Only the first rows are read, for shifts."""
    spec = ModelSpec.parse(formula, weights, frequency, vcov, cluster, family, offset, smearing, by=by)
    spec.traits.require(IN_SQL)
    csv = CsvOptions(separator, decimal, encoding, skip_rows, missing, date_format, quote)
    selection, settings = Selection(table, query, where, csv), ExecutionSettings("sql", batch_rows, threads, progress)
    with closing(open_source(source, selection, required_columns(spec.design))) as opened:
        for attempt in attempts():
            with attempt:
                scan = Scan.of(opened, bind_source(spec.design, opened), settings)
                executor = plan_in_database(scan, spec.vcov.needs_pass)
        assert executor is not None
        return executor.statements()


def load(path: str | os.PathLike[str]) -> Fit | GroupedFit:
    """Read a model that `save` or `refresh` wrote. Loading runs no code from the file."""
    from streamreg.persist.saving import load_model
    from streamreg.persist.stores import open_store

    return wrap(*load_model(open_store(path)))


def merge(*fits: Fitted | str | os.PathLike[str]) -> Fit | GroupedFit:
    """Return the fit of all the rows behind these fits or saved models, which must come from separate shards."""
    return wrap(merge_models([model_of(load(each) if isinstance(each, str | os.PathLike) else each) for each in fits]))
