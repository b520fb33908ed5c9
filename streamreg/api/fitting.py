"""Fitting, loading and merging."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from streamreg.api.options import FitOptions, ReadOptions, scanning, spec_of
from streamreg.checks import require_count
from streamreg.errors import UsageError
from streamreg.estimators.estimate import fit_model
from streamreg.execution.planner import plan
from streamreg.execution.scan import Scan
from streamreg.locations import model_path
from streamreg.persist import format_v2 as saved
from streamreg.postestimation import cross_validation as validation
from streamreg.postestimation.merging import merged
from streamreg.postestimation.penalties import Penalty
from streamreg.results.fit import Fit, Fitted, GroupedFit, model_of, wrap
from streamreg.results.validation import CrossValidation

MOST_FOLDS = 1000


def fit(formula: str, source: Any, **options: Unpack[FitOptions]) -> Fit:
    """Fit a model to the rows of a source, in memory that does not grow with them.

    source: a path or glob (DuckDB, SQLite, Parquet, CSV), a database URL or "env:NAME", a SQLAlchemy engine or
        connection, a DuckDB connection or relation, an Arrow, pandas or Polars table, or a Spark DataFrame.
    Which rows: table, query, where.
    The model: weights, frequency, vcov ("iid", "HC0" to "HC3"), cluster, family, offset, smearing.
    An ambiguous CSV file: separator, decimal, encoding, skip_rows, missing, date_format, quote.
    Execution: strategy ("auto", "stream", "sql"), batch_rows, threads, progress.
    """
    reading = ReadOptions.of(options, FitOptions)
    return Fit(scanning(source, spec_of(formula, options), reading, fit_model))


def fit_by(formula: str, source: Any, by: str | Sequence[str], **options: Unpack[FitOptions]) -> GroupedFit:
    """Fit the model to each group of rows, in one pass. The options are those of `fit`."""
    reading, spec = ReadOptions.of(options, FitOptions), spec_of(formula, options, by=by)
    if not spec.by:
        raise UsageError("fit_by needs at least one column in `by`.")
    return GroupedFit(scanning(source, spec, reading, fit_model))


def fitting_sql(
    formula: str, source: Any, by: str | Sequence[str] | None = None, **options: Unpack[FitOptions]
) -> list[str]:
    """The queries that strategy="sql" would run for the statistics. Only the first rows are read, to choose shifts."""

    def statements(scan: Scan) -> list[str]:
        planned = plan(scan)
        assert planned is not None
        return planned.statements()

    reading = ReadOptions.of({**options, "strategy": "sql"}, FitOptions)
    return scanning(source, spec_of(formula, options, by=by), reading, statements)


def cross_validate(
    formula: str,
    source: Any,
    *,
    folds: int = 10,
    fold_key: str | Sequence[str] | None = None,
    seed: int = 0,
    penalty: str | None = None,
    alphas: int | float | Sequence[float] = 100,
    l1_ratio: float = 0.5,
    standardize: bool = False,
    **options: Unpack[FitOptions],
) -> CrossValidation:
    """K-fold cross-validation in one scan, of the plain fit or of a path of penalties.

    A row's fold is a seeded hash of `fold_key`; by default of `cluster`, else of the row's values.
    """
    require_count("folds", folds, 2)
    require_count("seed", seed, 0)
    if folds > MOST_FOLDS:
        raise UsageError(f"folds must be at most {MOST_FOLDS:,}.")
    reading, spec = ReadOptions.of(options, FitOptions), spec_of(formula, options, fold_key=fold_key)
    spec = replace(spec, fold_key=spec.fold_key or spec.cluster, cluster=())
    spec.require_only("Cross-validation", set(), "It is for least squares with classical errors.")
    if reading.execution.strategy == "sql":
        raise UsageError("Cross-validation cannot be combined with strategy='sql'. Use 'auto' or 'stream'.")
    shrinkage = None if penalty is None else Penalty(penalty, alphas, l1_ratio, standardize)
    return CrossValidation(
        scanning(source, spec, reading, lambda scan: validation.cross_validate(scan, folds, seed, shrinkage))
    )


def load(path: str | os.PathLike[str]) -> Fit | GroupedFit:
    """A model written by `save` or `refresh`. Loading runs no code from the file."""
    return wrap(*saved.load(model_path(path)))


def merge(*fits: Fitted | str | os.PathLike[str]) -> Fit | GroupedFit:
    """The fit of all the rows behind these fits or saved models, which must come from separate shards."""
    return wrap(merged([model_of(load(each) if isinstance(each, str | os.PathLike) else each) for each in fits]))
