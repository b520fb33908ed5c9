"""Writes SQL for BigQuery. It has not been run against a server."""

from streamreg.sql.dialects import Dialect, Vendor, backslashed, extract_parts

BIGQUERY = Dialect(
    "bigquery",
    quote=backslashed("`", "`"),
    text=backslashed("'", "'"),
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


VENDOR = Vendor(BIGQUERY)
