"""A batch to the rows that a fit uses: missing inputs drop a row, and anything else that is wrong is an error."""

from functools import reduce

import numpy as np
import pyarrow as pa

from streamreg import limits
from streamreg.arrays import Array, take
from streamreg.errors import DataError
from streamreg.formula.design import Design
from streamreg.formula.expr import Column, Expr, label
from streamreg.formula.values import Values
from streamreg.stats.rows import Dropped, Rows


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


def _checked(values: Array, term: str) -> Array:
    if not np.dot(values, values) < limits.LARGEST_SQUARE:
        raise out_of_range(term) if np.isfinite(values).all() else undefined(term)
    return values


def _weight(values: Values, expr: Expr | None, is_frequency: bool) -> Array | None:
    if expr is None:
        return None
    weight = _checked(values.number(expr), label(expr))
    if weight.min(initial=0) < 0 or (is_frequency and (weight != np.floor(weight)).any()):
        raise bad_weight(label(expr), is_frequency)
    return weight


def _unweighted(values: Values, design: Design) -> Array | None:
    """Rows of weight zero, which count nowhere."""
    masks = [
        (values.number(expr) == 0) & values.present(expr)
        for expr in (design.weights, design.frequency)
        if expr is not None
    ]
    zero = reduce(np.logical_or, masks) if masks else None
    return zero if zero is not None and zero.any() else None


def _dropped(
    values: Values, design: Design, groups: list[pa.Array], missing: dict[str, Array], index: Array
) -> Dropped:
    counts = np.zeros((1 + len(design.inputs), len(index)))
    counts[0] = 1
    for row, name in enumerate(design.inputs, 1):
        if name in missing:
            counts[row] = missing[name][index]
    if design.frequency is not None:
        stands_for = values.number(design.frequency)[index]
        counts *= np.where(
            values.present(design.frequency)[index] & (stands_for > 0) & np.isfinite(stands_for), stands_for, 1
        )
    return Dropped([take(group, index) for group in groups], counts)


@np.errstate(all="ignore")
def evaluate(design: Design, batch: pa.RecordBatch) -> Rows:
    """The batch has the design's inputs, in order. Any further columns are labels, and lead the group columns."""
    values = Values(zip(design.inputs, batch.columns, strict=False), batch.num_rows)
    groups = [*batch.columns[len(design.inputs) :], *map(values.key, (*design.groups, *design.fold_key))]
    missing = {name: mask for name in design.required if (mask := values.missing(name)) is not None}
    excluded, dropped = _unweighted(values, design), None
    if missing:
        incomplete = reduce(np.logical_or, missing.values())
        dropped = _dropped(
            values, design, groups, missing, np.flatnonzero(incomplete if excluded is None else incomplete & ~excluded)
        )
        excluded = incomplete if excluded is None else incomplete | excluded
    if excluded is not None:
        values.restrict(kept := np.flatnonzero(~excluded))
        groups = [take(group, kept) for group in groups]
    atoms = [values.atom(())]
    atoms += [_checked(values.atom(atom), design.atom_label(at)) for at, atom in enumerate(design.atoms) if at]
    keys = [values.key(expr) for expr in design.keys]
    for expr, key in zip(design.keys, keys, strict=True):
        if key.null_count and not isinstance(expr, Column):
            raise undefined(label(expr))
    return Rows(
        atoms, keys, groups, _weight(values, design.weights, False), _weight(values, design.frequency, True), dropped
    )
