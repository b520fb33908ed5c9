"""Formula text to a tree. Nothing is ever evaluated as Python."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from streamreg import limits
from streamreg.errors import FormulaError
from streamreg.formula.expr import COMPARISONS, PRECEDENCE, Call, Column, Expr, Literal, column_names
from streamreg.formula.functions import NAMED

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d][\w.]*)
    |`(?P<quoted>(?:[^`]|``)+)`|(?P<string>"[^"]*"|'[^']*')|(?P<symbol>\*\*|[<>=!]=|\S))""",
    re.VERBOSE,
)
_TREE_DEPTH = 150  # of one expression, where a chain of sums is as deep as it is long


@dataclass(frozen=True)
class Factor:
    expr: Expr
    forced: bool = False  # written C(...)
    reference: Literal | None = None


@dataclass(frozen=True)
class Operation:
    """A run of operands joined by `+` and `-`, by `*`, or by `:`. The first operator stands before the first."""

    operators: tuple[str, ...]
    operands: tuple["Node", ...]


Node = Factor | Operation | str  # the strings are "0", "1" and "."


@dataclass(frozen=True)
class Formula:
    response: Expr
    regressors: Node
    effects: Node | None = None
    endogenous: Node | None = None
    instruments: Node | None = None

    def names(self) -> tuple[set[str], set[str], bool]:
        """The columns named, those of them that are not plainly keys, and whether `.` stands for more."""
        terms = [Factor(self.response), *_leaves(self.regressors, self.endogenous, self.instruments)]
        factors = [leaf for leaf in (*terms, *_leaves(self.effects)) if isinstance(leaf, Factor)]
        numbers = [
            leaf for leaf in terms if isinstance(leaf, Factor) and not (leaf.forced and isinstance(leaf.expr, Column))
        ]
        named, numeric = ({name for leaf in each for name in column_names(leaf.expr)} for each in (factors, numbers))
        return named, numeric, "." in terms


def _leaves(*nodes: Node | None) -> Iterator[Factor | str]:
    for node in nodes:
        if isinstance(node, Operation):
            yield from _leaves(*node.operands)
        elif node is not None:
            yield node


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


