"""An almost exact inverse of the effects' system, for levels that are connected so weakly that iteration crawls."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from streamreg.arrays import Array

MOST_ENTRIES = 10_000_000  # of any matrix that is formed here
_RIDGE = 1e-10  # the system is singular, since a constant can move from one effect to another


def factorize(first: Array, links: Any, rest: Any) -> Callable[[Array], Array] | None:
    """Factor rest - links' diag(1 / first) links, or return None if the factor would be too large.

    Weak connections make long chains, and in the order of Cuthill and McKee a chain's factor stays in a narrow band.
    The few levels that meet very many others, as years do, go last, where each adds only one full row.
    """
    is_hub = np.bincount(links.indices, minlength=links.shape[1]) > 10 * np.sqrt(links.shape[0])
    hubs, others = np.flatnonzero(is_hub), np.flatnonzero(~is_hub)
    if (np.diff(links[:, others].indptr).astype(float) ** 2).sum() + 2.0 * len(hubs) * len(is_hub) > MOST_ENTRIES:
        return None
    eliminated = links.T @ scipy.sparse.diags_array(1 / first) @ links
    system = scipy.sparse.csr_array(rest - eliminated + scipy.sparse.diags_array(_RIDGE * rest.diagonal()))
    banded = reverse_cuthill_mckee(system[others][:, others], symmetric_mode=True) if len(others) else []
    order = np.concatenate([others[banded], hubs])
    system = system[order][:, order]
    if (np.arange(len(order)) - np.minimum.reduceat(system.indices, system.indptr[:-1])).sum() > MOST_ENTRIES:
        return None
    factor, position = splu(system.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0), np.argsort(order)
    ridge = _RIDGE * rest.diagonal()[order, None]

    def solve(residual: Array) -> Array:
        # Rounding in a direction where the system is singular is blown up by the first solve. The second removes it.
        rough = factor.solve(residual[order])
        return (rough - factor.solve(ridge * rough))[position]

    return solve
