"""The first diagnostic pass: moments of the residuals, ranges of the axes, and the most influential rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.arrays import Array, take
from streamreg.combinations import Property, Traits
from streamreg.diagnostics.residuals import ResidualMaker, Residuals, plotted_atoms
from streamreg.formula.design import INTERCEPT, Block, Design
from streamreg.formula.expr import Column, column_names, label
from streamreg.formula.translate import match_inputs
from streamreg.moments.accumulate import MomentAccumulator
from streamreg.moments.rows import Rows
from streamreg.moments.sums import Moments, merge

INFLUENTIAL_ROWS = 10
Ranked = tuple[float, dict[str, Any]]


def variance_design(design: Design) -> Design:
    """Return the regression of the squared residuals on the regressors, which Breusch and Pagan's test makes."""
    constant = [] if design.has_intercept else [Block(INTERCEPT, "exogenous", 0)]
    blocks = [*constant, *design.regressors, design.blocks[-1]]
    return replace(design, blocks=blocks, effects=[], by=[], weights=None).with_references({})


@dataclass(frozen=True)
class Profile:
    moments: Moments  # of `variance_design`
    powers: Array  # sums of the standardized residual to the powers 0 to 4
    ranges: Array  # (4, axes): the least and greatest value, the sum and the sum of squares
    influential: list[Ranked]
    skipped: float

    @staticmethod
    def merge(parts: Sequence["Profile"]) -> "Profile":
        ranges = np.array([part.ranges for part in parts])
        return Profile(
            merge([part.moments for part in parts]),
            np.sum([part.powers for part in parts], axis=0),
            np.stack([ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0), *ranges[:, 2:].sum(axis=0)]),
            _highest([row for part in parts for row in part.influential]),
            sum(part.skipped for part in parts),
        )


def _highest(rows: list[Ranked]) -> list[Ranked]:
    return sorted(rows, key=lambda row: -row[0])[:INFLUENTIAL_ROWS]


class Profiler:
    def __init__(self, maker: ResidualMaker, read: Design) -> None:
        """`read` is the design of the rows, whose inputs need not be the model's."""
        self._maker, self._read, design = maker, read, maker.model.design
        self._accumulator = MomentAccumulator(variance_design(design).layout, 0, len(read.inputs))
        self._powers, self._skipped = np.zeros(5), 0.0
        self._ranges = np.array([[np.inf], [-np.inf], [0], [0]]).repeat(len(plotted_atoms(design)) + 2, axis=1)
        self._influential: list[Ranked] = []
        self._has_leverage = Traits.of(maker.model).has(Property.HAS_LEVERAGE)

    def add(self, rows: Rows) -> None:
        found = self._maker.of(rows)
        rows, squares = found.rows, found.standardized**2
        self._skipped += found.skipped
        atoms = list(rows.atoms)[: self._accumulator.layout.atom_count]
        atoms[self._maker.model.design.response_atom] = squares
        self._accumulator.add(replace(rows.regroup(lambda *_: []), atoms=atoms, precision=None))
        if not len(rows):
            return
        count = np.ones(len(rows)) if rows.frequency is None else rows.frequency
        self._powers += [
            count.sum(),
            *(count @ each for each in (found.standardized, squares, squares * found.standardized, squares**2)),
        ]
        for bounds, values in zip(self._ranges.T, self._maker.axes(found), strict=True):
            weighted = values if rows.frequency is None else values * count
            bounds[:] = (
                min(bounds[0], values.min()),
                max(bounds[1], values.max()),
                bounds[2] + weighted.sum(),
                bounds[3] + weighted @ values,
            )
        self._rank(found, squares)

    @np.errstate(all="ignore")
    def _rank(self, found: Residuals, squares: Array) -> None:
        model, design = self._maker.model, self._maker.model.design
        leverage = distance = np.full(len(squares), np.nan)
        if self._has_leverage:
            leverage = self._maker.fitted.unit_variance(found.x) * found.working_weight
            parameters = found.x.per_row(model.n_obs - model.statistics.df_resid)
            distance = np.where(leverage < 1 - 1e-10, squares * leverage / (parameters * (1 - leverage) ** 2), 0)
        score = distance if self._has_leverage else squares
        top = np.flatnonzero(score > (self._influential[-1][0] if len(self._influential) == INFLUENTIAL_ROWS else -1))
        top = (
            top[np.argpartition(-score[top], min(INFLUENTIAL_ROWS, len(top)) - 1)[:INFLUENTIAL_ROWS]]
            if len(top)
            else top
        )
        rows = found.rows
        keys = [
            *zip(design.by, rows.groups, strict=True),
            *((expr, rows.keys[key]) for key, expr in self._read.used_keys.items()),
        ]
        shown = {design.atoms[atom] for atom in (design.response_atom, *plotted_atoms(design))}
        names = {name for atom in shown for name in column_names(*atom)}
        inputs = {
            atom[0].name: values[top].tolist()
            for atom, values in zip(self._read.atoms, rows.atoms, strict=True)
            if len(atom) == 1 and isinstance(atom[0], Column) and atom[0].name in names
        }
        inputs |= {label(expr): take(values, top).to_pylist() for expr, values in keys}
        measures = {
            "cooks_distance": distance,
            "leverage": leverage,
            "residual": found.residual,
            "fitted": found.fitted,
        }
        columns = {
            name: [None if np.isnan(value) else value for value in values[top].tolist()]
            for name, values in measures.items()
        }
        columns |= {name + "_input" * (name in measures): values for name, values in inputs.items()}
        fresh = [
            (float(score[row]), {name: values[at] for name, values in columns.items()}) for at, row in enumerate(top)
        ]
        self._influential = _highest(self._influential + fresh)

    def finish(self) -> Profile:
        moments = match_inputs(self._accumulator.finish(), self._read, self._maker.model.design)
        return Profile(moments, self._powers, self._ranges, self._influential, self._skipped)
