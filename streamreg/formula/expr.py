"""Expressions over columns, as they appear inside terms."""

from collections.abc import Iterator
from dataclasses import dataclass, field

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
PRECEDENCE = {**dict.fromkeys(COMPARISONS, 1), "+": 2, "-": 2, "*": 3, "/": 3, "neg": 4, "**": 5}
_ATOMIC = 6
YES = "is_yes"  # the call that reads a response of text as 1 and 0
YES_WORDS, NO_WORDS = ("yes", "y", "true", "t"), ("no", "n", "false", "f")


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True)
class Literal:
    value: float | str
    text: str = field(compare=False)


@dataclass(frozen=True)
class Call:
    """A function or an operator, by its name in `transforms.TRANSFORMS`."""

    name: str
    args: tuple["Expr", ...]


Expr = Column | Literal | Call


def column_names(*exprs: Expr | None) -> Iterator[str]:
    for expr in exprs:
        if isinstance(expr, Column):
            yield expr.name
        elif isinstance(expr, Call):
            yield from column_names(*expr.args)


def label(expr: Expr) -> str:
    """Return the name of an expression in results."""
    if isinstance(expr, Call) and expr.name == YES:
        return label(expr.args[0])
    return expr.name if isinstance(expr, Column) else text(expr)


def text(expr: Expr, at_least: int = 0) -> str:
    if isinstance(expr, Column):
        return expr.name if expr.name.replace(".", "_").isidentifier() else f"`{expr.name.replace('`', '``')}`"
    if isinstance(expr, Literal):
        return expr.text
    rank = PRECEDENCE.get(expr.name, _ATOMIC)
    if rank == _ATOMIC:
        written_args = filter(None, map(text, expr.args))  # a time zone was not written by the user, and has no text
        return f"{expr.name}({', '.join(written_args)})"
    if expr.name == "neg":
        written = f"-{text(expr.args[0], rank)}"
    else:
        left, right = (rank + 1, rank) if expr.name == "**" else (rank + (expr.name in COMPARISONS), rank + 1)
        written = f"{text(expr.args[0], left)} {expr.name} {text(expr.args[1], right)}"
    return f"({written})" if rank < at_least else written
