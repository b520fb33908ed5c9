"""Makes a SQLAlchemy engine of a URL, and a message with no password in it of a driver's failure."""

import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from streamreg.errors import SourceError, StreamregError
from streamreg.secrets import SECRET_KEY, redact
from streamreg.sources.backend import backend_class
from streamreg.sources.source import first_line


def parse_url(text: str | sa.URL) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{'' if url.host is None else url.database}":
        raise SourceError(
            "The database URL is malformed. Write it as dialect://user:***@host/database, "
            "with @ and / in the password as %40 and %2F."
        )
    return url.set(drivername="postgresql") if url.drivername == "postgres" else url


def url_secrets(url: sa.URL) -> list[str]:
    named = [value for key, value in url.query.items() if re.fullmatch(SECRET_KEY, key, re.IGNORECASE)]
    return [str(secret) for secret in (url.password, *named) if secret]


def create_engine(url: sa.URL) -> sa.Engine:
    backend = backend_class(url.get_backend_name())
    installed = [driver for driver, module in backend.drivers.items() if importlib.util.find_spec(module)]
    if "+" not in url.drivername and installed:
        url = url.set(drivername=f"{url.drivername}+{installed[0]}")
    try:
        # Otherwise text travels in the database's own encoding, which may lack letters of a query, or be unknown.
        encoding = {"client_encoding": "utf8"} if url.get_driver_name() in ("psycopg", "psycopg2") else {}
        return sa.create_engine(url, poolclass=sa.NullPool, **encoding)
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        remedy = (
            f"Install it, or streamreg's [{backend.extra}] extra."
            if backend.extra
            else "Install its SQLAlchemy dialect, or check the URL."
        )
        raise SourceError(f"The driver for {url.drivername} is missing ({first_line(error)}). {remedy}") from None


@contextmanager
def driver_errors(url: sa.URL, doing: str, kind: type[StreamregError] = SourceError) -> Iterator[None]:
    """Drivers raise many types, and any of them may repeat the URL."""
    try:
        yield
        return
    except StreamregError:
        raise
    except Exception as error:
        reason = first_line(getattr(error, "orig", None) or error)
    if reason == "interrupted":
        raise KeyboardInterrupt
    remedy = (
        "Check the address, the credentials and that the server is up"
        if doing == "connect to"
        else "Check the table, the SQL and the connection"
    )
    if "other objects depend" in reason:
        remedy = (
            "Its columns would change, and another view uses it; keep them the same (with `keep`), or drop that view"
        )
    if re.search(r"(date|timestamp) too (large|small)|year .* is out of range", reason):
        remedy = "A date is infinite, or outside the years 1 to 9999; leave those rows out with `where`"
    if "readonly database" in reason and doing != "write to":
        remedy = "A write to it was cut short; open it once as a user who may write, which rolls that back"
    if "is locked" in reason:
        remedy = "Another program is writing to it; wait until it has finished"
    # Raised out here, so that the driver's own error is not attached to it.
    raise kind(f"Cannot {doing} the {url.get_backend_name()} database: {redact(reason, url_secrets(url))}. {remedy}.")
