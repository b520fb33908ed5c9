"""Replaces a file all at once, or not at all."""

import glob
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from streamreg.errors import OutputError
from streamreg.secrets import redact

_ABANDONED_SECONDS = 86400


def refuse_if_input(path: str, inputs: Iterable[str]) -> None:
    if os.path.exists(path) and any(os.path.exists(each) and os.path.samefile(path, each) for each in inputs):
        raise OutputError(f"{path} is also an input, and would be overwritten. Write to another file.")


def check_writable(path: str) -> None:
    """So that a long scan does not end in this error."""
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise OutputError(
            f"Cannot write {redact(path)}: its folder does not exist or is read-only. Choose another path."
        )
    if os.path.exists(path) and not os.path.isfile(path):
        raise OutputError(f"Cannot write {path}: it is not a regular file. Choose another path.")


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: str, durable: bool = True) -> Iterator[BinaryIO]:
    """If `durable`, the new file also survives a power cut."""
    check_writable(path)
    folder, name = os.path.split(os.path.realpath(path))
    stem = os.path.join(folder, f".{name[:100]}.streamreg-")
    temporary = f"{stem}{os.urandom(6).hex()}"
    try:
        with open(temporary, "xb") as file:
            if os.path.exists(path):
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(temporary, os.path.join(folder, name))
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Any earlier file is unchanged; free some space or choose another path."
        ) from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)
    with suppress(OSError):
        if durable:
            _sync(folder)
        for leftover in glob.glob(glob.escape(stem) + "*"):  # of runs that were killed
            if time.time() - os.path.getmtime(leftover) > _ABANDONED_SECONDS:
                os.unlink(leftover)
