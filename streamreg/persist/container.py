"""The envelope of a saved file: a version, a checksum, a JSON tree, and the arrays that the tree points to."""

import hashlib
import json
import math
import struct
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.atomic_files import replacing
from streamreg.errors import ModelFileError
from streamreg.persist.format_v1 import migrate
from streamreg.secrets import redact

MAGIC = b"STREAMREG\r\n\x1a"
VERSION = 2
_HEADER = struct.Struct(f"<{len(MAGIC)}sI32sQ")  # magic, version, SHA-256 of all that follows it, JSON's length
_DTYPES = {"f": "<f8", "i": "<i8", "b": "|b1"}


def write(path: str, tree: dict[str, Any]) -> None:
    blobs: list[Any] = []
    size = 0

    def stored(value: Any) -> dict[str, Any]:
        nonlocal size
        if isinstance(value, np.ndarray):
            dtype = _DTYPES[value.dtype.kind]
            blob: Any = np.ascontiguousarray(value, dtype).reshape(-1).view(np.uint8)
            entry = {"$": dtype, "shape": value.shape}
        else:
            sink, batch = pa.BufferOutputStream(), pa.RecordBatch.from_arrays([value], ["values"])
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            blob, entry = sink.getvalue(), {"$": "arrow"}
        entry |= {"offset": size, "length": len(blob)}
        blobs.extend([blob, bytes(-len(blob) % 8)])
        size += len(blob) + len(blobs[-1])
        return entry

    text = json.dumps(tree, default=stored).encode()
    text += b" " * (-len(text) % 8)
    digest = hashlib.sha256(struct.pack("<Q", len(text)))
    for part in (text, *blobs):
        digest.update(part)
    with replacing(path) as file:
        for part in (_HEADER.pack(MAGIC, VERSION, digest.digest(), len(text)), text, *blobs):
            file.write(part)


def has_magic(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def damaged(path: str) -> ModelFileError:
    return ModelFileError(f"{path} is truncated or has been altered. Restore it from a copy, or fit the model again.")


def read(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            head = file.read(_HEADER.size)
            if not head.startswith(MAGIC[: len(head)]):
                raise ModelFileError(f"{path} is not a streamreg model. Give a file written by `save` or --save.")
            body = file.read()
    except OSError as error:
        raise ModelFileError(f"Cannot read the model {redact(path)}: {error.strerror}. Check the path.") from None
    if len(head) < _HEADER.size:
        raise damaged(path)
    _, version, checksum, text_length = _HEADER.unpack(head)
    if version > VERSION:
        raise ModelFileError(
            f"{path} has format version {version}, and this streamreg reads up to {VERSION}. Upgrade streamreg."
        )
    digest = hashlib.sha256(head[-8:])
    digest.update(body)
    if version < 1 or digest.digest() != checksum:
        raise damaged(path)
    data = memoryview(body)[text_length:]

    def restored(entry: dict[str, Any]) -> Any:
        if "$" not in entry:
            return entry
        blob = data[entry["offset"] :][: entry["length"]]
        if entry["$"] in _DTYPES.values():
            return np.frombuffer(blob, entry["$"], math.prod(entry["shape"])).reshape(entry["shape"])
        values = pa.ipc.open_stream(blob).read_next_batch().column(0)
        values.validate(full=True)
        return values

    try:
        return migrate(json.loads(body[:text_length], object_hook=restored), version)
    except (
        ValueError,
        TypeError,
        LookupError,
        OSError,
        RecursionError,
        OverflowError,
        StopIteration,
        pa.ArrowException,
    ):
        raise damaged(path) from None
