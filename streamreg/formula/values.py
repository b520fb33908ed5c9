"""Evaluates expressions on a batch, with NumPy."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.arrays import (
    Array,
    decode,
    floats_or_nan,
    is_text,
    null_mask,
    plain,
    raw_values,
    scratch,
    stack_on_ones,
    take,
    to_arrow,
)
from streamreg.errors import DataError
from streamreg.formula.design import Atom
from streamreg.formula.expr import (
    COMPARISONS,
    NO_WORDS,
    YES,
    YES_WORDS,
    Call,
    Column,
    Expr,
    Literal,
    column_names,
    label,
)
from streamreg.formula.text_check import TextAsNumberError, odd_one_out
from streamreg.formula.transforms import TRANSFORMS
from streamreg.formula.transforms.dates import DATE_PARTS, DAY
from streamreg.moments.levels import Levels, canonical_type

_PER_DAY = {"s": 86400.0, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}


def as_float(name: str, array: pa.Array) -> Array:
    """float64 values; dates and durations in days. Null slots hold anything."""
    kind = array.type
    if isinstance(array, pa.DoubleArray):
        return raw_values(array)
    if pa.types.is_dictionary(kind):
        return as_float(name, decode(array))
    if is_text(kind) or pa.types.is_null(kind):
        if array.null_count < len(array):
            raise TextAsNumberError(name, odd_one_out(array.drop_null()[:10_000].to_pylist()))
        return np.zeros(len(array))
    if pa.types.is_decimal(kind):
        return _decimal_as_float(array)
    if pa.types.is_time(kind) or not pa.types.is_primitive(kind):
        raise DataError(
            f"Column {name!r} holds {kind} values, which are not numbers. Convert it in a query, or use C()."
        )
    values = raw_values(array).astype(np.float64, copy=False)
    if pa.types.is_temporal(kind):
        values[np.abs(values) >= 2.0 ** (kind.bit_width - 1) - 1] = np.inf  # how databases send an infinite date
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return values / _PER_DAY[kind.unit]
    return values / _PER_DAY["ms"] if pa.types.is_date64(kind) else values


def _decimal_as_float(array: pa.Array) -> Array:
    """Divide the digits by a power of ten, for the nearest float64. Arrow's cast can be one unit off, and is slow."""
    kind = array.type
    if kind.byte_width >= 8 and 0 <= kind.scale <= 22 and len(array):
        words = kind.byte_width // 8
        digits = np.frombuffer(array.buffers()[1], np.int64, len(array) * words, array.offset * 8 * words).reshape(
            -1, words
        )
        if kind.precision <= 18 or (digits[:, 1:] == digits[:, :1] >> 63).all():
            return digits[:, 0] / 10.0**kind.scale
    return raw_values(array.cast(pa.string()).cast(pa.float64()))


def is_finite(values: Array) -> bool:
    """Test with one BLAS call, which says no also for finite values whose squares overflow."""
    return math.isfinite(np.dot(values, values))


def in_zone(array: pa.Array, zone: str | None) -> pa.Array:
    """Return timestamps that show the clock of this zone, or of UTC. An infinite one is null."""
    import pyarrow.compute as pc

    array = decode(array)
    if (is_infinite := np.isinf(as_float("", array))).any():
        array = pc.if_else(to_arrow(is_infinite), pa.nulls(len(array), array.type), array)
    if pa.types.is_timestamp(array.type):
        return array.view(pa.timestamp(array.type.unit, zone))
    return array.cast(pa.timestamp("s"))


def _yes_or_no(name: str, array: pa.Array) -> Array:
    if not is_text(canonical_type(array.type)):
        return as_float(name, array)
    levels = Levels()
    codes, words = levels.encode(array), levels.values().to_pylist()
    meaning = {**dict.fromkeys(YES_WORDS, 1.0), **dict.fromkeys(NO_WORDS, 0.0)}
    numbers = [np.nan if word is None else meaning.get(word.strip(" ").lower()) for word in words]
    if None in numbers:
        raise TextAsNumberError(name, words[numbers.index(None)])
    return np.array(numbers)[codes]


