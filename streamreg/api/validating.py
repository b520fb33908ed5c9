"""Cross-validation."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from streamreg.api.options import explains_keywords
from streamreg.attempts import attempts
from streamreg.checks import require_count
from streamreg.combinations import CROSS_VALIDATE
from streamreg.errors import UsageError
from streamreg.execution.scan import Scan
from streamreg.execution.settings import ExecutionSettings
from streamreg.model_spec import ModelSpec
from streamreg.postestimation.cross_validation import validate_by_folds
from streamreg.postestimation.penalties import PenaltyOptions
from streamreg.results.validation import CrossValidation
from streamreg.sources.bind_source import bind_source, required_columns
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.open_source import Selection, open_source

MOST_FOLDS = 1000


@explains_keywords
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
) -> CrossValidation:
    """Cross-validate the plain fit, or a path of penalties, in one scan.

    A row's fold is a seeded hash of `fold_key`; by default of `cluster`, else of the row's values. The other options
    are those of `fit` and of `Fit.penalize`.
    """
    require_count("folds", folds, 2)
    require_count("seed", seed, 0)
    if folds > MOST_FOLDS:
        raise UsageError(f"folds must be at most {MOST_FOLDS:,}.")
    spec = ModelSpec.parse(
        formula, weights, frequency, vcov, None, family, offset, smearing, fold_key=fold_key or cluster
    )
    spec.traits.require(CROSS_VALIDATE)
    csv = CsvOptions(separator, decimal, encoding, skip_rows, missing, date_format, quote)
    selection = Selection(table, query, where, csv)
    settings = ExecutionSettings(strategy, batch_rows, threads, progress)
    if settings.strategy == "sql":
        raise UsageError("Cross-validation cannot be combined with strategy='sql'. Use 'auto' or 'stream'.")
    shrinkage = None if penalty is None else PenaltyOptions(penalty, alphas, l1_ratio, standardize)
    with closing(open_source(source, selection, required_columns(spec.design))) as opened:
        for attempt in attempts():
            with attempt:
                scan = Scan.of(opened, bind_source(spec.design, opened), settings)
                errors = validate_by_folds(scan, folds, seed, shrinkage)
    return CrossValidation(errors)
