"""Checks on what a saved file holds. Each returns its value, or raises ValueError."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array

Value = TypeVar("Value")


class NewerFeatureError(Exception):
    """The file is whole, and names something that a later streamreg added."""


def ensure(*conditions: Any) -> None:
    if not all(conditions):
        raise ValueError


def typed(value: Any, *kinds: type | None) -> Any:
    ensure((None if value is None else type(value)) in kinds)
    return value


def position(value: Any, size: int) -> int:
    ensure(0 <= typed(value, int) < size)
    return int(value)


def array(value: Any, dtype: type, *shape: int | None) -> Array:
    """A length of None may be any."""
    ensure(typed(value, np.ndarray).dtype == dtype)
    ensure(*(wanted in (None, length) for wanted, length in zip(shape, value.shape, strict=True)))
    return value


def codes(value: Any, size: int, length: int | None = None) -> Array:
    ensure(((array(value, np.int64, length) >= 0) & (value < size)).all())
    return value


def columns(values: Any, count: int, length: int | None = None) -> list[pa.Array]:
    ensure(len(typed(values, list)) == count)
    ensure(*(isinstance(each, pa.Array) and length in (None, len(each)) for each in values))
    return values


def registered(name: Any, known: Mapping[str, Value], what: str) -> Value:
    if typed(name, str) not in known:
        raise NewerFeatureError(f"the {what} {name[:60]!r}")
    return known[name]
