"""Puts a SQLAlchemy connection into a read-only snapshot, and back as it was."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import sqlalchemy as sa

from streamreg.sqlgen.dialects import Dialect


def run(connection: sa.Connection, sql: str, **options: Any) -> sa.CursorResult[Any]:
    """The text goes to the driver as it is: neither % nor : is a placeholder."""
    return connection.exec_driver_sql(sql, execution_options={"no_parameters": True, **options})


def driver_of(connection: sa.Connection) -> Any:
    return connection.connection.dbapi_connection


def savepoint(connection: sa.Connection) -> Callable[[], Any]:
    """Returns the call that undoes all since. SQLAlchemy's own rollback would leave the savepoint open."""
    run(connection, "SAVEPOINT streamreg")
    return lambda: [run(connection, f"{verb} SAVEPOINT streamreg") for verb in ("ROLLBACK TO", "RELEASE")]


def suspend_autocommit(connection: sa.Connection, undo: ExitStack) -> bool:
    """Returns whether it was on."""
    driver, dialect = driver_of(connection), connection.dialect
    if dialect.name in ("mysql", "mariadb") and driver.get_autocommit():
        driver.autocommit(False)
        undo.callback(driver.autocommit, True)
    elif dialect.name == "postgresql" and driver.autocommit:
        driver.autocommit = False
        undo.callback(setattr, driver, "autocommit", True)
    else:
        return False
    undo.callback(driver.rollback)
    return True


def _postgresql(connection: sa.Connection, undo: ExitStack, is_idle: bool) -> bool:
    # Server-side cursors need a transaction.
    if suspend_autocommit(connection, undo) or is_idle:
        run(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    else:
        undo.callback(savepoint(connection))
    # Compiling hundreds of sums takes the JIT far longer than running them.
    for setting in ("transaction_read_only = on", "jit = off", "extra_float_digits = 3"):
        run(connection, f"SET LOCAL {setting}")
    return run(connection, "SHOW transaction_isolation").scalar() in ("repeatable read", "serializable")


def _mysql(connection: sa.Connection, undo: ExitStack, is_idle: bool) -> bool:
    zone, timeout = (
        run(connection, f"SELECT @@session.{name}").scalar() for name in ("time_zone", "net_write_timeout")
    )
    undo.callback(run, connection, f"SET SESSION time_zone = '{zone}', net_write_timeout = {timeout}")
    # The server drops a reader that pauses for longer than the timeout.
    run(connection, "SET SESSION time_zone = '+00:00', net_write_timeout = 86400")
    if is_idle:
        run(connection, "ROLLBACK")
        run(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        run(connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
    return is_idle


def _sqlite(connection: sa.Connection, undo: ExitStack, is_idle: bool) -> bool:
    undo.callback(run, connection, f"PRAGMA query_only = {run(connection, 'PRAGMA query_only').scalar()}")
    run(connection, "PRAGMA query_only = 1")
    if not driver_of(connection).in_transaction:
        run(connection, "BEGIN")
        undo.callback(driver_of(connection).rollback)
    return True


_BEGINNINGS: dict[str, Callable[[sa.Connection, ExitStack, bool], bool]] = {
    "postgresql": _postgresql,
    "mariadb": _mysql,
    "mysql": _mysql,
    "sqlite": _sqlite,
}


def begin_reading(connection: sa.Connection, dialect: Dialect, undo: ExitStack) -> bool:
    """Returns whether every later query sees the same rows. A transaction that the user has open is kept."""
    is_idle = not connection.in_transaction()
    if is_idle:
        undo.callback(connection.rollback)
    return dialect.name in _BEGINNINGS and _BEGINNINGS[dialect.name](connection, undo, is_idle)
