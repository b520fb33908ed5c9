"""The outcome of cross-validation."""

import numpy as np
import pyarrow as pa

from streamreg.arrays import table_of
from streamreg.postestimation.cross_validation import FoldErrors
from streamreg.results import text
from streamreg.results.fit import Fit, PenaltyPath


class CrossValidation:
    """`fit` is the plain fit of all rows; `best` is that, or the penalised fit with the least held-out error."""

    def __init__(self, validated: FoldErrors) -> None:
        self._validated = validated
        self._mse = validated.errors.sum(axis=0) / validated.weights.sum()
        self.fit = Fit(validated.model)
        self.path = None if validated.path is None else PenaltyPath(validated.path)
        self.best: Fit = self.fit if self.path is None else self.path[int(self._mse.argmin())]
        self.mse = float(self._mse.min())

    def _alphas(self) -> np.ndarray:
        return np.array([np.nan]) if self.path is None else self.path.alphas

    def folds(self) -> pa.Table:
        """Return a row for each fold and penalty."""
        errors, weights = self._validated.errors, self._validated.weights
        fold, alpha = (each.ravel() for each in np.indices(errors.shape))
        return table_of(
            fold=fold, alpha=self._alphas()[alpha], weight=weights[fold], mse=errors.ravel() / weights[fold]
        )

    def glance(self) -> pa.Table:
        """Return a row for each penalty: the held-out mean squared error, its standard error over the folds, and R²."""
        errors, weights = self._validated.errors, self._validated.weights
        spread = (errors / weights[:, None]).std(axis=0, ddof=1) / np.sqrt(len(weights))
        with np.errstate(all="ignore"):
            r2 = 1 - errors.sum(axis=0) / self.fit.ss_total
        return table_of(
            alpha=self._alphas(),
            mse=self._mse,
            mse_std_error=spread,
            r2=r2,
            best=np.arange(len(r2)) == self._mse.argmin(),
        )

    def __repr__(self) -> str:
        row = self.glance().to_pylist()[int(self._mse.argmin())]
        mse, error, r2 = (text.number(row[name]) for name in ("mse", "mse_std_error", "r2"))
        return (
            f"{self.best}\n\n{len(self._validated.weights)}-fold held-out MSE {mse} (standard error {error}), R² {r2}"
        )