class _Parser:
    def __init__(self, source: str) -> None:
        if len(source) > limits.FORMULA_CHARACTERS:
            raise FormulaError(
                f"The formula is longer than {limits.FORMULA_CHARACTERS:,} characters. Use `.` for all columns."
            )
        if re.match(r"\s*[\w+]+://", source):
            raise FormulaError("A URL stands where the formula should. The formula comes first, then the source.")
        self._source = source
        self._tokens = [
            _Token(kind, match[kind], match.start(kind))
            for match in _TOKEN.finditer(source.rstrip())
            if (kind := match.lastgroup)
        ]
        self._tokens.append(_Token("end", "", len(source)))
        self._next = self._depth = 0

    @property
    def _token(self) -> _Token:
        return self._tokens[self._next]

    def _accept(self, *symbols: str) -> str | None:
        if self._token.kind != "symbol" or self._token.text not in symbols:
            return None
        self._next += 1
        return self._tokens[self._next - 1].text

    def _error(self, message: str) -> FormulaError:
        start = max(0, self._token.position - 40)
        excerpt = re.sub(r"\s", " ", self._source[start : start + 80])
        return FormulaError(f"{message}\n  {excerpt}\n  {' ' * (self._token.position - start)}^")

    def _unexpected(self, wanted: str, previous: str | None = None) -> FormulaError:
        token = self._token
        previous = previous or self._tokens[self._next - 1].text
        if token.kind == "symbol" and token.text in ("^", "**"):
            return self._error("A power must stand inside I(), as in I(x**2).")
        if token.kind == "symbol" and token.text in ("/", *COMPARISONS):
            return self._error(f"Arithmetic must stand inside I(), as in I(a {token.text} b).")
        hint = " Put a name with spaces or symbols in backticks: `unit price`." if previous and token.text else ""
        found = repr(token.text) if token.text else "the end"
        return self._error(f"The formula needs {wanted} here, and has {found}.{hint}")

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            raise self._unexpected(f"'{symbol}'")

    def end(self) -> None:
        if self._token.kind != "end":
            raise self._unexpected("an operator")

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > limits.FORMULA_NESTING:
            raise self._error(f"The formula nests deeper than {limits.FORMULA_NESTING} levels. Simplify it.")
        yield
        self._depth -= 1

    def formula(self) -> Formula:
        if not any(token[:2] == ("symbol", "~") for token in self._tokens):
            raise self._error("A formula needs a '~' between the response and the regressors, as in 'y ~ x'.")
        response = self._term_part()
        if not isinstance(response, Factor) or response.forced or self._accept("+", "-", "*", ":"):
            raise self._error("The response must be one numeric column or function. Put arithmetic inside I().")
        self._expect("~")
        parts = [self._sum()]
        while len(parts) < 3 and self._accept("|"):
            parts.append(self._sum())
        endogenous = instruments = None
        if len(parts) > 1 and self._accept("~"):
            endogenous, instruments = parts.pop(), self._sum()
        if len(parts) > 2:
            raise self._unexpected("'~' and the instruments")
        return Formula(response.expr, parts[0], parts[1] if len(parts) > 1 else None, endogenous, instruments)

    def _sum(self) -> Node:
        operators, operands = [self._accept("+", "-") or "+"], [self._joined("*")]
        while operator := self._accept("+", "-"):
            operators.append(operator)
            operands.append(self._joined("*"))
        return Operation(tuple(operators), tuple(operands))

    def _joined(self, operator: str) -> Node:
        operands: list[Node] = []
        while not operands or self._accept(operator):
            operands.append(self._joined(":") if operator == "*" else self._term_part())
        return operands[0] if len(operands) == 1 else Operation((operator,) * len(operands), tuple(operands))

    def _term_part(self) -> Node:
        token = self._token
        if self._accept("("):
            with self._nested():
                inner = self._sum()
            self._expect(")")
            return inner
        if token[:2] in (("number", "0"), ("number", "1"), ("symbol", ".")):
            self._next += 1
            return token.text
        if token.kind == "number":
            raise self._error(
                "A number other than 0 or 1 must stand inside I(), and a name that starts with a digit in backticks."
            )
        if token.kind not in ("name", "quoted"):
            raise self._unexpected("a column")
        if token[:2] == ("name", "C") and self._tokens[self._next + 1][:2] == ("symbol", "("):
            return self._categorical()
        return Factor(self._shallow(self._operand()))

    def _categorical(self) -> Factor:
        self._next += 2
        expr, reference = self.expression(), None
        if self._accept(","):
            if self._token[:2] != ("name", "ref"):
                raise self._error('C() takes a column and, if you wish, a reference level: C(g, ref="b").')
            self._next += 1
            self._expect("=")
            sign = self._accept("-") or ""
            if self._token.kind not in ("string", "number"):
                raise self._unexpected("a level in quotes", previous="")
            level = self._token.text
            reference = Literal(sign + (level[1:-1] if self._token.kind == "string" else level), sign + level)
            self._next += 1
        self._expect(")")
        return Factor(expr, True, reference)

    def expression(self) -> Expr:
        return self._shallow(self._arithmetic(0))

    def _shallow(self, expr: Expr) -> Expr:
        layer = [expr]
        for _ in range(_TREE_DEPTH):
            layer = [arg for each in layer if isinstance(each, Call) for arg in each.args]
            if not layer:
                return expr
        raise self._error(f"One expression chains more than {_TREE_DEPTH} operations. Group them with parentheses.")

    def _arithmetic(self, at_least: int) -> Expr:
        with self._nested():
            if sign := self._accept("-", "+"):
                left = self._arithmetic(PRECEDENCE["neg"])
                left = Call("neg", (left,)) if sign == "-" else left
            else:
                left = self._operand()
            compared = False
            while self._token.kind == "symbol":
                operator = "**" if self._token.text == "^" else self._token.text
                rank = PRECEDENCE.get(operator, -1)
                if rank < at_least:
                    break
                if compared and operator in COMPARISONS:
                    raise self._error("Comparisons cannot be chained. Multiply them: I((a < x) * (x < b)).")
                compared = operator in COMPARISONS
                self._next += 1
                left = Call(operator, (left, self._arithmetic(rank if operator == "**" else rank + 1)))
            return left

    def _operand(self) -> Expr:
        token = self._token
        if self._accept("("):
            inner = self._arithmetic(0)
            self._expect(")")
            return inner
        if token.kind in ("symbol", "end"):
            raise self._unexpected("a column or a number", previous="")
        if token.kind == "number" and not math.isfinite(float(token.text)):
            raise self._error("This number is too large.")
        is_call = token.kind == "name" and self._tokens[self._next + 1][:2] == ("symbol", "(")
        if is_call and token.text not in NAMED:
            raise self._error(
                f"There is no function {token.text}() here. The functions are {', '.join(NAMED)}, and C around a "
                "whole factor."
            )
        self._next += 1
        if is_call:
            return Call(token.text, (self._operand(),))
        if token.kind in ("number", "string"):
            return Literal(float(token.text) if token.kind == "number" else token.text[1:-1], token.text)
        return Column(token.text.replace("``", "`"))


def parse_formula(source: str) -> Formula:
    parser = _Parser(source)
    formula = parser.formula()
    parser.end()
    return formula


def parse_expression(source: str) -> Expr:
    parser = _Parser(source)
    expr = parser.expression()
    parser.end()
    return expr


def parse_option(source: str) -> Expr:
    """An option such as `weights` is a column's name, or an expression if it has a function or arithmetic."""
    return parse_expression(source) if any(mark in source for mark in "(`/*+") else Column(source)
