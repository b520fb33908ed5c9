"""What a place that keeps a model must do. It sees only bytes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any


class ModelStore(ABC):
    name: str  # for messages, so it holds no password
    path: str | None = None  # the local file, if it is one, which must not be an input too

    @classmethod
    @abstractmethod
    def at(cls, address: Any) -> "ModelStore | None":
        """Return the store for an address of this kind, and None for any other."""

    @abstractmethod
    def read(self, limit: int = -1) -> bytes | None:
        """Return what is stored, or at least its first `limit` bytes. Return None if nothing is there."""

    @abstractmethod
    def write(self, parts: Sequence[bytes]) -> None:
        """Replace what is stored, all at once or not at all."""

    @abstractmethod
    def check_writable(self) -> None:
        """Raise now what `write` is sure to raise, so that no scan is wasted."""
