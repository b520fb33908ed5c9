"""Finds the tables and files that users' SQL reads, so that none of them is taken for an output."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from streamreg.sql.dialects import Dialect
from streamreg.sql.table_names import TableName


@dataclass
class Dependencies:
    tables: set[TableName] = field(default_factory=set)  # and views
    texts: set[str] = field(default_factory=set)  # any of which may be a path or a glob
    definitions: set[str] = field(default_factory=set)  # of the views


def _parse(sql: str, dialect: Dialect) -> Dependencies:
    import logging

    import sqlglot
    from sqlglot import exp

    logging.getLogger("sqlglot").addHandler(logging.NullHandler())  # it reports on stderr what it cannot parse
    try:
        tree = sqlglot.parse_one(sql, read=dialect.sqlglot_name or dialect.name)
    except (sqlglot.errors.SqlglotError, ValueError):
        tree = None
    if tree is None or isinstance(tree, exp.Command):  # then any word may be a table
        texts = set(re.findall(r"""['"`]([^'"`]+)""", sql))
        return Dependencies({(word,) for word in texts.union(re.findall(r"\w+", sql))}, texts)
    tables = {tuple(part.name for part in table.parts) for table in tree.find_all(exp.Table) if table.name}
    return Dependencies(tables, {each.name for each in tree.find_all(exp.Literal, exp.Table)})


def dependencies(select: str, dialect: Dialect, view_definition: Callable[[TableName], str | None]) -> Dependencies:
    """Follow a query through every view that it uses."""
    found, waiting = Dependencies(), [select]
    while waiting:
        named = _parse(waiting.pop(), dialect)
        definitions = set(filter(None, map(view_definition, named.tables - found.tables)))
        waiting += definitions
        found.definitions |= definitions
        found.tables |= named.tables
        found.texts |= named.texts
    return found
