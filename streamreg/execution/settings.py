"""How a scan runs. None of this changes an answer beyond rounding."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streamreg.checks import choice, require_count

STRATEGIES = ("auto", "stream", "sql")
_BATCH_VALUES = 7 << 17


def _quota(folder: Path) -> float:
    """Return the cores that a control group may use, from its files of version 2 or of version 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no limit is written as max, or as -1
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            if quota > 0:
                return quota / period
    return math.inf


@cache
def _cores(root: Path = Path("/")) -> int:
    """A container sees all the machine's cores, and is throttled past its quota or that of a group above it."""
    cores: float = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount, own = root / "sys/fs/cgroup" / (controllers and "cpu"), Path(group.lstrip("/"))
                cores = min(cores, *(_quota(mount / each) for each in (own, *own.parents)))
    return math.ceil(cores)


@dataclass(frozen=True)
class ExecutionSettings:
    strategy: str = "auto"
    batch_rows: int | None = None
    threads: int | None = None
    progress: bool | Callable[[int], None] | None = False

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "strategy", choice("strategy", "auto" if self.strategy is None else self.strategy, STRATEGIES)
        )
        for option in ("batch_rows", "threads"):
            require_count(option, getattr(self, option))

    @property
    def workers(self) -> int:
        return self.threads or _cores()

    def rows_for(self, columns: int) -> int:
        """Return a batch length that hides Python's share, stays in cache, and is always taller than wide."""
        return self.batch_rows or min(1 << 17, max(1 << 13, _BATCH_VALUES // columns // 1024 * 1024))
