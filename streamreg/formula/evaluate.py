"""A batch to the rows that a fit uses: missing inputs drop a row, and anything else that is wrong is an error."""

from functools import reduce

import numpy as np
import pyarrow as pa

from streamreg import limits
from streamreg.arrays import Array, raw_values, take
from streamreg.errors import DataError
from streamreg.formula.design import Design
from streamreg.formula.expr import Column, Expr, label
from streamreg.formula.values import Values
from streamreg.moments.rows import Dropped, Rows
from streamreg.numerics.products import row_products


def undefined(term: str) -> DataError:
    return DataError(
        f"{term} is infinite or undefined on some rows. Dropping them unseen would bias the fit: "
        "correct them, or leave them out with `where`."
    )


def out_of_range(term: str) -> DataError:
    return DataError(
        f"The values of {term} are too large or too small to square in float64 (beyond about 1e±130). "
        "Rescale it, as in I(x * 1e100)."
    )


def bad_weight(term: str, is_frequency: bool) -> DataError:
    wanted = "frequency must be a whole number, zero or more" if is_frequency else "weight must be zero or more"
    return DataError(f"{term} has an invalid value: a {wanted}. Correct the rows, or leave them out with `where`.")


def _check_range(values: Array, term: str) -> Array:
    if not np.dot(values, values) < limits.LARGEST_SQUARE:
        raise out_of_range(term) if np.isfinite(values).all() else undefined(term)
    return values


def _weight(values: Values, expr: Expr | None, is_frequency: bool) -> Array | None:
    if expr is None:
        return None
    weight = _check_range(values.number(expr), label(expr))
    if weight.min(initial=0) < 0 or (is_frequency and (weight != np.floor(weight)).any()):
        raise bad_weight(label(expr), is_frequency)
    return weight


def _zero_weight_masks(values: Values, design: Design) -> list[Array]:
    """Return masks of the rows of weight zero, which count nowhere."""
    exprs = [expr for expr in (design.weights, design.frequency) if expr is not None]
    return [mask & values.present(expr) for expr in exprs if (mask := values.number(expr) == 0).any()]


def _count_dropped(
    design: Design, values: Values, groups: list[pa.Array], missing: dict[str, Array], index: Array
) -> Dropped:
    masks = [np.ones(len(index), bool)]
    for name in design.inputs:
        mask = missing[name].take(index) if name in missing else np.zeros(len(index), bool)
        masks.append(mask | values.is_nan(name, index) if name in design.required else mask)
    if not groups and design.frequency is None:
        return Dropped([], np.array([[np.count_nonzero(mask)] for mask in masks], float))
    counts = np.array(masks, float)
    if design.frequency is not None:
        stands_for = values.number(design.frequency)[index]
        counts *= np.where(
            values.present(design.frequency)[index] & (stands_for > 0) & np.isfinite(stands_for), stands_for, 1
        )
    return Dropped([take(group, index) for group in groups], counts)


@np.errstate(all="ignore")
def evaluate(design: Design, batch: pa.RecordBatch) -> Rows:
    """The batch has the design's inputs, in order. Then may come a boolean column, which is false for rows to pass
    over, and labels, which lead the group columns."""
    # NaN is rare and shows in the atoms, so the inputs are searched for it only then.
    try:
        return _evaluate(design, batch, with_nan=False)
    except DataError:
        return _evaluate(design, batch, with_nan=True)


def _evaluate(design: Design, batch: pa.RecordBatch, with_nan: bool) -> Rows:
    columns = batch.columns
    values, extra = Values(zip(design.inputs, columns, strict=False), batch.num_rows), columns[len(design.inputs) :]
    skipped = [~raw_values(extra.pop(0))] if extra and extra[0].type == pa.bool_() else []
    groups = [*extra, *map(values.key, (*design.groups, *design.fold_key))]
    missing = {
        name: mask
        for name in design.required
        if (mask := values.missing(name, with_nan or name in design.beside_atoms)) is not None
    }
    skipped += _zero_weight_masks(values, design)
    dropped = None
    if missing:
        incomplete = reduce(np.logical_or, missing.values())
        index = np.flatnonzero(incomplete & ~reduce(np.logical_or, skipped) if skipped else incomplete)
        dropped = _count_dropped(design, values, groups, missing, index)
        skipped.append(incomplete)
    if skipped:
        values.restrict(kept := np.flatnonzero(~reduce(np.logical_or, skipped)))
        groups = [take(group, kept) for group in groups]
    atoms = values.matrix(design.atoms)
    if not (row_products(atoms, atoms) < limits.LARGEST_SQUARE).all():
        for position, atom_values in enumerate(atoms):
            _check_range(atom_values, design.atom_label(position))
    keys = [pa.nulls(values.size)] * len(design.keys)
    for at, expr in design.used_keys.items():
        keys[at] = values.key(expr)
        if keys[at].null_count and not isinstance(expr, Column):
            raise undefined(label(expr))
    weights = (_weight(values, design.weights, False), _weight(values, design.frequency, True))
    return Rows(atoms, keys, groups, *weights, dropped)
