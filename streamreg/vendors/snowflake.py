"""Writes SQL for Snowflake. It has not been run against a server."""

from streamreg.sinks.sqlalchemy_sink import AlchemySink
from streamreg.sql.dialects import Dialect, Vendor, backslash_quoter, extract_parts

SNOWFLAKE = Dialect(
    "snowflake",
    text=backslash_quoter("'", "'"),
    double="DOUBLE",
    utc="CAST(CONVERT_TIMEZONE('UTC', {0}) AS TIMESTAMP_NTZ)",
    in_zone="CAST(CONVERT_TIMEZONE({1}, {0}) AS TIMESTAMP_NTZ)",
    add_minutes="DATEADD(MINUTE, {1}, {0})",
    timestamp="CAST({0} AS TIMESTAMP_NTZ)",
    days="(DATE_PART(EPOCH_MICROSECOND, {0}) / CAST(86400e6 AS DOUBLE))",
    date_parts=extract_parts("DAYOFWEEKISO({0})"),
    is_nan="{0} = 'NaN'",
    exact_text="COLLATE(CAST({0} AS VARCHAR), '')",
    bare_names="upper",
    transactional_ddl=False,
)


class SnowflakeSink(AlchemySink):
    replace_view = "CREATE OR REPLACE VIEW {0} COPY GRANTS"


VENDOR = Vendor(SNOWFLAKE, sink=SnowflakeSink)
