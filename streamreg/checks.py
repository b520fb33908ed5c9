"""Checks of the options that users give."""

from collections.abc import Iterable, Sequence

from streamreg.errors import UsageError


def choice(option: str, value: str, allowed: Iterable[str]) -> str:
    """Return the allowed value that matches, ignoring case."""
    for each in allowed:
        if isinstance(value, str) and each.lower() == value.lower():
            return each
    raise UsageError(f"{option} must be one of {', '.join(allowed)}; got {value!r}.")


def name_tuple(option: str, value: str | Sequence[str] | None) -> tuple[str, ...]:
    names = () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{option} takes column names; got {type(value).__name__}.")
    return tuple(map(str, dict.fromkeys(names)))


def require_count(option: str, value: int | None, least: int = 1) -> None:
    if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__") or value < least):
        raise UsageError(f"{option} must be a whole number, {least} or more; got {value!r}.")