class Values:
    """The columns of one batch, or of some of its rows."""

    def __init__(self, columns: Iterable[tuple[str, pa.Array]], size: int) -> None:
        self.size = size
        self._columns = {name: plain(array) for name, array in columns}
        self._floats: dict[str, Array] = {}
        self._index: Array | None = None

    def restrict(self, index: Array) -> None:
        """From now on, use only these rows."""
        self.size, self._index, self._floats = len(index), index, {}

    def column(self, name: str) -> pa.Array:
        array = self._columns[name]
        return array if self._index is None else take(array, self._index)

    def missing(self, name: str, or_nan: bool = True) -> Array | None:
        """Where a column is NULL or NaN, over all the rows."""
        array = self._columns[name]
        if not or_nan:
            return null_mask(array)
        if pa.types.is_dictionary(array.type) and pa.types.is_floating(array.type.value_type):
            array = decode(array)
        mask = null_mask(array)
        if pa.types.is_floating(array.type) and not is_finite(values := raw_values(array)):
            mask = np.isnan(values) if mask is None else mask | np.isnan(values)
        return mask

    def is_nan(self, name: str, index: Array) -> Array | bool:
        array = self._columns[name]
        return pa.types.is_floating(array.type) and np.isnan(raw_values(array).take(index))

    def present(self, expr: Expr) -> Array:
        """Where none of an expression's columns is missing, over all the rows."""
        masks = [mask for name in column_names(expr) if (mask := self.missing(name)) is not None]
        return ~reduce(np.logical_or, masks, np.zeros(self.size, bool))

    def number(self, expr: Expr) -> Array:
        values = self._evaluate(expr)
        return values if np.ndim(values) else np.full(self.size, values)

    def atom(self, atom: Atom) -> Array:
        return reduce(np.multiply, map(self.number, atom)) if atom else np.broadcast_to(1.0, self.size)

    def matrix(self, atoms: list[Atom]) -> Array:
        """Return a row for each atom, of which the first is the constant."""
        arrays = [
            self._columns[atom[0].name] if len(atom) == 1 and isinstance(atom[0], Column) else None
            for atom in atoms[1:]
        ]
        if (
            self._index is None
            and self.size
            and all(isinstance(each, pa.DoubleArray) and not each.null_count for each in arrays)
        ):
            return stack_on_ones(arrays)
        matrix = scratch((len(atoms), self.size))
        for atom, out in zip(atoms, matrix, strict=True):
            self._fill(atom, out)
        return matrix

    def _fill(self, atom: Atom, out: Array) -> None:
        if len(atom) != 1 or not isinstance(atom[0], Column):
            out[:] = self.atom(atom)
            return
        array = self._columns[atom[0].name]
        if self._index is None:
            out[:] = raw_values(array) if pa.types.is_integer(array.type) else as_float(atom[0].name, array)
        else:
            as_float(atom[0].name, array).take(self._index, out=out, mode="wrap")

    def key(self, expr: Expr) -> pa.Array:
        """Return values that keep their exact type. Null where an expression is undefined."""
        if isinstance(expr, Column):
            return self.column(expr.name)
        assert isinstance(expr, Call)
        if expr.name == "I" and not isinstance(expr.args[0], Literal):
            return self.key(expr.args[0])
        if expr.name in DATE_PARTS or expr.name == DAY:
            return self._date_part(expr)
        values = self.number(expr)
        undefined = ~np.isfinite(values)
        for name in column_names(expr):
            if (nulls := null_mask(self.column(name))) is not None:
                undefined |= nulls
        return to_arrow(values != 0 if expr.name in COMPARISONS else values, undefined)

    def _date_part(self, call: Call) -> pa.Array:
        import pyarrow.compute as pc

        moments = in_zone(self.key(call.args[0]), zone_of(call))
        if call.name == DAY:
            return moments.cast(pa.date32(), safe=False)
        kernel, options = DATE_PARTS[call.name]
        return getattr(pc, kernel)(moments, **options)

    def _evaluate(self, expr: Expr) -> Any:
        if isinstance(expr, Literal):
            return np.float64(expr.value)
        if isinstance(expr, Column):
            if expr.name not in self._floats:
                values = as_float(expr.name, self._columns[expr.name])
                self._floats[expr.name] = values if self._index is None else values.take(self._index, mode="clip")
            return self._floats[expr.name]
        if expr.name in DATE_PARTS:
            return floats_or_nan(self._date_part(expr))
        if expr.name == YES:
            return _yes_or_no(label(expr), self.key(expr.args[0]))
        if compared := compared_text(expr):
            import pyarrow.compute as pc

            equal = raw_values(pc.equal(decode(self.column(compared[0])).cast(pa.large_string()), compared[1]))
            return (equal == (expr.name == "==")).astype(np.float64)
        function, args = TRANSFORMS[expr.name], [self._evaluate(arg) for arg in expr.args]
        result = function.numpy(*args)
        if function.hides_infinity:
            for arg in args:
                if not is_finite(arg):
                    result = np.where(np.isfinite(arg), result, np.nan)
        return result


def zone_of(date_part: Call) -> str | None:
    return next((str(arg.value) for arg in date_part.args[1:] if isinstance(arg, Literal)), None)


def compared_text(call: Call) -> tuple[str, str] | None:
    """Return the column and the text, if the call compares the two."""
    texts = [arg.value for arg in call.args if isinstance(arg, Literal) and isinstance(arg.value, str)]
    return (next(arg.name for arg in call.args if isinstance(arg, Column)), texts[0]) if texts else None
