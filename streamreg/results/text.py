"""Numbers and tables as text, Markdown and HTML."""

import html
import math
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MARKDOWN = re.compile(r"([\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_]))")
Grid = list[list[str]]  # the first row is the header


def number(value: Any, digits: int = 6) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)


def p_value(value: float | None) -> str:
    return "<1e-300" if value == 0 else number(value, 3)


def grid(table: pa.Table, keys: int = 0, plain_integers: bool = False) -> tuple[Grid, list[bool]]:
    """Return the cells, and which columns are numbers. The first `keys` columns are shown as they are."""
    columns = []
    for at, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        show: Any = p_value if name.endswith("p_value") else number
        if plain_integers and pa.types.is_integer(column.type):  # years and IDs
            show = str
        columns.append(
            [name, *("NULL" if value is None else str(value) for value in column.to_pylist())]
            if at < keys
            else [name, *map(show, column.to_pylist())]
        )
    numeric = [
        at >= keys and (pa.types.is_floating(kind) or pa.types.is_integer(kind))
        for at, kind in enumerate(table.schema.types)
    ]
    return [list(row) for row in zip(*columns, strict=True)], numeric


def printable(text: str) -> str:
    """Control characters would move a terminal's cursor."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_text(cells: Grid, numeric: Sequence[bool]) -> str:
    cells = [[printable(cell) for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    ]
    return "\n".join([lines[0], "-" * (sum(widths) + 2 * len(widths) - 2), *lines[1:]])


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\1", printable(text))


def as_markdown(cells: Grid, numeric: Sequence[bool]) -> str:
    rows = [[markdown_text(cell) for cell in row] for row in cells]
    rows.insert(1, ["--:" if right else "---" for right in numeric])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_html(cells: Grid, numeric: Sequence[bool]) -> str:
    def line(row: list[str], tag: str) -> str:
        sides = ("right" if right else "left" for right in numeric)
        return (
            "<tr>"
            + "".join(
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            )
            + "</tr>"
        )

    body = "".join(line(row, "td") for row in cells[1:])
    return f"<table><thead>{line(cells[0], 'th')}</thead><tbody>{body}</tbody></table>"
