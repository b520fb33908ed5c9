"""The algebra of terms, and the choice of contrasts that keeps their columns independent."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Generic, TypeVar

from streamreg import limits
from streamreg.errors import FormulaError, LimitError
from streamreg.formula.parse import Crossing, Factor, Node, Operation

Part = TypeVar("Part")
Terms = dict[frozenset[Part], tuple[Part, ...]]  # each term as it was first written
ABSENT, CONTRASTS, ALL_LEVELS = range(3)


class Expander(Generic[Part]):
    """Expands a tree into terms: tuples of parts, in which order does not matter. The empty term is the intercept."""

    def __init__(self, bind: Callable[[Factor], Part], others: Callable[[], list[Part]]) -> None:
        self._bind, self._others = bind, others

    def terms(self, node: Node, intercept: bool = False) -> list[tuple[Part, ...]]:
        """Return the terms by degree, then as written."""
        return sorted(self._expand(node, {frozenset(): ()} if intercept else {}).values(), key=len)

    def _expand(self, node: Node, terms: Terms[Part]) -> Terms[Part]:
        """Return `terms` with the node's added."""
        if isinstance(node, Factor):
            part = self._bind(node)
            terms.setdefault(frozenset([part]), (part,))
        elif node == "0":
            terms.pop(frozenset(), None)
        elif isinstance(node, str):
            added: list[tuple[Part, ...]] = [()] if node == "1" else [(part,) for part in self._others()]
            for term in added:
                terms.setdefault(frozenset(term), term)
        elif isinstance(node, Operation) and node.operators[0] in "+-":
            for operator, operand in zip(node.operators, node.operands, strict=True):
                if operator == "+" and isinstance(operand, Operation) and operand.operators[0] in "+-":
                    # What is removed inside parentheses is removed only there; but 0 or -1 holds for the whole.
                    inner = self._expand(operand, {key: term for key, term in terms.items() if not term})
                    terms.update({key: term for key, term in inner.items() if key not in terms})
                    if frozenset() not in inner:
                        terms.pop(frozenset(), None)
                elif operator == "+" or operand == "0":
                    self._expand(operand if operator == "+" else "1", terms)
                else:
                    for key in self._expand(operand, {}):
                        terms.pop(key, None)
        else:
            for key, term in self._cross(node).items():
                terms.setdefault(key, term)
        _check_count(len(terms))
        return terms

    def _cross(self, node: Operation | Crossing) -> Terms[Part]:
        """Expand `:`, `*`, `/` and `^` as R does."""
        if isinstance(node, Crossing):
            operators, operands = ("*",) * node.degree, [self._expand(node.terms, {})] * node.degree
        elif "0" in node.operands:
            raise FormulaError("0 removes the intercept and cannot be part of an interaction. Write `0 + ...`.")
        else:
            operators, operands = node.operators, [self._expand(operand, {}) for operand in node.operands]
        left = operands[0]
        for operator, right in zip(operators[1:], operands[1:], strict=True):
            if operator == "/":  # the right side is nested within all of the left
                whole = tuple(part for term in left.values() for part in term)
                left = _with_interactions(left, [whole], right.values())
            else:
                left = _with_interactions(left | right if operator == "*" else {}, left.values(), right.values())
        return left


def _with_interactions(
    terms: Terms[Part], left: Iterable[tuple[Part, ...]], right: Iterable[tuple[Part, ...]]
) -> Terms[Part]:
    terms = dict(terms)
    for first, second in product(left, right):
        term = tuple(dict.fromkeys(first + second))
        if len(term) > limits.INTERACTION_DEGREE:
            raise LimitError(f"An interaction has more than {limits.INTERACTION_DEGREE} parts. Use fewer.")
        terms.setdefault(frozenset(term), term)
        _check_count(len(terms))
    return terms


def _check_count(count: int) -> None:
    if count > limits.COLUMNS:
        raise LimitError(
            f"The formula expands to more than {limits.COLUMNS:,} terms. Use fewer columns or interactions."
        )


def codings(term: Sequence[Part], categorical: Sequence[bool], spanned: set[frozenset[Part]]) -> list[tuple[int, ...]]:
    """Return how to code each part, in each block that the term adds to what is `spanned`, which is updated.

    A term spans one piece for every subset of its categories, each coded by contrasts. The new pieces are kept, and
    two that differ only by one category are joined by coding that category with all its levels.
    """
    pieces = []
    for coding in product(*[(CONTRASTS, ABSENT) if each else (ALL_LEVELS,) for each in categorical]):
        piece = frozenset(part for part, code in zip(term, coding, strict=True) if code != ABSENT)
        if piece not in spanned:
            spanned.add(piece)
            pieces.append(coding)
    return _join(pieces)


def _join(pieces: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    blocks: list[tuple[int, ...]] = []
    for piece in sorted(pieces, key=lambda coding: -coding.count(ABSENT)):
        for block in blocks:
            differing = [at for at, codes in enumerate(zip(piece, block, strict=True)) if codes[0] != codes[1]]
            if len(differing) == 1 and (piece[at := differing[0]], block[at]) == (CONTRASTS, ABSENT):
                blocks.remove(block)
                blocks = _join([*blocks, (*piece[:at], ALL_LEVELS, *piece[at + 1 :])])
                break
        else:
            blocks.append(piece)
    return blocks
