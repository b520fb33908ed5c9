"""Converts names of tables from how users write them to how databases keep them."""

import re
import string
from collections.abc import Sequence

from streamreg.sql.dialects import Dialect

TableName = tuple[str, ...]
_PART = re.compile(r'"((?:[^"]|"")+)"|([^.]+)')
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)  # databases fold no other letters


class Quoted(str):
    """The user put this name in double quotes, so its case counts."""


def split_name(name: str) -> TableName:
    """Split `schema.table` into its parts. A part with a dot in it is written in double quotes."""
    return tuple(bare or Quoted(quoted.replace('""', '"')) for quoted, bare in _PART.findall(name)) or (name,)


def quoted_name(dialect: Dialect, table: TableName) -> str:
    return ".".join(map(dialect.quote, table))


def stored_name(dialect: Dialect, name: str) -> str:
    """Return the name under which a new table or column is kept, so that users' own SQL finds it unquoted."""
    if dialect.bare_names == "upper" and not isinstance(name, Quoted) and re.fullmatch(r"[a-z_][a-z\d_$]*", name):
        return name.upper()
    return name.encode()[: dialect.name_bytes].decode(errors="ignore")


def find_table(dialect: Dialect, name: str, tables: Sequence[str], ignores_case: bool) -> str | None:
    """Return the one of the tables that the database itself would take the name for."""
    spellings = [name]
    if not isinstance(name, Quoted) and dialect.bare_names in ("lower", "upper"):
        spellings.append(name.upper() if dialect.bare_names == "upper" else name.translate(_LOWER))
    for spelling in (stored_name(dialect, Quoted(each)) for each in spellings):
        if spelling in tables:
            return spelling
    alike = (table for table in tables if ignores_case and table.translate(_LOWER) == name.translate(_LOWER))
    return next(alike, None)
