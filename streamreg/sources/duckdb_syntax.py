"""Inspects users' SQL with DuckDB's own parser."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from streamreg.errors import SourceError
from streamreg.names import fold
from streamreg.sources.duckdb_database import duckdb_errors
from streamreg.sql.dialects import DUCKDB


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def columns_in(engine: duckdb.DuckDBPyConnection, expression: str, columns: list[str]) -> list[str]:
    """Return at least those of the columns that an expression uses."""
    with duckdb_errors():
        ((text,),) = engine.execute(f"SELECT json_serialize_sql({DUCKDB.text(f'SELECT {expression}')})").fetchall()
    tree = json.loads(text)
    if tree["error"]:
        raise SourceError(f"DuckDB cannot read `where`: {tree['error_message']}. Correct it.")
    nodes = list(_nodes(tree))
    if any(node.get("class") in ("STAR", "POSITIONAL_REFERENCE") for node in nodes):
        return columns
    named = {fold(name) for node in nodes for name in node.get("column_names", ())}
    return [name for name in columns if fold(name) in named]
