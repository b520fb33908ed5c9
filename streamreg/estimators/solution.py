"""The solution of the normal equations. Arrays have a row for each group, and are for the centred columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamreg.arrays import Array
from streamreg.models.normal_equations import NormalEquations


@dataclass(frozen=True, kw_only=True)
class FirstStage:
    """The regressions of the E endogenous columns on all the instruments, of which Q are excluded.

    "Columns" are all but the response.
    """

    is_identified: Array
    rank: Array  # of all the instruments
    excluded_rank: Array
    score_basis: Array  # (groups, columns, regressors): from a row to its whitened first-stage fit
    instrument_basis: (
        Array  # (groups, columns, Q): to the excluded instruments, orthonormal and with the rest taken out
    )
    coef: Array  # (groups, E, Q), in that basis
    residuals: Array  # (groups, columns, E), as weights on the columns
    ss_error: Array  # (groups, E); NaN for a column that is not kept


@dataclass(frozen=True, kw_only=True)
class Solution:
    equations: NormalEquations
    coef: Array  # (groups, regressors); 0 where not kept
    xtx_inv_factor: Array
    kept: Array
    null_space: Array  # (groups, regressors, aliased): a row x can be predicted if |x null_space| <= 1
    ss_error: Array
    error_growth: Array  # by how much the solve magnifies the rounding of float64 sums, in the worst direction
    first_stage: FirstStage | None = None
    is_exact: bool = False  # the sums were made in double-double, so later passes need that too

    def reorder(self, position: Array) -> "Solution":
        """Return the solution with column j taken from `position[j]`."""
        regressors, columns, stage = position[: self.coef.shape[1]], position[:-1], self.first_stage
        if stage is not None:
            stage = replace(
                stage,
                score_basis=stage.score_basis[:, columns[:, None], regressors],
                instrument_basis=stage.instrument_basis[:, columns],
                residuals=stage.residuals[:, columns],
            )
        return replace(
            self,
            coef=self.coef[:, regressors],
            xtx_inv_factor=self.xtx_inv_factor[:, regressors[:, None], regressors],
            kept=self.kept[:, regressors],
            null_space=self.null_space[:, regressors],
            first_stage=stage,
        )


def _join_arrays(parts: Sequence[object]) -> dict[str, Array]:
    names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
    return {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}


def join_solutions(parts: Sequence[Solution]) -> Solution:
    """Join the solutions of consecutive runs of groups."""
    if len(parts) == 1:
        return parts[0]
    width = max(part.null_space.shape[2] for part in parts)
    parts = [
        replace(part, null_space=np.pad(part.null_space, [(0, 0), (0, 0), (0, width - part.null_space.shape[2])]))
        for part in parts
    ]
    stages = [part.first_stage for part in parts if part.first_stage]
    first_stage = FirstStage(**_join_arrays(stages)) if stages else None
    return replace(parts[0], first_stage=first_stage, **_join_arrays(parts))  # type: ignore[arg-type]
