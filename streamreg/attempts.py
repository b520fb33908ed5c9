"""The one place where work is started again.

There are two reasons. A source finds that a column's type is wider than it had guessed; or the fastest way to run the
passes proves not to work for these rows. Summing again for precision is no retry: see `estimators.precision`.
"""

from collections.abc import Callable, Iterator

from streamreg.errors import SourceError

_MOST_RESTARTS = 1000  # each one widens a column, so only a fault of ours could reach this


class RestartError(SourceError):
    """The rows did not fit what the source had assumed. It has learnt from that, and the read must start again."""


class Attempt:
    """This context swallows an error that another attempt can mend."""

    def __init__(self, can_restart: bool) -> None:
        self.succeeded = False
        self.failed_ways: set[str] = set()
        self._restarts_left = _MOST_RESTARTS if can_restart else 0
        self._way: tuple[str, Callable[[Exception], bool]] | None = None

    def try_way(self, way: str, can_fall_back: Callable[[Exception], bool]) -> None:
        """Name the way that this attempt takes. After an error that passes the test, it joins `failed_ways`."""
        self._way = way, can_fall_back

    def __enter__(self) -> None:
        self._way = None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self.succeeded = error is None
        if isinstance(error, RestartError):
            self._restarts_left -= 1
            return self._restarts_left >= 0
        if isinstance(error, Exception) and self._way is not None and self._way[1](error):
            self.failed_ways.add(self._way[0])
            return True
        return False


def attempts(can_restart: bool = True) -> Iterator[Attempt]:
    """Yield attempts until one succeeds. Write `for attempt in attempts(): with attempt: ...`.

    A restart changes the source's schema, so only a loop that binds the design anew `can_restart`.
    """
    attempt = Attempt(can_restart)
    while not attempt.succeeded:
        yield attempt
