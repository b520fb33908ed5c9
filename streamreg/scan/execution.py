"""How a scan runs. None of this changes an answer beyond rounding."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from streamreg.errors import UsageError
from streamreg.formula.spec import choice

STRATEGIES = ("auto", "stream", "sql")
_BATCH_VALUES = 7 << 17


@dataclass(frozen=True)
class Execution:
    strategy: str = "auto"
    batch_rows: int | None = None
    threads: int | None = None
    progress: bool | Callable[[int], None] | None = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "strategy", choice("strategy", self.strategy, STRATEGIES))
        for option in ("batch_rows", "threads"):
            require_count(option, getattr(self, option))

    @property
    def workers(self) -> int:
        return self.threads or (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )

    def rows_for(self, columns: int) -> int:
        """Long enough to hide Python's share, short enough to stay in cache, and always taller than wide."""
        return self.batch_rows or min(1 << 17, max(1 << 13, _BATCH_VALUES // columns // 1024 * 1024))


def require_count(option: str, value: int | None, least: int = 1) -> None:
    if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__") or value < least):
        raise UsageError(f"{option} must be a whole number, {least} or more; got {value!r}.")
