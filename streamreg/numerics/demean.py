"""Projects columns on several sets of dummies at once, given only which levels meet in each row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, takewhile
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from streamreg.arrays import Array
from streamreg.errors import ConvergenceError, LimitError
from streamreg.numerics.codes import positions_by

_TOLERANCE = 1e-12  # of the residual, for columns of length one
_MOST_PROBES = 1024
_PATIENCE = 100  # iterations after which factoring the system is likely to be the shorter way


@dataclass(frozen=True)
class EffectCodes:
    """For some rows, this holds the level of each effect, and the weight."""

    levels: list[Array]
    weight: Array


Mapper = Callable[[Callable[[EffectCodes], Any]], Iterable[Any]]  # applies a function to every chunk of edges


def _link(edges: EffectCodes, first: int, second: int, sizes: Sequence[int]) -> Any:
    matrix = scipy.sparse.coo_array((sizes[first], sizes[second]))
    # Set directly, because the constructor would check every index again on every iteration.
    matrix.coords, matrix.data = (edges.levels[first], edges.levels[second]), edges.weight
    return matrix


def _total(parts: Iterable[Array]) -> Array:
    parts = iter(parts)
    total = next(parts)
    for part in parts:
        total += part
    return total


class Demeaner:
    """The first effect, which should be the largest, is solved for exactly; the rest by conjugate gradients."""

    def __init__(self, weights: list[Array], each: Mapper, chunks: Callable[[], Iterator[EffectCodes]]) -> None:
        self._each, self._chunks = each, chunks
        self._sizes = [len(weight) for weight in weights]
        self._first, self._rest = weights[0][:, None], np.concatenate(weights[1:])[:, None]
        self._bounds = np.cumsum(self._sizes[1:])[:-1]
        self._others = range(1, len(weights))

    def _split(self, values: Array) -> dict[int, Array]:
        return dict(zip(self._others, np.split(values, self._bounds), strict=False))

    def _to_first(self, values: Array) -> Array:
        parts, sizes = self._split(values), self._sizes
        return _total(self._each(lambda edges: _total(_link(edges, 0, at, sizes) @ parts[at] for at in self._others)))

    def _to_rest(self, first: Array, rest: Array | None = None) -> Array:
        """For each level of the other effects, sum over its rows the values at the rows' other levels."""
        sources, sizes = {0: first, **({} if rest is None else self._split(rest))}, self._sizes

        def apply(edges: EffectCodes) -> Array:
            return np.concatenate(
                [
                    _total(_link(edges, at, by, sizes) @ values for by, values in sources.items() if by != at)
                    for at in self._others
                ]
            )

        return _total(self._each(apply))

    @cached_property
    def _inverse(self) -> Callable[[Array], Array] | None:
        """Factor the system that is left once the first effect is eliminated, if it is sparse enough."""
        from streamreg.numerics.preconditioner import MOST_ENTRIES, factorize

        sizes, pairs = self._sizes, list(combinations(range(len(self._sizes)), 2))
        links = {pair: scipy.sparse.csr_array((sizes[pair[0]], sizes[pair[1]])) for pair in pairs}
        for edges in self._chunks():
            for a, b in pairs:
                links[a, b] += scipy.sparse.csr_array(
                    (edges.weight, (edges.levels[a], edges.levels[b])), links[a, b].shape
                )
            if sum(each.nnz for each in links.values()) > MOST_ENTRIES:
                return None
        links |= {(b, a): each.T for (a, b), each in links.items()}
        links |= {(at, at): scipy.sparse.diags_array(each[:, 0]) for at, each in self._split(self._rest).items()}
        rest = scipy.sparse.block_array([[links[a, b] for b in self._others] for a in self._others])
        return factorize(self._first[:, 0], scipy.sparse.hstack([links[0, at] for at in self._others], "csr"), rest)

    def _iterate(self, target: Array) -> tuple[Array, Array, Array]:
        """Solve the system that is left once the first effect is eliminated: the solution, its image, the residual."""
        state = np.zeros_like(target), np.zeros((self._sizes[0], target.shape[1])), target.copy()

        def by_diagonal(residual: Array) -> Array:
            return residual / self._rest

        def is_slow(step: int) -> bool:
            return step == _PATIENCE and self._inverse is not None

        most = 1000 + 4 * len(target)
        if self._descend(*state, by_diagonal, takewhile(lambda step: not is_slow(step), range(most))):
            return state
        if self._inverse is not None and any(
            self._descend(*state, precondition, range(most)) for precondition in (self._inverse, by_diagonal)
        ):
            return state
        raise ConvergenceError(
            "The fixed effects did not converge. They are connected too weakly, or the weights differ too much; "
            "absorb fewer effects, or enter the smaller ones with C()."
        )

    def _descend(
        self,
        solution: Array,
        image: Array,
        residual: Array,
        precondition: Callable[[Array], Array],
        steps: Iterable[int],
    ) -> bool:
        """Improve the three in place by conjugate gradients, and return whether they have converged."""
        direction, size = np.zeros_like(residual), np.ones(residual.shape[1])
        for _ in steps:
            if not (moving := np.einsum("ij,ij->j", residual, residual / self._rest) > _TOLERANCE**2).any():
                return True
            guess = precondition(residual)
            previous, size = size, np.einsum("ij,ij->j", residual, guess)
            direction = guess + direction * np.where(moving, size / np.where(moving, previous, 1), 0)
            through = self._to_first(direction) / self._first
            change = self._rest * direction + self._to_rest(-through, direction)
            curvature = np.einsum("ij,ij->j", direction, change)
            if not (curvature[moving] > 0).all():
                break
            step = np.where(moving, size / np.where(moving, curvature, 1), 0)
            solution += step * direction
            image += np.multiply(through, step, out=through)
            residual -= step * change
        return False

    def solve(self, sums: list[Array]) -> tuple[list[Array], list[Array]]:
        """Find the effects that fit each level's sums (levels, columns), for columns of length one at most.

        Also returns what the effects leave of the sums, with which the explained squares are right to second order.
        """
        means = sums[0] / self._first
        solution, image, residual = self._iterate(np.concatenate(sums[1:]) - self._to_rest(means))
        return [means - image, *self._split(solution).values()], [np.zeros(1), *self._split(residual).values()]

    def components(self, first: int, second: int) -> tuple[Array, Array]:
        """Label each level of two effects with its connected part."""
        labels = np.arange(self._sizes[first] + self._sizes[second], dtype=np.int32)
        count = len(labels)
        for edges in self._chunks():
            left, right = labels.take(edges.levels[first]), labels[self._sizes[first] :].take(edges.levels[second])
            if len(apart := np.flatnonzero(left != right)):
                graph = scipy.sparse.coo_array((np.ones(len(apart), bool), (left[apart], right[apart])), (count, count))
                count, joined = connected_components(graph, directed=False)
                labels = joined.take(labels)
            if count == 1:
                break
        return labels[: self._sizes[first]], labels[self._sizes[first] :]

    def _null_vectors(self, count: int, random: np.random.Generator) -> list[Array]:
        """Draw random values of the effects that sum to zero on every row."""
        guess = random.standard_normal((len(self._rest), count))
        through = self._to_first(guess) / self._first
        length = np.sqrt(self._rest.sum())
        solution, image, _ = self._iterate((self._rest * guess + self._to_rest(-through, guess)) / length)
        return [image * length - through, *self._split(guess - solution * length).values()]

    def redundancy(self, groups: list[Array], group_count: int) -> tuple[Array, list[Array]]:
        """Return, for each group, the levels less the rank of their dummies; and one random null vector."""
        random = np.random.default_rng(0)
        parts = {pair: self.components(*pair) for pair in combinations(range(len(self._sizes)), 2)}
        # An effect that is constant within the levels of an earlier one adds nothing.
        nested = {
            second
            for (_, second), (labels, _) in parts.items()
            if labels.max() + 1 == self._sizes[second] and len(self._sizes) > 2
        }
        free = [at for at in range(len(self._sizes)) if at not in nested]
        count = sum((np.bincount(groups[at], minlength=group_count) for at in nested), np.zeros(group_count))
        if len(free) > 1:
            labels = parts[0, free[1]][0]
            count += np.bincount(groups[0][np.unique(labels, return_index=True)[1]], minlength=group_count)
        if len(self._sizes) == 2:
            values = random.standard_normal(parts[0, 1][0].max() + 1)
            return count, [values[parts[0, 1][0]], -values[parts[0, 1][1]]]
        probe = [each[:, 0] for each in self._null_vectors(1, random)]
        if len(free) > 2:
            count += self._only(free)._further_redundancy([groups[at] for at in free], group_count, random)
        return count, probe

    def _only(self, effects: list[int]) -> "Demeaner":
        def fewer(edges: EffectCodes) -> EffectCodes:
            return EffectCodes([edges.levels[at] for at in effects], edges.weight)

        weights = [self._first[:, 0], *self._split(self._rest[:, 0]).values()]
        return Demeaner(
            [weights[at] for at in effects],
            lambda function: self._each(lambda edges: function(fewer(edges))),
            lambda: map(fewer, self._chunks()),
        )

    def _further_redundancy(self, groups: list[Array], group_count: int, random: np.random.Generator) -> Array:
        """Count what the third and later effects repeat: the rank of random null vectors on their levels."""
        group, probes = np.concatenate(groups[2:]), np.zeros((sum(self._sizes[2:]), 0))
        while probes.shape[1] < _MOST_PROBES:
            probes = np.hstack(
                [probes, np.concatenate(self._null_vectors(min(max(probes.shape[1], len(groups)), 16), random)[2:])]
            )
            ranks = [
                np.linalg.matrix_rank(probes[rows], tol=1e-5) if len(rows) else 0
                for rows in positions_by(group, group_count)
            ]
            if max(ranks) < probes.shape[1]:
                return np.array(ranks)
        raise LimitError(
            f"The fixed effects repeat each other in more than {_MOST_PROBES:,} ways. Remove the redundant ones."
        )
