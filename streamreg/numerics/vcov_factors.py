"""Covariances as factors: V = F diag(signs) F'. Unlike V, a factor keeps its digits when X is ill-conditioned."""

import numpy as np

from streamreg.arrays import Array
from streamreg.numerics.codes import positions_by
from streamreg.numerics.solve import diagonal

_RANK_FLOOR = 1e-13


def signed_factor(matrices: Array) -> tuple[Array, Array]:
    """Factor symmetric matrices that may be singular or, as with two-way clusters, indefinite."""
    unit = np.sqrt(np.abs(diagonal(matrices)))
    scale = 1 / np.where(unit > 0, unit, 1)
    values, vectors = np.linalg.eigh(matrices * scale[:, :, None] * scale[:, None, :])
    values = np.where(np.abs(values) > _RANK_FLOOR, values, 0)
    return vectors * np.sqrt(np.abs(values))[:, None, :] * unit[:, :, None], np.where(values < 0, -1.0, 1.0)


def variances(factor: Array, signs: Array) -> Array:
    return np.einsum("gij,gij,gj->gi", factor, factor, signs)


def covariance(factor: Array, signs: Array) -> Array:
    return (factor * signs[:, None, :]) @ factor.mT


def clip_eigenvalues(factor: Array, signs: Array) -> Array:
    """Return the factor of V with its negative eigenvalues set to zero (Cameron, Gelbach and Miller)."""
    # With the largest variances first, LAPACK also finds the small eigenvalues of a badly scaled matrix.
    order = np.argsort(-np.abs(variances(factor, signs)), axis=1)[:, :, None]
    values, vectors = np.linalg.eigh(covariance(np.take_along_axis(factor, order, axis=1), signs))
    clipped = (
        np.take_along_axis(vectors, np.argsort(order, axis=1), axis=1) * np.sqrt(np.maximum(values, 0))[:, None, :]
    )
    return clipped * factor.any(axis=2, keepdims=True)


def wald(values: Array, factor: Array, signs: Array, tested: Array) -> Array:
    """values' V^-1 values over the tested entries, where `factor` has a row for each. NaN where V is singular."""
    stack, count = values.shape
    if not count:
        return np.full(stack, np.nan)
    norms = np.linalg.norm(factor, axis=2)
    tested_norms = np.where(tested, np.where(norms > 0, norms, 1), np.inf)
    # Each entry that is not tested gets a direction of its own, and the value 0.
    padded = np.concatenate([factor / tested_norms[:, :, None], np.eye(count) * ~tested[:, :, None]], axis=2)
    q, t = np.linalg.qr(np.nan_to_num(padded).mT)
    singular = (np.abs(diagonal(t)) < 1e-12).any(axis=1)
    t[singular] = np.eye(count)
    whitened = np.linalg.solve(t.mT, (values / tested_norms)[:, :, None])
    if (signs < 0).any():
        scales, vectors = np.linalg.eigh(covariance(q.mT, np.hstack([signs, np.ones((stack, count))])))
        singular |= scales[:, 0] <= _RANK_FLOOR
        whitened = vectors.mT @ whitened / np.sqrt(np.maximum(scales, _RANK_FLOOR))[:, :, None]
    return np.where(singular | ~tested.any(axis=1), np.nan, (whitened**2).sum(axis=(1, 2)))


def outer_sums(left: Array, right: Array, group: Array, groups: int) -> Array:
    """For each group, return the sum over its rows of the outer product of a row of `left` and a row of `right`."""
    if groups == 1:
        return (left.T @ right)[None]
    sums = np.zeros((groups, left.shape[1], right.shape[1]))
    if groups * 2000 < left.size * right.shape[1]:
        for each, rows in enumerate(positions_by(group, groups)):
            sums[each] = left[rows].T @ right[rows]
        return sums
    for row, column in np.ndindex(sums.shape[1:]):
        sums[:, row, column] = np.bincount(group, left[:, row] * right[:, column], groups)
    return sums
