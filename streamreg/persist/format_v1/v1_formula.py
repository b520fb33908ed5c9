"""The grammar of formulas in version 1. Expressions come out as version 2 stores them, with the names as written."""

import re
from typing import Any, NamedTuple

Tree = dict[str, Any]
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
RANKS = {**dict.fromkeys(COMPARISONS, 1), "+": 2, "-": 2, "*": 3, "/": 3, "neg": 4, "**": 5}
_MOST_CHARACTERS = 200_000
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d][\w.]*)
    |`(?P<quoted>(?:[^`]|``)+)`|(?P<string>"[^"]*"|'[^']*')|(?P<symbol>\*\*|[<>=!]=|\S))""",
    re.VERBOSE,
)


class V1Leaf(NamedTuple):
    """This is one factor. It is `forced` if it stands in C(), and `reference` is that level with its quotes."""

    expression: Tree
    forced: bool = False
    reference: str | None = None


# A list is a run of operands, each after its operator, and the strings are "0", "1" and ".".
Node = V1Leaf | list[tuple[str, "Node"]] | str


def require(condition: object) -> None:
    if not condition:
        raise ValueError("Version 1 cannot have saved this.")


class V1Parser:
    """It reads one formula or one option."""

    def __init__(self, source: str) -> None:
        require(len(source) <= _MOST_CHARACTERS)
        tokens = [(kind, match[kind]) for match in _TOKEN.finditer(source.rstrip()) if (kind := match.lastgroup)]
        self._tokens = [("end", ""), *reversed(tokens)]  # The next token is the last.

    def formula(self) -> tuple[Tree, Node, Node, Node, Node]:
        """Return the response, regressors, effects, endogenous terms and instruments. An absent part is "0"."""
        response = self._operand()
        require(self._accept("~"))
        parts = [self._sum()]
        while self._accept("|"):
            parts.append(self._sum())
        endogenous, instruments = (parts.pop(), self._sum()) if self._accept("~") else ("0", "0")
        require(len(parts) in (1, 2) and len(self._tokens) == 1)
        return response, parts[0], parts[1] if parts[1:] else "0", endogenous, instruments

    def option(self) -> Tree:
        expression = self._arithmetic(0)
        require(len(self._tokens) == 1)
        return expression

    def _accept(self, *texts: str, kind: str = "symbol") -> str:
        return self._tokens.pop()[1] if self._tokens[-1][0] == kind and self._tokens[-1][1] in texts else ""

    def _sum(self) -> Node:
        run = [(self._accept("+", "-") or "+", self._product("*"))]
        while operator := self._accept("+", "-"):
            run.append((operator, self._product("*")))
        return run

    def _product(self, operator: str) -> Node:
        run: list[tuple[str, Node]] = []
        while not run or self._accept(operator):
            run.append((operator, self._product(":") if operator == "*" else self._factor()))
        return run if run[1:] else run[0][1]

    def _factor(self) -> Node:
        if mark := self._accept("0", "1", kind="number") or self._accept("."):
            return mark
        if self._accept("("):
            node = self._sum()
        elif self._tokens[-2:] == [("symbol", "("), ("name", "C")]:
            del self._tokens[-2:]
            node = V1Leaf(self._arithmetic(0), True)
            if self._accept(","):
                require(self._accept("ref", kind="name") and self._accept("="))
                node = node._replace(reference=self._accept("-") + self._tokens.pop()[1])
        else:
            return V1Leaf(self._operand())
        require(self._accept(")"))
        return node

    def _arithmetic(self, at_least: int) -> Tree:
        sign = self._accept("-", "+")
        left = self._arithmetic(RANKS["neg"]) if sign else self._operand()
        if sign == "-":
            left = {"call": "neg", "args": [left]}
        while operator := self._accept("^", *(name for name, rank in RANKS.items() if rank >= at_least)):
            operator = operator.replace("^", "**")
            left = {"call": operator, "args": [left, self._arithmetic(RANKS[operator] + (operator != "**"))]}
        return left

    def _operand(self) -> Tree:
        if self._accept("("):
            inner = self._arithmetic(0)
            require(self._accept(")"))
            return inner
        kind, text = self._tokens.pop()
        require(kind not in ("symbol", "end"))
        if kind in ("number", "string"):
            return {"constant": float(text) if kind == "number" else text[1:-1], "text": text}
        if kind == "name" and self._tokens[-1] == ("symbol", "("):
            require(text not in RANKS)
            return {"call": text, "args": [self._operand()]}
        return {"column": text.replace("``", "`")}
