"""The statistics of each partition, which a refreshed model keeps, and the fits that follow from them with no scan."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, is_text, take, to_arrow
from streamreg.estimators.least_squares import fit_sums
from streamreg.formula.columns import Columns
from streamreg.formula.design import Design
from streamreg.formula.text_check import check_time_order
from streamreg.formula.translate import translate
from streamreg.models.model import Model
from streamreg.moments.layout import Layout
from streamreg.moments.levels import Keys, Levels, sort_order
from streamreg.moments.sums import COUNT, DROPPED, Moments, merge

Fingerprints = dict[Any, str | None]  # by file or partition; None where none was taken


def history_layout(design: Design) -> Layout:
    """Fixed effects do not add up across partitions, so for them only the plain sums are kept."""
    return Layout.of(len(design.atoms)) if design.effects else design.layout


def count_rows(moments: Moments) -> Counter[Any]:
    """Count the rows of each file or partition, those with missing values included."""
    rows: Counter[Any] = Counter()
    for partition, count in zip(
        moments.groups[0].to_pylist(), moments.row_counts[[COUNT, DROPPED]].sum(axis=0), strict=True
    ):
        rows[partition] += int(count)
    return rows


def _natural(name: str) -> list[str | int]:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", name))]


@dataclass(frozen=True)
class History:
    """The group columns of `moments` are the file (if `by_file`), the partition (if there is one), then `by`.

    The first of them is what has a fingerprint, and is read again when that changes.
    """

    design: Design
    moments: Moments
    by_file: bool
    fingerprints: Fingerprints
    selection: str  # a digest of the options that chose the rows
    window: int | None
    source: str | None = None  # a digest that tells the source from others; None where nothing does
    reading: str = ""  # what decides the rows' values beside what the fingerprints see

    def translate(self, design: Design) -> "History":
        """Return the history in the numbering of another design that has the same sums."""
        return replace(
            self, design=design, moments=translate(self.moments, self.design, design, history_layout(design))
        )

    @cached_property
    def model_design(self) -> Design:
        return self.design.without_splits()

    @property
    def leading(self) -> int:
        return len(self.moments.groups) - len(self.design.by)

    @cached_property
    def _ordered(self) -> tuple[pa.Array, Array]:
        levels = Levels()
        codes = levels.encode(self.moments.groups[self.leading - 1])
        values = levels.values()
        if self.design.spec.partition is None:
            names = values.to_pylist()
            order = np.array(sorted(range(len(names)), key=lambda at: _natural(names[at])), np.int64)
        else:
            order = sort_order([values], [self.design.order_of(self.design.groups[0])])
        return take(values, order), np.argsort(order)[codes]

    @property
    def partitions(self) -> pa.Array:
        """They run from the oldest. NULL has no place in time, and is left out."""
        return self._ordered[0][: len(self._ordered[0]) - self._ordered[0].null_count]

    def check_order(self) -> None:
        """Refuse to tell the newest partitions from the oldest by a text that does not show it."""
        column = self.design.spec.partition
        if column and is_text(self.partitions.type) and not self.design.order_of(self.design.groups[0]):
            check_time_order(column, self.partitions.to_pylist())

    @property
    def windowed(self) -> pa.Array | None:
        return None if self.window is None else self.partitions[max(0, len(self.partitions) - self.window) :]

    def _pool(self, moments: Moments) -> Moments:
        return translate(moments.pool(slice(self.leading, None)), self.design, self.model_design, moments.layout)

    def _between(self, first: int, stop: int) -> Moments:
        position = self._ordered[1]
        return self._pool(self.moments.select(np.flatnonzero((position >= first) & (position < stop))))

    def current(self) -> Moments:
        if self.window is None:
            return self._pool(self.moments)
        return self._between(len(self.partitions) - self.window, len(self.partitions))

    def over_time(self, window: int | None) -> tuple[pa.Array, list[Moments]]:
        """Return each full window's last partition, and its sums. With no window, each has all that came before."""
        ends = range((window or 1) - 1, len(self.partitions))
        if window is not None:
            return self.partitions[ends.start :] if ends else self.partitions[:0], [
                self._between(end + 1 - window, end + 1) for end in ends
            ]
        windows: list[Moments] = []
        for end in ends:
            windows.append(merge([*windows[-1:], self._between(end, end + 1)]))
        return self.partitions, windows


def _choose_references(current: Model, columns: Columns) -> dict[int, str]:
    """Give each category the level that most fits have, and among equals the current reference."""
    parts = [part for block in current.design.regressors for part in block.parts]
    references = {}
    for part in parts:
        if part.key is not None and part.reference and part.reference in columns.level_names[part.key]:
            references[part.key] = part.reference
    for part in parts:
        if part.key is not None and part.contrasts:
            names, n_fits = columns.level_names[part.key], columns.seen[part.key].sum(axis=0)
            is_current = [name in current.columns.references[part.label] for name in names]
            references[part.key] = names[max(range(len(names)), key=lambda at: (n_fits[at], is_current[at]))]
    return references


def _moves_with_reference(model: Model, key: int) -> Array:
    """Return which regressors a change of reference moves: the category's terms, and the terms that those contain."""
    own = [block for block in model.design.regressors if key in block.keys]
    moves = [
        any(block.atom == each.atom and set(block.keys) <= set(each.keys) for each in own)
        for block in model.design.blocks
    ]
    return model.columns.per_column(moves)[: model.coef.shape[1]]


def fit_on_one_reference(current: Model, series: Sequence[Moments]) -> Model:
    """Fit several sums, as groups that are led by their position, with coefficients that can be compared.

    Where a fit lacks a category's common reference level, its terms that depend on the reference are not kept.
    """
    design = current.design
    labelled = [each.add_label(to_arrow(np.array([at]))) for at, each in enumerate(series)]
    moments = merge(labelled).sort(design.group_orders)
    references = _choose_references(current, Columns.of(design.with_references({}), moments))
    model = fit_sums(design.with_references(references), moments)
    series_of = Keys(len(design.by)).encode(moments.groups[1:], len(model))
    latest = np.zeros(series_of.max() + 1, np.int64)
    latest[series_of] = np.arange(len(model))
    kept = model.kept.copy()
    for part in (part for block in model.design.regressors for part in block.parts if part.contrasts):
        assert part.key is not None
        used, chosen = model.columns.reference(part), model.columns.level_names[part.key].index(references[part.key])
        has_chosen = np.bincount(series_of, used == chosen) > 0
        differs = used != np.where(has_chosen, chosen, used[latest])[series_of]
        kept &= ~(differs[:, None] & _moves_with_reference(model, part.key))
    return replace(model, kept=kept)
