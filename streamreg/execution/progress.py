"""Counts rows as they pass, for a progress bar or a user's callback."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

_QUIET_SECONDS = 0.3  # a shorter pass shows nothing


class Progress:
    def __init__(self, wanted: bool | Callable[[int], None] | None, description: str, total: int | None) -> None:
        self.rows = 0
        self._callback = wanted if callable(wanted) else None
        self._shown = wanted is True and sys.stderr.isatty()
        self._description, self._total = description, total
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._bar: Any = None

    def advance(self, rows: int) -> None:
        with self._lock:
            self.rows += rows
            if self._callback:
                self._callback(self.rows)
            elif self._shown and (elapsed := time.monotonic() - self._started) > _QUIET_SECONDS:
                self._bar = self._bar or self._start_bar()
                counted = f"{self.rows:,} rows, {self.rows / elapsed:,.0f} rows/s"
                self._bar.update(self._bar.task_ids[0], completed=self.rows, counted=counted)

    def _start_bar(self) -> Any:
        from rich import console, progress

        columns = ("{task.description}", progress.BarColumn(), "{task.fields[counted]}", progress.TimeRemainingColumn())
        bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(self._description, total=self._total, counted="")
        bar.start()
        return bar

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
