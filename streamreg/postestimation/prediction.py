"""Predictions and their intervals for batches of new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, to_arrow
from streamreg.checks import choice
from streamreg.combinations import MEAN_INTERVAL, NEW_ROW_INTERVAL, ORIGINAL_SCALE, require
from streamreg.errors import UsageError
from streamreg.formula.design import Design
from streamreg.formula.expr import Expr, column_names
from streamreg.formula.kinds import Kind
from streamreg.formula.values import Values
from streamreg.models.fitted_values import FittedValues
from streamreg.models.model import Model
from streamreg.models.model_matrix import ModelMatrix
from streamreg.models.retransform import added_before_log, log_base, normal_correction, original_response
from streamreg.moments.rows import Rows
from streamreg.names import Names, fold
from streamreg.numerics.distributions import check_level, t_critical

INTERVALS = ("confidence", "prediction")
SCALES = ("response", "link", "original")


def used_atoms(design: Design) -> list[int]:
    return sorted({block.atom for block in design.regressors} | {design.offset_atom or 0})


def used_keys(design: Design) -> list[int]:
    return sorted({key for keys in (*(block.keys for block in design.regressors), *design.effects) for key in keys})


def required_inputs(design: Design) -> list[str]:
    """Return the columns without whose values there is no prediction. A group column is needed too, and may be NULL."""
    exprs = [expr for atom in used_atoms(design) for expr in design.atoms[atom]]
    return list(dict.fromkeys(column_names(*exprs, *(design.keys[key] for key in used_keys(design)))))


@dataclass(frozen=True)
class PredictOptions:
    """What to predict. It is checked against the model before any row is read."""

    model: Model
    interval: str | None = None
    level: float = 0.95
    scale: str = "response"
    prefix: str = ""

    def __post_init__(self) -> None:
        design = self.model.design
        check_level(self.level)
        object.__setattr__(self, "scale", choice("scale", self.scale, SCALES))
        if self.scale == "original":
            log_base(design)
            require(self.model, ORIGINAL_SCALE)
            if not self.is_smeared:
                normal_correction(design, self.model.sigma**2 / self.model.row_weight)
        if self.interval is None:
            return
        object.__setattr__(self, "interval", choice("interval", self.interval, INTERVALS))
        require(self.model, MEAN_INTERVAL)
        if self.interval == "prediction":
            require(self.model, NEW_ROW_INTERVAL)

    @property
    def observed(self) -> Expr | None:
        """What the residual is taken from."""
        design = self.model.design
        if self.scale == "link" and not self.model.family.is_least_squares:
            return None
        return original_response(design) if self.scale == "original" else design.response

    @cached_property
    def critical(self) -> Array:
        return t_critical(self.model.statistics.df_test, self.level)

    @property
    def is_smeared(self) -> bool:
        return self.model.statistics.smearing is not None

    @property
    def needs_weight(self) -> bool:
        uses_variance = self.interval == "prediction" or (self.scale == "original" and not self.is_smeared)
        return uses_variance and self.model.design.weights is not None

    @property
    def note(self) -> str | None:
        if self.scale != "original":
            return None
        return "corrected by Duan's smearing" if self.is_smeared else "corrected by exp(σ²/2), assuming normal errors"

    def bind(self, columns: Sequence[tuple[str, Kind]]) -> "PredictionColumns":
        design, names, kinds = self.model.design, Names([name for name, _ in columns]), dict(columns)
        actual = {name: names.resolve(name) for name in (*required_inputs(design), *column_names(*design.by))}

        def if_present(expr: Expr | None) -> Expr | None:
            found = {name: names.find(name) for name in column_names(expr)}
            if any(
                each is None
                or kinds[each] == Kind.OTHER
                or kinds[each].is_categorical > design.inputs[name].is_categorical
                for name, each in found.items()
            ):
                return None
            actual.update({name: each for name, each in found.items() if each is not None})
            return expr

        observed, weight = if_present(self.observed), if_present(design.weights if self.needs_weight else None)
        design.check_kinds({name: kinds[each] for name, each in actual.items()})
        outputs = ["prediction", *(["lower", "upper"] if self.interval else []), *(["residual"] if observed else [])]
        return PredictionColumns(
            {name: (each, kinds[each]) for name, each in actual.items()},
            observed,
            weight,
            [self.prefix + name for name in outputs],
        )


@dataclass(frozen=True)
class PredictionColumns:
    inputs: dict[str, tuple[str, Kind]]  # the design's name, to the source's name and kind
    observed: Expr | None
    weight: Expr | None
    outputs: list[str]

    def check_free(self, names: Sequence[str]) -> None:
        if clash := next((name for name in names if fold(name) in map(fold, self.outputs)), None):
            raise UsageError(
                f"The input already has a column {clash!r}. Give a `prefix` for the new columns, such as 'fit_'."
            )


class Predictor:
    """It is safe to use from several threads."""

    def __init__(self, scoring: PredictOptions, binding: PredictionColumns) -> None:
        self._scoring, self._binding, self._model = scoring, binding, scoring.model
        self._fitted = FittedValues(scoring.model, is_new_data=True)

    def fields(self) -> list[pa.Field]:
        note = self._scoring.note
        return [pa.field(name, pa.float64(), metadata=note and {"scale": note}) for name in self._binding.outputs]

    def _rows(self, values: Values) -> tuple[Rows, Array]:
        design, atoms, keys = self._model.design, used_atoms(self._model.design), used_keys(self._model.design)
        usable = np.ones(values.size, bool)
        for name in required_inputs(design):
            if (missing := values.missing(name)) is not None:
                usable &= ~missing
        rows = Rows(
            [values.atom(atom if at in atoms else ()) for at, atom in enumerate(design.atoms)],
            [values.key(expr) if at in keys else None for at, expr in enumerate(design.keys)],
            [values.key(expr) for expr in design.by],
        )
        return rows, usable

    @np.errstate(all="ignore")
    def predict(self, batch: pa.RecordBatch) -> list[pa.Array]:
        """Return the new columns."""
        binding = self._binding
        values = Values([(name, batch[actual]) for name, (actual, _) in binding.inputs.items()], batch.num_rows)
        rows, usable = self._rows(values)
        x = self._fitted.builder.build(rows)
        linear = self._fitted.linear_predictor(x)
        usable &= np.isfinite(linear) & self._fitted.is_estimable(x)
        if not usable.all():
            linear[~usable] = np.nan
        weight: Any = 1.0
        if binding.weight is not None:
            weight = values.number(binding.weight)
            weight = np.where(values.present(binding.weight) & (weight > 0), weight, np.nan)
        columns = interval_columns(self._scoring, self._fitted, x, linear, weight)
        if binding.observed is not None:
            columns.append(
                np.where(values.present(binding.observed), values.number(binding.observed) - columns[0], np.nan)
            )
        return [to_arrow(column, ~np.isfinite(column)) for column in columns]


def interval_columns(
    scoring: PredictOptions, fitted: FittedValues, x: ModelMatrix, linear: Array, weight: Array | float = 1.0
) -> list[Array]:
    """Return the prediction and any bounds, on the scale that was asked for."""
    model = scoring.model
    variance = x.per_row(model.sigma) ** 2
    columns = [linear]
    if scoring.interval:
        spread = (
            variance * fitted.unit_variance(x) if model.effects else x.quadratic(model.vcov.factor, model.vcov.signs)
        )
        if scoring.interval == "prediction":
            spread += variance / weight
        spread[~x.is_orthogonal_to(model.interval_null_space)] = np.nan
        half = x.per_row(scoring.critical) * np.sqrt(spread)
        columns += [linear - half, linear + half]
    if scoring.scale == "original":
        base = log_base(model.design)
        if model.statistics.smearing is not None:
            factor = x.per_row(model.statistics.smearing)
        else:
            factor = normal_correction(model.design, np.where(np.isnan(linear), np.nan, variance / weight))
        # A new observation's quantiles pass through exp as they are; only a mean needs the correction.
        factors = [factor, *[1.0 if scoring.interval == "prediction" else factor] * 2]
        return [
            np.exp(column * base) * each - added_before_log(model.design)
            for column, each in zip(columns, factors, strict=False)
        ]
    return columns if scoring.scale == "link" else [model.family.inverse_link(column) for column in columns]
