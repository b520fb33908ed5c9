"""What differs by vendor in using a SQLAlchemy connection: sessions, catalogs and types. One file a vendor."""

import re
from dataclasses import replace

import sqlalchemy as sa

from streamreg.sources.backends.common import Backend, run
from streamreg.sources.backends.mysql import MySql
from streamreg.sources.backends.postgresql import PostgreSql
from streamreg.sources.backends.sqlite import Sqlite
from streamreg.sql.dialects import DIALECTS, Dialect

_BACKENDS = {"postgresql": PostgreSql, "mariadb": MySql, "mysql": MySql, "sqlite": Sqlite}


def _vendor(connection: sa.Connection) -> str:
    if getattr(connection.dialect, "is_mariadb", False):
        return "mariadb"
    if connection.dialect.name != "postgresql":
        return "" if connection.dialect.name == "duckdb" else connection.dialect.name
    # These speak PostgreSQL's protocol, and lack its settings, snapshots and hashes.
    is_idle = not connection.in_transaction()
    found = re.search("Redshift|CockroachDB", run(connection, "SELECT version()").scalar_one())
    if is_idle:
        connection.rollback()
    return found[0].lower() if found else "postgresql"


def backend_for(connection: sa.Connection) -> Backend:
    vendor, preparer = _vendor(connection), connection.dialect.identifier_preparer

    def quote(name: str) -> str:
        closing = preparer.final_quote
        return preparer.initial_quote + name.replace(closing, closing * 2) + closing

    dialect = DIALECTS.get(vendor) or Dialect(vendor or "duckdb-engine", quote=quote)
    if getattr(connection.dialect, "requires_name_normalize", False):
        dialect = replace(dialect, bare_names="upper")
    return _BACKENDS.get(vendor, Backend)(connection, dialect)
