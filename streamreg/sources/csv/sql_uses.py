"""Finds how users' `where` and `query` treat a column, which settles a type that a CSV file leaves in doubt."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streamreg.names import fold

if TYPE_CHECKING:
    from sqlglot import exp

# Parts of sqlglot's names for the functions and operators that take text.
_OF_TEXT = re.compile(
    "like|glob|similar|regexp|replace|translate|substr|^left$|^right$|trim|pad|split|strto|strptime|strpos|len"
    "|^lower$|^upper$|concat|dpipe|with$|prefix|suffix|contains|reverse"
)
_OF_ANY_TYPE = ("select", "alias", "group", "distinct", "count", "is", "window", "tuple", "star")


@dataclass(frozen=True)
class Uses:
    as_text: bool = False  # it is cut up, or matched with text
    as_value: bool = False  # it is ordered or computed with
    aliases: Sequence[str] = ()


def _is_used_as_text(node: "exp.Expression") -> bool:
    from sqlglot import exp

    if isinstance(node, exp.Cast):
        return node.to.is_type(*exp.DataType.TEXT_TYPES)
    if isinstance(node, exp.EQ | exp.NEQ | exp.NullSafeEQ | exp.NullSafeNEQ | exp.In):
        return any(each.is_string and not re.match(r"\d{4}-\d\d-\d\d", each.name) for each in node.iter_expressions())
    return bool(_OF_TEXT.search(node.name.lower() if isinstance(node, exp.Anonymous) else node.key))


def _users(name: str, trees: Sequence[Any]) -> Iterator["exp.Expression"]:
    """Yield what takes the column as an operand, past whatever only hands it on."""
    from sqlglot import exp

    for column in (each for tree in trees for each in tree.find_all(exp.Column) if fold(each.name) == name):
        node = column.parent
        while isinstance(node, exp.Paren | exp.Coalesce | exp.Nullif):
            node = node.parent
        if isinstance(node, exp.Expression):
            yield node


def uses_of(column: str, statements: Sequence[str]) -> Uses:
    """Find the uses of a column, under its own name and any that the statements give it."""
    if not any(fold(column) in fold(sql) for sql in statements):
        return Uses()
    import sqlglot  # slow to load

    try:
        trees = [sqlglot.parse_one(sql, "duckdb") for sql in statements]
    except sqlglot.errors.SqlglotError:
        return Uses(as_value=True)
    names, users = [fold(column)], []
    for name in names:
        found = list(_users(name, trees))
        names += {fold(node.alias) for node in found if node.key == "alias"}.difference(names)
        users += [_is_used_as_text(node) for node in found if node.key not in _OF_ANY_TYPE]
    return Uses(as_text=any(users), as_value=not all(users), aliases=names[1:])
