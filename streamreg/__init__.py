"""Linear regression on tables larger than RAM, where they live."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamreg.errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    LimitError,
    ModelFileError,
    OutputError,
    SourceError,
    StreamregError,
    StreamregWarning,
    UsageError,
)

if TYPE_CHECKING:
    from streamreg.api.accumulator import Accumulator
    from streamreg.api.fitting import fit, fit_by, fitting_sql, load, merge
    from streamreg.api.predicting import predict
    from streamreg.api.refreshing import Refresh, refresh
    from streamreg.api.reporting import diagnose, report
    from streamreg.api.validating import cross_validate
    from streamreg.api.writing import create_view, scoring_sql, write_predictions, write_results
    from streamreg.diagnostics.outcome import Diagnostics
    from streamreg.incremental.changes import Changes
    from streamreg.postestimation.hypotheses import FTest
    from streamreg.results.fit import Fit, GroupedFit, PenaltyPath
    from streamreg.results.validation import CrossValidation

__version__ = "0.1.0"
__all__ = [
    "Accumulator", "Changes", "ConvergenceError", "CrossValidation", "DataError", "Diagnostics", "FTest", "Fit",
    "FormulaError", "GroupedFit", "LimitError", "ModelFileError", "OutputError", "PenaltyPath", "Refresh",
    "SourceError", "StreamregError", "StreamregWarning", "UsageError", "create_view", "cross_validate", "diagnose",
    "fit", "fit_by", "fitting_sql", "load", "merge", "predict", "refresh", "report", "scoring_sql",
    "write_predictions", "write_results",
]  # fmt: skip

# Loaded on first use, so that `streamreg --help` does not wait for NumPy.
_MODULES = {
    "postestimation.hypotheses": ["FTest"],
    "api.accumulator": ["Accumulator"],
    "api.fitting": ["fit", "fit_by", "fitting_sql", "load", "merge"],
    "api.predicting": ["predict"],
    "api.refreshing": ["Refresh", "refresh"],
    "api.reporting": ["diagnose", "report"],
    "api.validating": ["cross_validate"],
    "api.writing": ["create_view", "scoring_sql", "write_predictions", "write_results"],
    "diagnostics.outcome": ["Diagnostics"],
    "incremental.changes": ["Changes"],
    "results.fit": ["Fit", "GroupedFit", "PenaltyPath"],
    "results.validation": ["CrossValidation"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f"streamreg.{module}"), name)
            return value
    raise AttributeError(f"module 'streamreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
