"""Minimises b'Gb/2 - c'b + l1 |b| + l2 b'b/2 exactly, by an active set of signs (Lee, Battle, Raina and Ng)."""

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import ConvergenceError

_JITTER = 1e-13  # relative to the diagonal, so that collinear columns can be active together


def _on_signs(gram: Array, target: Array, l1: float, l2: float, signs: Array) -> Array:
    active = np.flatnonzero(signs)
    system = gram.take(active, axis=0).take(active, axis=1)
    system.flat[:: len(active) + 1] = np.diagonal(system) * (1 + _JITTER) + l2
    coef = np.zeros(len(signs))
    coef[active] = np.linalg.solve(system, target[active] - l1 * signs[active])
    return coef


def minimise(gram: Array, target: Array, l1: float, l2: float, start: Array) -> Array:
    varying = np.diagonal(gram) > 0
    if not l1:
        return _on_signs(gram, target, 0, l2, varying * 1.0)
    coef, signs = start.copy(), np.sign(start)
    worst = None
    for _ in range(50 * len(coef) + 100):
        aim = _on_signs(gram, target, l1, l2, signs)
        crossed = aim * signs < 0
        if (entering := crossed & (coef == 0)).any():
            # Of several that entered together some may point the wrong way. The worst violator alone never does.
            fresh = np.flatnonzero((coef == 0) & (signs != 0))
            if len(fresh) == 1 and fresh[0] == worst:
                return coef  # its violation was rounding
            others = fresh[fresh != worst]
            signs[others[entering[others]] if entering[others].any() else others] = 0
        elif crossed.any():
            reach = np.where(crossed, coef / np.where(crossed, coef - aim, 1), np.inf)
            coef += reach.min() * (aim - coef)
            coef[reach.argmin()] = 0
            signs = np.sign(coef)
        else:
            coef, signs = aim, np.sign(aim)
            gradient = target - gram @ coef
            violation = np.where((signs == 0) & varying, np.abs(gradient) - l1 * (1 + 1e-10), 0)
            if violation.max(initial=0) <= 0:
                return coef
            worst = violation.argmax()
            signs[violation > 0] = np.sign(gradient[violation > 0])
    raise ConvergenceError("The penalised fit did not converge. Use a larger alpha, or an elastic net.")
