"""Batches kept for later: in memory up to a budget, and past it in a temporary file."""

import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import IO, Any

import pyarrow as pa

from streamreg.errors import OutputError
from streamreg.sources.source import Batches, Request, Source

MEMORY_BYTES = 64 << 20


class Spool:
    """Safe to use from several threads. The file has no name, so it cannot outlive the process."""

    def __init__(self, batches: Iterable[pa.RecordBatch] = (), budget: int | None = None) -> None:
        self._entries: list[pa.RecordBatch | tuple[int, int]] = []
        self.rows = 0
        self._room = MEMORY_BYTES if budget is None else budget
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        for batch in batches:
            self.append(batch)

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (list(self.read()),)

    def append(self, batch: pa.RecordBatch) -> None:
        with self._lock:
            self.rows += batch.num_rows
            self._room -= batch.get_total_buffer_size()
            if self._room >= 0:
                self._entries.append(batch)
                return
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        data = sink.getvalue()
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(prefix="streamreg-")  # noqa: SIM115 - lives as long as the spool
                    weakref.finalize(self, self._file.close)
                self._entries.append((self._file.seek(0, 2), data.size))
                self._file.write(data)
                self._file.flush()
        except OSError as error:
            raise OutputError(
                f"Cannot keep rows in {tempfile.gettempdir()}: {error.strerror}. Free some space, or set TMPDIR."
            ) from None

    def __getitem__(self, position: int) -> pa.RecordBatch:
        entry = self._entries[position]
        if not isinstance(entry, tuple):
            return entry
        data = pa.allocate_buffer(entry[1])
        with self._lock:
            assert self._file is not None
            self._file.seek(entry[0])
            self._file.readinto(data)  # type: ignore[attr-defined]
        return pa.ipc.open_stream(data).read_next_batch()

    def read(self, first: int = 0, step: int = 1) -> Batches:
        for position in range(first, len(self), step):
            yield self[position]


class Spooled(Source):
    """It reads its source once; later passes, which must ask for no other columns, read the copy."""

    def __init__(self, source: Source) -> None:
        self._source, self.schema, self.rows = source, source.schema, source.rows
        self._spool: Spool | None = None
        self._columns: list[str] = []

    def parts(self, request: Request) -> list[Batches]:
        if self._spool is not None:
            shares = [self._spool.read(first, request.threads) for first in range(request.threads)]
            return [self._select(share, request.columns) for share in shares]
        spool = self._spool = Spool()
        self._columns = request.columns

        def copy(part: Batches) -> Batches:
            for batch in part:
                spool.append(batch)
                yield batch

        return [copy(part) for part in self._source.parts(request)]

    def _select(self, batches: Batches, columns: list[str]) -> Batches:
        positions = list(map(self._columns.index, columns))
        for batch in batches:  # any mask follows the columns
            yield batch.select([*positions, *range(len(self._columns), batch.num_columns)])
