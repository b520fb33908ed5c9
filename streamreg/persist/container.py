"""The envelope of a saved file: a version, a checksum, a JSON tree, and the arrays that the tree points to."""

import hashlib
import json
import math
import struct
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.errors import ModelFileError
from streamreg.persist.store import ModelStore

MAGIC = b"STREAMREG\r\n\x1a"
VERSION = 2
_HEADER = struct.Struct(f"<{len(MAGIC)}sI32sQ")  # magic, version, SHA-256 of all that follows it, JSON's length
_DTYPES = {"f": "<f8", "i": "<i8", "b": "|b1"}


def write(store: ModelStore, tree: dict[str, Any]) -> None:
    blobs: list[Any] = []
    size = 0

    def add_blob(value: Any) -> dict[str, Any]:
        nonlocal size
        if isinstance(value, np.ndarray):
            dtype = _DTYPES[value.dtype.kind]
            blob: Any = np.ascontiguousarray(value, dtype).reshape(-1).view(np.uint8)
            entry = {"$": dtype, "shape": value.shape}
        else:
            sink, batch = pa.BufferOutputStream(), pa.RecordBatch.from_arrays([value], ["values"])
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            blob = sink.getvalue()
            entry = {"$": "arrow", "length": len(blob)}
        entry["offset"] = size
        blobs.extend([blob, bytes(-len(blob) % 8)])
        size += len(blob) + len(blobs[-1])
        return entry

    text = json.dumps(tree, default=add_blob, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    digest = hashlib.sha256(struct.pack("<Q", len(text)))
    for part in (text, *blobs):
        digest.update(part)
    store.write([_HEADER.pack(MAGIC, VERSION, digest.digest(), len(text)), text, *blobs])


def damaged(store: ModelStore) -> ModelFileError:
    return ModelFileError(
        f"{store.name} is truncated or has been altered. Restore it from a copy, or fit the model again."
    )


def read(store: ModelStore) -> tuple[int, Any]:
    """Return the version and the tree."""
    if (start := store.read(len(MAGIC))) is None:
        raise ModelFileError(f"Cannot read the model {store.name}: it does not exist. Check the path.")
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise ModelFileError(f"{store.name} is not a streamreg model. Give a file written by `save` or --save.")
    whole = memoryview(store.read() or b"")
    head, body = whole[: _HEADER.size], whole[_HEADER.size :]
    if len(head) < _HEADER.size:
        raise damaged(store)
    _, version, checksum, text_length = _HEADER.unpack(head)
    if version > VERSION:
        raise ModelFileError(
            f"{store.name} has format version {version}, and this streamreg reads up to {VERSION}. Upgrade streamreg."
        )
    digest = hashlib.sha256(head[-8:])
    digest.update(body)
    if version < 1 or digest.digest() != checksum:
        raise damaged(store)
    data = body[text_length:]

    def restore(entry: dict[str, Any]) -> Any:
        if "$" not in entry:
            return entry
        blob = data[entry["offset"] :]
        if entry["$"] in _DTYPES.values():
            return np.frombuffer(blob, entry["$"], math.prod(entry["shape"])).reshape(entry["shape"])
        values = pa.ipc.open_stream(blob[: entry["length"]]).read_next_batch().column(0)
        values.validate(full=True)
        return values

    try:
        return version, json.loads(bytes(body[:text_length]), object_hook=restore)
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
        raise damaged(store) from None
