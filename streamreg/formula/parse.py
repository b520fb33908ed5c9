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
from streamreg.formula.transforms import TRANSFORMS
from streamreg.formula.transforms.dates import DATE_PARTS
from streamreg.secrets import redact

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d][\w.]*)
    |`(?P<quoted>(?:[^`]|``)+)`|(?P<string>"[^"]*"|'[^']*')|(?P<symbol>\*\*|[<>=!]=|\S))""",
    re.VERBOSE,
)
# What other programs write, and how it is written here.
_FOREIGN_SYMBOLS = {
    "#": "Write Stata's a#b as a:b, and a##b as a*b.",
    "%": "A formula has no %. Write R's a %in% b as a:b, and take a remainder in a `query`.",
    "[": "Write fixest's varying slope f[x] as the regressor C(f):x, with f as an effect.",
    **dict.fromkeys(("^", "**"), "Write a power inside I(), as in I(x**2), and an interaction as a:b."),
}
_FOREIGN_FUNCTIONS = {
    **dict.fromkeys(("factor", "as.factor", "relevel"), 'Write C(g), or C(g, ref="b") for a reference level.'),
    "i": "Write C(g) for i(g), C(g):x for i(g, x), and C(g):I(x * (g != 3)) for i(g, x, ref=3).",
    "offset": "Give it as the option `offset`.",
    "ln": "The natural logarithm is log().",
}
_TREE_DEPTH = 150  # of one expression, where a chain of sums is as deep as it is long


@dataclass(frozen=True)
class Factor:
    expr: Expr
    forced: bool = False  # written C(...)
    reference: Literal | None = None


@dataclass(frozen=True)
class Operation:
    """Operands joined by `+` and `-`, by `*` and `/`, or by `:`. The first operator stands before the first."""

    operators: tuple[str, ...]
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Crossing:
    """`(a + b)^2` stands for the terms and their interactions, up to a degree."""

    terms: "Node"
    degree: int


Node = Factor | Operation | Crossing | str  # the strings are "0", "1" and "."


@dataclass(frozen=True)
class Formula:
    response: Expr
    regressors: Node
    effects: Node | None = None
    endogenous: Node | None = None
    instruments: Node | None = None

    def names(self) -> tuple[set[str], set[str], bool]:
        """Return the columns named, those of them that are not plainly keys, and whether `.` stands for more."""
        terms = [Factor(self.response), *_leaves(self.regressors, self.endogenous, self.instruments)]
        factors = [leaf for leaf in (*terms, *_leaves(self.effects)) if isinstance(leaf, Factor)]
        numbers = [leaf for leaf in terms if isinstance(leaf, Factor) and not leaf.forced]
        numbers += [leaf for leaf in factors if not isinstance(leaf.expr, Column)]
        named, numeric = ({name for leaf in each for name in column_names(leaf.expr)} for each in (factors, numbers))
        return named, numeric, "." in terms


def _leaves(*nodes: Node | None) -> Iterator[Factor | str]:
    for node in nodes:
        if isinstance(node, Operation):
            yield from _leaves(*node.operands)
        elif isinstance(node, Crossing):
            yield from _leaves(node.terms)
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
        self._in_effects = False

    @property
    def _token(self) -> _Token:
        return self._tokens[self._next]

    def _accept(self, *symbols: str) -> str | None:
        if self._token.kind != "symbol" or self._token.text not in symbols:
            return None
        self._next += 1
        return self._tokens[self._next - 1].text

    def _error(self, message: str) -> FormulaError:
        if (redacted := redact(self._source)) != self._source:
            # Even the token at fault may be part of the password.
            return FormulaError(f"{redacted[:200]!r} is not a formula. The formula comes first, then the source.")
        start = max(0, self._token.position - 40)
        excerpt = re.sub(r"\s", " ", self._source[start : start + 80])
        return FormulaError(f"{message}\n  {excerpt}\n  {' ' * (self._token.position - start)}^")

    def _unexpected(self, wanted: str, previous: str | None = None) -> FormulaError:
        token = self._token
        previous = previous or self._tokens[self._next - 1].text
        if token.kind == "symbol" and token.text in _FOREIGN_SYMBOLS:
            return self._error(_FOREIGN_SYMBOLS[token.text])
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
        if not isinstance(response, Factor) or response.forced or self._accept("+", "-", "*", "/", ":"):
            raise self._error("The response must be one numeric column or function. Put arithmetic inside I().")
        self._expect("~")
        parts = [self._sum()]
        while len(parts) < 3 and self._accept("|"):
            self._in_effects = self._next_divider() != "~"
            parts.append(self._sum())
        self._in_effects = False
        endogenous = instruments = None
        if len(parts) > 1 and self._accept("~"):
            endogenous, instruments = parts.pop(), self._sum()
        if len(parts) > 2:
            raise self._unexpected("'~' and the instruments")
        return Formula(response.expr, parts[0], parts[1] if len(parts) > 1 else None, endogenous, instruments)

    def _next_divider(self) -> str | None:
        dividers = (token for token in self._tokens[self._next :] if token[:2] in (("symbol", "|"), ("symbol", "~")))
        return next((token.text for token in dividers), None)

    def _sum(self) -> Node:
        operators, operands = [self._accept("+", "-") or "+"], [self._product()]
        while operator := self._accept("+", "-"):
            operators.append(operator)
            operands.append(self._product())
        return Operation(tuple(operators), tuple(operands))

    def _product(self) -> Node:
        operators, operands = ["*"], [self._interaction()]
        while operator := self._accept("*", "/"):
            operators.append(operator)
            operands.append(self._interaction())
            if operator == "/" and "1" in operands[-2:]:
                raise self._error("Arithmetic must stand inside I(), as in I(1 / x).")
        return operands[0] if len(operands) == 1 else Operation(tuple(operators), tuple(operands))

    def _interaction(self) -> Node:
        """Among the effects, fixest's a^b is an interaction too."""
        operands = [self._crossing()]
        while self._accept(":") or (self._in_effects and self._accept("^")):
            operands.append(self._crossing())
        return operands[0] if len(operands) == 1 else Operation((":",) * len(operands), tuple(operands))

    def _crossing(self) -> Node:
        terms = self._term_part()
        if self._token[:2] not in (("symbol", "^"), ("symbol", "**")) or self._tokens[self._next + 1].kind != "number":
            return terms
        leaves, degree = list(_leaves(terms)), self._tokens[self._next + 1].text
        if "." not in leaves and sum(isinstance(leaf, Factor) for leaf in leaves) < 2:
            raise self._unexpected("an operator")  # R reads x^2 as x, and fixest as its square
        if degree not in map(str, range(1, limits.INTERACTION_DEGREE + 1)):
            raise self._error(f"The degree of (a + b)^2 must be a whole number up to {limits.INTERACTION_DEGREE}.")
        self._next += 2
        return Crossing(terms, int(degree))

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

    def _arguments(self, count: int) -> tuple[Expr, ...]:
        arguments = []
        for separator in ["(", *[","] * (count - 1)]:
            self._expect(separator)
            arguments.append(self._arithmetic(0))
        self._expect(")")
        return tuple(arguments)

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
        if is_call and token.text not in named_functions():
            known = f"The functions are {', '.join(named_functions())}, and C around a whole factor."
            raise self._error(f"There is no function {token.text}() here. {_FOREIGN_FUNCTIONS.get(token.text, known)}")
        self._next += 1
        if is_call:
            return Call(token.text, self._arguments(named_functions()[token.text]))
        if token.kind in ("number", "string"):
            return Literal(float(token.text) if token.kind == "number" else token.text[1:-1], token.text)
        return Column(token.text.replace("``", "`"))


def named_functions() -> dict[str, int]:
    """Return the functions that are written by name, each with its number of arguments."""
    return {name: each.arity for name, each in TRANSFORMS.items() if name not in PRECEDENCE} | dict.fromkeys(
        DATE_PARTS, 1
    )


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
    """Read an option such as `weights` as an expression or, where it cannot be one, as the odd name of a column."""
    try:
        expr = parse_expression(source.strip().removeprefix("~"))
    except FormulaError:
        if "(" in source or "`" in source:
            raise
        return Column(source)
    return Column(source) if isinstance(expr, Literal) else expr
