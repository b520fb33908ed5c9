"""Keeps a model in a local file."""

from collections.abc import Sequence
from typing import Any

from streamreg.atomic_files import check_writable, replacing
from streamreg.errors import ModelFileError
from streamreg.locations import local_file
from streamreg.persist.store import ModelStore


class FileStore(ModelStore):
    def __init__(self, path: str) -> None:
        self.name = self.path = path

    @classmethod
    def at(cls, address: Any) -> "FileStore | None":
        return None if (path := local_file(address)) is None else cls(path)

    def read(self, limit: int = -1) -> bytes | None:
        try:
            with open(self.name, "rb") as file:
                return file.read(limit)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ModelFileError(f"Cannot read the model {self.name}: {error.strerror}. Check the path.") from None

    def write(self, parts: Sequence[bytes]) -> None:
        with replacing(self.name) as file:
            file.writelines(parts)

    def check_writable(self) -> None:
        check_writable(self.name)
