"""Runs a pass on Spark's executors. Only statistics travel, and they are merged in stages."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import functions
from pyspark.sql.pandas.types import from_arrow_schema

from streamreg import __version__
from streamreg.errors import SourceError, StreamregError
from streamreg.execution.progress import Progress
from streamreg.execution.scan import Scan
from streamreg.execution.streaming import StreamExecutor
from streamreg.execution.threads import coalesce, one_blas_thread
from streamreg.sources.source import Batches, Request, Source
from streamreg.sources.spark_frame import SparkFrame, spark_errors

Result = TypeVar("Result")
_MERGE_WIDTHS = (1024, 32)  # the most results that each stage of merges leaves
_MISSING = "streamreg is missing on the executors"


def ship(function: Callable[[Batches], Batches]) -> Callable[[Batches], Batches]:
    """Wrap the function in one that runs without streamreg, so that it can say when that is missing."""
    payload, version, missing = cloudpickle.dumps(function), __version__, _MISSING

    def run(batches: Any) -> Any:
        try:
            import streamreg

            found = streamreg.__version__
        except ImportError as error:
            found = str(error)
        if found != version:
            raise RuntimeError(
                f"{missing}: version {version} is needed ({found}). Install it in every executor's Python."
            )
        return pickle.loads(payload)(batches)

    return run


def _pack(task: Callable[[], tuple[Any, int]]) -> Iterator[pa.RecordBatch]:
    """Yield one row out for each task, at its end, so that a task that is retried has left nothing behind."""
    from pyspark import TaskContext

    try:
        with one_blas_thread():
            outcome: Any = task()
    except StreamregError as error:
        outcome = error  # as a value: running the task again would not help
    context = TaskContext.get()
    columns = [pa.array([context.partitionId() if context else 0], pa.int64()), pa.array([pickle.dumps(outcome)])]
    yield pa.RecordBatch.from_arrays(columns, ["slot", "result"])


def _merge_payloads(payloads: Iterable[bytes], combine: Callable[[Sequence[Any]], Any]) -> tuple[Any, int]:
    results, rows = [], 0
    for payload in payloads:
        outcome = pickle.loads(payload)  # made by this job's own tasks
        if isinstance(outcome, StreamregError):
            raise outcome
        results += [] if outcome[0] is None else [outcome[0]]
        rows += outcome[1]
        if len(results) >= 8:
            results = [combine(results)]
    return combine(results) if results else None, rows


@contextmanager
def _missing_on_executors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if found := re.search(f"{_MISSING}: version \\d.*", str(error)):
            raise SourceError(found[0]) from None
        raise


class SparkExecutor(StreamExecutor):
    """Each pass is one job."""

    strategy = "spark"

    @staticmethod
    def copy_source(scan: Scan) -> Source:
        assert isinstance(scan.source, SparkFrame)
        return scan.source.checkpoint(scan.columns)

    def _run(
        self,
        request: Request,
        consume: Callable[[Batches], Result],
        combine: Callable[[Sequence[Result]], Result],
        progress: Progress,
    ) -> Result:
        source, least_rows = self.scan.source, request.batch_rows // 2
        assert isinstance(source, SparkFrame)

        def read(batches: Batches) -> Batches:
            rows = 0

            def count_rows() -> Batches:
                nonlocal rows
                for batch in coalesce(batches, least_rows):
                    rows += batch.num_rows
                    yield batch

            return _pack(lambda: (consume(count_rows()), rows))

        def merge(batches: Batches) -> Batches:
            return _pack(
                lambda: _merge_payloads((each.as_py() for batch in batches for each in batch["result"]), combine)
            )

        schema = "slot long, result binary"
        with spark_errors(), _missing_on_executors():
            stage = source.selected(request.columns).mapInArrow(ship(read), schema)
            for width in _MERGE_WIDTHS:
                # By the task's number, so that a stage that is run again sends each result to the same place. The
                # shuffle's own width is left to Spark, which makes one task of it when the results are small.
                bucket = functions.pmod(functions.col("slot"), functions.lit(width))
                stage = stage.repartition(bucket).mapInArrow(ship(merge), schema)
            result, progress.rows = _merge_payloads((bytes(row.result) for row in stage.collect()), combine)
        return consume(iter(())) if result is None else result


def map_on_spark(
    source: SparkFrame, columns: list[str], function: Callable[[pa.RecordBatch], pa.RecordBatch], schema: pa.Schema
) -> Any:
    """Return a DataFrame of the function's batches."""

    def apply(batches: Batches) -> Batches:
        with one_blas_thread():
            for batch in batches:
                yield function(batch.rename_columns(columns)).rename_columns(positions)

    if odd := [field.name for field in schema if pa.types.is_interval(field.type)]:
        raise SourceError(f"Spark cannot pass the column {odd[0]!r} through Arrow. Leave it out with `keep`.")
    positions = [f"c{position}" for position in range(len(schema))]
    with spark_errors():
        kinds = from_arrow_schema(pa.schema(zip(positions, schema.types, strict=True)), prefer_timestamp_ntz=True)
        return source.selected(columns).mapInArrow(ship(apply), kinds).toDF(*schema.names)
