"""What a refresh found, and what that did to the coefficients."""

import datetime as dt
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import table_of, take
from streamreg.formula.expr import label
from streamreg.formula.translate import translate
from streamreg.models.model import Model
from streamreg.moments.levels import Lookup
from streamreg.names import listing
from streamreg.postestimation.history import fit_on_one_reference
from streamreg.results import tables
from streamreg.results.text import number, printable


@dataclass(frozen=True)
class Changes:
    """`added`, `changed` and `removed` hold partition values, or the paths of files."""

    added: list[Any]
    changed: list[Any]
    removed: list[Any]
    rows_read: int  # to fit, over all passes; rows that a database only hashed are not counted
    rebuilt: bool
    run_at: dt.datetime
    moves: pa.Table  # term, before, after, change, change_in_se
    references: dict[str, tuple[str, str]]  # for a category whose reference level changed, the old and the new
    window: tuple[int | None, int | None]  # that of the run before, and this one's; None is all partitions

    @property
    def largest_move(self) -> float | None:
        """In standard errors."""
        sizes = np.abs(np.array(self.moves["change_in_se"].drop_null().to_pylist()))
        return float(sizes.max()) if len(sizes) else None

    def to_dict(self) -> dict[str, Any]:
        plain = {
            name: getattr(self, name)
            for name in ("run_at", "rebuilt", "added", "changed", "removed", "rows_read", "largest_move", "window")
        }
        references = {name: {"before": before, "after": after} for name, (before, after) in self.references.items()}
        return {**plain, "references": references, "moves": self.moves.to_pylist()}

    def __str__(self) -> str:
        counts = [(what, partitions) for what in ("added", "changed", "removed") if (partitions := getattr(self, what))]
        found = "; ".join(
            f"{len(partitions):,} {what} ({listing(['NULL' if each is None else str(each) for each in partitions], 3)})"
            for what, partitions in counts
        )
        lines = [
            f"{'Built' if self.rebuilt else 'Refreshed'}: {found or 'no partition changed'}; {self.rows_read:,} rows "
            "read."
        ]
        if self.window[0] != self.window[1]:
            lines.append(
                "The window changed from {} to {} partitions.".format(*(each or "all" for each in self.window))
            )
        if self.largest_move:
            lines.append(f"The largest move of a coefficient is {number(self.largest_move, 3)} standard errors.")
        lines += [
            f"The reference level of {name} changed from {before} to {after}."
            for name, (before, after) in self.references.items()
        ]
        return "\n".join(map(printable, lines))


def reference_changes(before: Model | None, after: Model) -> dict[str, tuple[str, str]]:
    if before is None:
        return {}
    position = Lookup(before.moments.groups).find(after.moments.groups, len(after))
    changes = {}
    for name, levels in after.columns.references.items():
        pairs = (
            (before.columns.references[name][at], level)
            for at, level in zip(position.tolist(), levels, strict=True)
            if at >= 0
        )
        if pair := next(((old, new) for old, new in pairs if old != new and old is not None and new is not None), None):
            changes[name] = pair
    return changes


def _rows(model: Model, side: int | None = None) -> tuple[list[pa.Array], np.ndarray, np.ndarray]:
    """Return the keys (groups, then term), the estimates and the errors; of one side, if the model holds both."""
    group, table = tables.coefficients(model, 0.95)
    estimate, error = (each[model.active] for each in tables.estimates(model))
    keys = [*(take(column, group) for column in model.moments.groups), table["term"].combine_chunks()]
    if side is None:
        return keys, estimate, error
    index = np.flatnonzero(np.array(keys[0].to_pylist()) == side)
    return [take(key, index) for key in keys[1:]], estimate[index], error[index]


@np.errstate(all="ignore")
def coefficient_moves(before: Model | None, after: Model, has_new_reference: bool) -> pa.Table:
    keys, estimate, error = _rows(after)
    earlier = np.full(len(estimate), np.nan)
    old = None if before is None or has_new_reference else _rows(before)
    if before is not None and has_new_reference and not after.effects:
        both = fit_on_one_reference(after, [translate(before.moments, before.design, after.design), after.moments])
        both = both.without_errors() if after.vcov.is_robust else both
        old, (keys, estimate, error) = _rows(both, 0), _rows(both, 1)
        earlier = np.full(len(estimate), np.nan)
    if old is not None:
        earlier = np.append(old[1], np.nan)[Lookup(old[0]).find(keys, len(estimate))]
    table = table_of(
        term=keys[-1],
        before=earlier,
        after=estimate,
        change=estimate - earlier,
        change_in_se=(estimate - earlier) / error,
    )
    return tables.prepend_columns(list(map(label, after.design.by)), keys[:-1], table)
