"""An almost exact inverse of the effects' system, for levels that are connected so weakly that iteration crawls."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from streamreg.arrays import Array

MOST_ENTRIES = 10_000_000  # of any matrix that is formed here
_RIDGE = 1e-11  # the system is singular, since a constant can move from one effect to another


def factorize(first: Array, links: Any, rest: Any) -> Callable[[Array], Array] | None:
    """Factor rest - links' diag(1 / first) links, or return None if the factor would be too large.

    Weak connections make long chains, and in the order of Cuthill and McKee a chain's factor stays in a narrow band.
    """
    if (np.diff(links.indptr).astype(float) ** 2).sum() > MOST_ENTRIES:
        return None
    eliminated = links.T @ scipy.sparse.diags_array(1 / first) @ links
    system = scipy.sparse.csr_array(rest - eliminated + scipy.sparse.diags_array(_RIDGE * rest.diagonal()))
    order = reverse_cuthill_mckee(system, symmetric_mode=True)
    system = system[order][:, order]
    if (np.arange(len(order)) - np.minimum.reduceat(system.indices, system.indptr[:-1])).sum() > MOST_ENTRIES:
        return None
    factor, position = splu(system.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0), np.argsort(order)
    return lambda residual: factor.solve(residual[order])[position]
