"""K-fold cross-validation from one scan: the folds are groups, and each training set is the sum of the others."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from streamreg.arrays import Array, to_arrow
from streamreg.errors import DataError, warn
from streamreg.estimators.least_squares import fit_sums
from streamreg.estimators.precision import solve_precisely
from streamreg.execution.planner import stream_executor
from streamreg.execution.scan import Scan
from streamreg.execution.threads import in_order
from streamreg.models.model import Model
from streamreg.models.normal_equations import NormalEquations
from streamreg.moments.hashing import buckets, hash_rows
from streamreg.moments.rows import Dropped, Rows
from streamreg.moments.sums import COUNT
from streamreg.numerics import double_double as dd
from streamreg.numerics.distributions import chi2_p_value
from streamreg.numerics.solve import solve
from streamreg.postestimation.penalties import (
    CoefficientPath,
    PenalizedProblem,
    PenaltyOptions,
    error_squares,
    penalize,
)

_MOST_UNEVENNESS = 1e-4  # the variance of the folds' relative sizes


@dataclass(frozen=True)
class FoldErrors:
    model: Model
    path: CoefficientPath | None
    errors: Array  # (folds, alphas): held-out sums of squared errors
    weights: Array  # of each fold


def _in_folds(count: int, seed: int, rows: Rows) -> Rows:
    """Replace the rows' group columns, which hold the fold key, by their folds."""
    fold = buckets(hash_rows(rows.groups or [*rows.atoms[1:], *rows.keys], len(rows), int(seed)), count)
    dropped = rows.dropped and Dropped(
        [to_arrow(np.zeros(rows.dropped.counts.shape[1], np.int64))], rows.dropped.counts
    )
    return replace(rows, groups=[to_arrow(fold)], dropped=dropped)


def validate_by_folds(scan: Scan, count: int, seed: int, penalty: PenaltyOptions | None) -> FoldErrors:
    design = scan.design
    by_fold = solve_precisely(stream_executor(scan.with_view(partial(_in_folds, count, seed), 1))).equations.moments
    model = fit_sums(design, by_fold.pool(slice(0))).without_splits()
    by_fold = by_fold.select(np.flatnonzero(by_fold.row_counts[COUNT]))
    sizes = by_fold.row_counts[COUNT]
    if len(by_fold) < count:
        raise DataError(
            f"Only {len(by_fold)} of the {count} folds have rows. Use fewer folds, or a `fold_key` with more values."
        )
    # Equal rows share a fold. If that shows in the folds' sizes, the folds depend on the response.
    unevenness = (sizes / sizes.mean() - 1).var()
    is_chance = chi2_p_value(unevenness * sizes.sum(), count - 1) > 1e-6
    if not design.fold_key and not is_chance and unevenness > _MOST_UNEVENNESS:
        raise DataError(
            "Many rows have equal values, so folds by value would bias the held-out error. "
            "Give a `fold_key`, such as an ID."
        )
    equations = NormalEquations.of(model.columns, by_fold, np.repeat(model.center.T, count, axis=1))
    grams, weights = [equations.gram(slice(at, at + 1)) for at in range(count)], by_fold.sum(0, 0)[0]
    whole = reduce(dd.add, grams)
    rounding = model.normal_equations().tolerance(whole, slice(0, 1))
    path = None if penalty is None else penalize(model, penalty)

    def held_out(fold: int) -> tuple[Array, bool]:
        training = dd.add(whole, -grams[fold])
        if path is not None:
            problem = PenalizedProblem(model, training, weights.sum() - weights[fold], path.penalty)
            return error_squares(grams[fold], problem.path(path.alphas)), False
        solution = solve(training, model.columns.active, rounding)
        return error_squares(grams[fold], solution.coef), bool((solution.kept[:, :-1] != model.kept).any())

    errors, lacking = zip(
        *in_order(held_out, range(count), scan.settings.workers if len(model.columns) > 200 else 1), strict=True
    )
    if any(lacking):
        warn(
            f"In {sum(lacking)} folds the other rows cannot estimate every coefficient, as when a level lies in one "
            "fold. Those coefficients were taken as zero there."
        )
    return FoldErrors(model, path, np.array(errors), weights)
