"""The regression whose scores make the meat of a sandwich."""

from dataclasses import dataclass

from streamreg.arrays import Array


@dataclass(frozen=True)
class Equation:
    """It is the model's own, or a first stage of two-stage least squares. Arrays have a row for each group."""

    basis: Array  # from a row of all the columns but the response, to the coordinates in which the meat is wanted
    sigma: Array
    df_resid: Array
    residual: Array | None = None  # a first stage's, as weights on those columns
