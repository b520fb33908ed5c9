"""The second diagnostic pass: every row counted in a grid, so that a plot hides none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamreg.arrays import Array
from streamreg.diagnostics.profile import Profile
from streamreg.diagnostics.residuals import ResidualMaker
from streamreg.moments.rows import Rows

ACROSS, UP, FINE = 60, 48, 8192
_REACH = 6.0  # standard deviations shown; rows beyond are counted in the outermost bins
_FINE_REACH = 12.0  # of asinh(residual), which spans ±80,000 standard deviations and is finest near zero
RESIDUAL_EDGES = np.linspace(-_REACH, _REACH, UP + 1)
FINE_EDGES = np.sinh(np.linspace(-_FINE_REACH, _FINE_REACH, FINE + 1))


def axis_limits(profile: Profile) -> Array:
    """Return the low and high end of each axis."""
    least, greatest, total, squares = profile.ranges
    mean = total / profile.powers[0]
    variance = squares / profile.powers[0] - mean**2
    reach = np.where(variance > 1e-12 * mean**2, _REACH * np.sqrt(np.abs(variance)), np.inf)
    low, high = np.maximum(least, mean - reach), np.minimum(greatest, mean + reach)
    margin = np.where(high > low, (high - low) / 25, np.maximum(np.abs(low), 1) / 2)
    return np.column_stack([low - margin, high + margin])


def _bin(values: Array, limits: Array | tuple[float, float], count: int) -> Array:
    low, high = limits
    scaled = (values - low) * (count / (high - low))
    return np.clip(scaled, 0, count - 1, out=scaled).astype(np.int64)


@dataclass(frozen=True)
class Bins:
    counts: Array  # (axes but the response, ACROSS, UP): of the standardized residual against each
    sums: Array  # (axes but the response, ACROSS): of the standardized residual
    fine: Array  # (FINE): of the standardized residual alone
    scatter: Array  # (ACROSS, UP): of the response against the first predictor

    @staticmethod
    def merge(parts: Sequence["Bins"]) -> "Bins":
        return Bins(*(np.sum(each, axis=0) for each in zip(*(vars(part).values() for part in parts), strict=True)))


class Binner:
    def __init__(self, maker: ResidualMaker, limits: Array) -> None:
        self._maker, self._limits = maker, limits
        shape = (len(limits) - 1, ACROSS)
        self._bins = Bins(np.zeros((*shape, UP)), np.zeros(shape), np.zeros(FINE), np.zeros((ACROSS, UP)))

    def add(self, rows: Rows) -> None:
        found, bins = self._maker.of(rows), self._bins
        residual, count = found.standardized, found.rows.frequency
        *axes, response = self._maker.axes(found)

        def count_rows(across: Array, up: Array) -> Array:
            return np.bincount(across * UP + up, count, ACROSS * UP).reshape(ACROSS, UP)

        height, weighted = _bin(residual, (-_REACH, _REACH), UP), residual if count is None else residual * count
        for at, values in enumerate(axes):
            across = _bin(values, self._limits[at], ACROSS)
            bins.counts[at] += count_rows(across, height)
            bins.sums[at] += np.bincount(across, weighted, ACROSS)
            if at == 1:
                bins.scatter[:] += count_rows(across, _bin(response, self._limits[-1], UP))
        bins.fine[:] += np.bincount(_bin(np.arcsinh(residual), (-_FINE_REACH, _FINE_REACH), FINE), count, FINE)

    def finish(self) -> Bins:
        return self._bins
