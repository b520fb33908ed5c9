"""Runs a command, and turns its outcome into an exit status."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from streamreg.cli.arguments import build_parser
from streamreg.errors import StreamregError, StreamregWarning, UsageError


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"note: {message}", file=sys.stderr)


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        if name == "pandas":
            raise ImportError(name)


def _keep_pandas_unloaded() -> None:
    """pyarrow looks for pandas once and loads it, which takes longer than a small fit. The command never needs it."""
    import pyarrow

    sys.meta_path.insert(0, _NoPandas)
    pyarrow.array([])
    sys.meta_path.remove(_NoPandas)


def run(argv: Sequence[str] | None = None, owns_process: bool = False) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", StreamregWarning)
            warnings.showwarning = _show_warning
            if owns_process:
                _keep_pandas_unloaded()
            from streamreg.cli import commands

            getattr(commands, arguments.command)(arguments)
            sys.stdout.flush()
    except StreamregError as error:
        print(f"streamreg: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("streamreg: interrupted", file=sys.stderr)
        return 130
    except MemoryError:
        print(
            "streamreg: out of memory. Use a smaller --batch-rows, fewer --threads, or fewer groups and levels.",
            file=sys.stderr,
        )
        return 1
    except OSError as error:
        # Whatever is left in the buffer must not fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 0
        print(f"streamreg: {error.strerror or error}", file=sys.stderr)
        return 1
    return 0


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A driver whose connection was cut complains again when its cursor is collected, after the error is reported.
    sys.unraisablehook = lambda _: None
    return run(owns_process=True)
