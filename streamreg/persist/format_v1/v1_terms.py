"""The algebra of terms in version 1, and its choice of contrasts."""

from collections.abc import Callable
from itertools import product
from typing import Generic, TypeVar

from .v1_formula import Node, V1Leaf, require

T = TypeVar("T")
ABSENT, CONTRASTS, ALL_LEVELS = range(3)
_MOST_TERMS, _MOST_DEGREE, _MOST_STEPS = 4_000, 10, 3_000_000


class V1Algebra(Generic[T]):
    """A term is a tuple of factors whose order does not matter, and the empty term is the intercept."""

    def __init__(self, factors: Callable[[V1Leaf | str], list[T]]) -> None:
        self._factors, self._steps = factors, 0

    def spend(self, steps: int) -> None:
        """Count work, so that a short formula cannot ask for hours or gigabytes."""
        self._steps += steps
        require(self._steps <= _MOST_STEPS)

    def terms(self, node: Node, intercept: bool = False) -> list[tuple[T, ...]]:
        """Return the terms by degree, and then as they were written."""
        return sorted(self._expand(node, intercept).values(), key=len)

    def _expand(self, node: Node, intercept: bool = False) -> dict[frozenset[T], tuple[T, ...]]:
        terms: dict[frozenset[T], tuple[T, ...]] = {frozenset(): ()} if intercept or node == "1" else {}
        if node in ("0", "1"):
            return terms if node == "1" else {}
        if not isinstance(node, list):
            terms |= {frozenset([factor]): (factor,) for factor in self._factors(node)}
        elif node[0][0] in "*:":
            terms |= self._crossed(node)
        else:
            for operator, operand in node:
                if operator == "+" or operand == "0":
                    # A term that is removed inside parentheses is removed only there, unless it is the intercept.
                    added = self._expand(operand if operator == "+" else "1", frozenset() in terms)
                    terms.pop(frozenset(), None)
                    terms |= {key: term for key, term in added.items() if key not in terms}
                else:
                    for key in self._expand(operand):
                        terms.pop(key, None)
        self.spend(len(terms))
        require(len(terms) <= _MOST_TERMS)
        return terms

    def _crossed(self, run: list[tuple[str, Node]]) -> dict[frozenset[T], tuple[T, ...]]:
        left = self._expand(run[0][1])
        for operator, operand in run[1:]:
            right = self._expand(operand)
            self.spend((len(left) + 1) * (len(right) + 1))
            crossed = left | right if operator == "*" else {}
            for first, second in product(left.values(), right.values()):
                term = tuple(dict.fromkeys(first + second))
                crossed.setdefault(frozenset(term), term)
                require(len(term) <= _MOST_DEGREE and len(crossed) <= _MOST_TERMS)
            left = crossed
        return left

    def codings(self, term: tuple[T, ...], keys: list[int | None], spanned: set[frozenset[T]]) -> list[tuple[int, ...]]:
        """Return how each factor is coded in each block that the term adds to `spanned`, which is updated."""
        pieces = []
        for coding in product(*[(ALL_LEVELS,) if key is None else (CONTRASTS, ABSENT) for key in keys]):
            self.spend(1)
            piece = frozenset(factor for factor, code in zip(term, coding, strict=True) if code != ABSENT)
            if piece not in spanned:
                spanned.add(piece)
                pieces.append(coding)
        return self._join(pieces)

    def _join(self, pieces: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Join every two pieces that differ only by one category, which then has all its levels."""
        blocks: list[tuple[int, ...]] = []
        for piece in sorted(pieces, key=lambda coding: -coding.count(ABSENT)):
            self.spend(1 + len(blocks) // 16)
            lesser = {(*piece[:at], ABSENT, *piece[at + 1 :]): at for at, code in enumerate(piece) if code == CONTRASTS}
            if block := next(filter(lesser.__contains__, blocks), None):
                blocks.remove(block)
                blocks = self._join([*blocks, (*piece[: lesser[block]], ALL_LEVELS, *piece[lesser[block] + 1 :])])
            else:
                blocks.append(piece)
        return blocks
