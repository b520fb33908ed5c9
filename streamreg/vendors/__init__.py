"""Each module holds all that is particular to one database, and is listed in `sql.dialects.VENDORS`."""
