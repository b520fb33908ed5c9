"""Writes SQL for BigQuery. It has not been run against a server."""

import pyarrow as pa
import sqlalchemy as sa

from streamreg.sinks.sql_types import Spelt, SqlType, standard_type
from streamreg.sinks.sqlalchemy_sink import AlchemySink
from streamreg.sql.dialects import Dialect, Vendor, backslash_quoter, extract_parts

BIGQUERY = Dialect(
    "bigquery",
    quote=backslash_quoter("`", "`"),
    text=backslash_quoter("'", "'"),
    double="FLOAT64",
    utc="DATETIME({0})",
    in_zone="DATETIME({0}, {1})",
    timestamp="CAST({0} AS DATETIME)",
    days="(UNIX_MICROS(TIMESTAMP({0})) / 86400e6)",
    date_parts=extract_parts("(MOD(EXTRACT(DAYOFWEEK FROM {0}) + 5, 7) + 1)"),
    is_nan="IS_NAN({0})",
    exact_text="COLLATE(CAST({0} AS STRING), '')",
    bytes_literal="FROM_HEX('{0}')",
    select_limit=5000,
    timestamp_type="DATETIME",
    transactional_ddl=False,
)


class BigQuerySink(AlchemySink):
    @staticmethod
    def sql_type(field: pa.Field) -> SqlType:
        kind = standard_type(field)
        # NUMERIC has 29 digits before the point.
        is_long = type(kind) is sa.Numeric and (kind.precision or 0) - (kind.scale or 0) > 29
        return Spelt("BIGNUMERIC") if is_long else kind


VENDOR = Vendor(BIGQUERY, sink=BigQuerySink)
