"""Wraps a Spark DataFrame as a source. Its rows stay on the executors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql.pandas.types import to_arrow_type

from streamreg.errors import SourceError, StreamregError
from streamreg.sources.source import Source, first_line


@contextmanager
def spark_errors() -> Iterator[None]:
    try:
        yield
    except StreamregError:
        raise
    except Exception as error:
        if not isinstance(error, PySparkException) and not type(error).__module__.startswith("py4j"):
            raise
        raise SourceError(
            f"Spark could not run the job: {first_line(error)}. See the error that caused this one."
        ) from error


def _arrow_type(kind: Any) -> pa.DataType:
    try:
        return to_arrow_type(kind, timezone="UTC")
    except PySparkException:
        return pa.month_day_nano_interval()  # such a column is refused only if it is used


class SparkFrame(Source):
    is_distributed = True
    repeatable = False

    def __init__(self, frame: Any, where: str | None) -> None:
        with spark_errors():
            self.frame = frame.where(where) if where else frame
            self.schema = pa.schema([(field.name, _arrow_type(field.dataType)) for field in self.frame.schema])

    def checkpoint(self, columns: list[str]) -> "SparkFrame":
        """Compute these columns once, and keep them on the executors."""
        with spark_errors():
            copy = SparkFrame(self.selected(columns).localCheckpoint().toDF(*columns), None)
        copy.repeatable = True
        return copy

    def selected(self, columns: list[str]) -> Any:
        """Select columns under names by position, since Spark reads dots and backticks in a name as syntax."""
        renamed = self.frame.toDF(*(f"c{position}" for position in range(len(self.schema))))
        return renamed.select(*(f"c{self.schema.names.index(name)}" for name in columns))
