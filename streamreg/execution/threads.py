"""Spreads batches over threads."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

import pyarrow as pa
from threadpoolctl import ThreadpoolController

from streamreg.sources.source import Batches, runs_of

Item = TypeVar("Item")
Result = TypeVar("Result")
_POLL_SECONDS = 0.05
_blas_lock = threading.Lock()
_blas_users: list[Any] = []


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting belongs to the whole process, so the last scan to end restores what the first one found."""
    with _blas_lock:
        _blas_users.append(_thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users.pop().restore_original_limits()


def coalesce(batches: Iterable[pa.RecordBatch], least_rows: int) -> Batches:
    """Joins small batches, which would each cost as much Python as a large one."""
    return map(_join, runs_of(batches, least_rows))


def _join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]

    def roomy(kind: pa.DataType) -> pa.DataType:
        # Dictionaries are joined too, and together they may outgrow a narrow index.
        return pa.dictionary(pa.int32(), kind.value_type) if pa.types.is_dictionary(kind) else kind

    schema = pa.schema([field.with_type(roomy(field.type)) for field in batches[0].schema])
    return pa.concat_batches(batches if schema == batches[0].schema else [batch.cast(schema) for batch in batches])


class _StoppedError(Exception):
    """Another thread has failed."""


def share_out(parts: list[Batches], consume: Callable[[Batches], Result], threads: int) -> list[Result]:
    """Each thread calls `consume` on its share. Any failure, Ctrl-C included, stops them all and is raised."""
    if len(parts) == 1:
        head = list(islice(parts[0], 2))
        parts, threads = [chain(head, parts[0])], threads if len(head) > 1 else 1
    if threads == 1 or not parts:
        with one_blas_thread():
            return [consume(chain.from_iterable(parts))]
    stop = threading.Event()
    waiting = deque(parts)
    handed: queue.Queue[pa.RecordBatch | None] = queue.Queue(threads)

    def own_parts() -> Iterator[Batches]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def handed_batches() -> Batches:
        while not stop.is_set():
            with suppress(queue.Empty):
                if (batch := handed.get(timeout=_POLL_SECONDS)) is None:
                    return
                yield batch
        raise _StoppedError

    def until_stopped(batches: Batches) -> Batches:
        for batch in batches:
            if stop.is_set():
                raise _StoppedError
            yield batch

    def work() -> Result:
        return consume(until_stopped(chain.from_iterable(own_parts())) if len(parts) > 1 else handed_batches())

    with one_blas_thread(), ThreadPoolExecutor(threads, "streamreg") as pool:
        try:
            futures = [pool.submit(work) for _ in range(threads if len(parts) == 1 else min(threads, len(parts)))]
            if len(parts) == 1:
                # A lone stream is read here, because a user's connection may be bound to this thread.
                for item in chain(parts[0], [None] * threads):
                    _put(handed, item, futures)
            while wait(futures, _POLL_SECONDS, FIRST_EXCEPTION).not_done:
                _raise_failure(futures)
            return [future.result() for future in futures]
        finally:
            stop.set()


def _put(handed: "queue.Queue[Any]", item: Any, futures: list[Future[Any]]) -> None:
    while True:
        _raise_failure(futures)
        with suppress(queue.Full):
            return handed.put(item, timeout=_POLL_SECONDS)


def _raise_failure(futures: list[Future[Any]]) -> None:
    for future in futures:
        if future.done():
            future.result()


def in_order(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Run `map` on threads, with only a few results waiting at a time."""
    if threads == 1:
        yield from map(function, items)
        return
    with one_blas_thread(), ThreadPoolExecutor(threads, "streamreg") as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def in_rounds(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Map in order for a reader that may be left half read: between results nothing runs, and BLAS is as it was."""
    items = iter(items)
    waiting = list(islice(items, threads))
    with ThreadPoolExecutor(threads, "streamreg") as pool:
        while waiting:
            with one_blas_thread():
                running = [pool.submit(function, item) for item in waiting]
                try:
                    waiting = list(islice(items, threads))
                finally:
                    wait(running)
            yield from (future.result() for future in running)
