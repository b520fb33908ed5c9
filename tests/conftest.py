import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from streamreg.cli.main import run
from tests import servers
from tests.support import DATABASES, SERVERS, SOURCES, Store, skip_or_fail


def _server(start):
    with ExitStack() as stack:
        try:
            server = stack.enter_context(start())
        except servers.NotInstalledError as error:
            skip_or_fail(str(error))
        yield server


@pytest.fixture(scope="session")
def postgresql_server():
    yield from _server(servers.postgresql)


@pytest.fixture(scope="session")
def mariadb_server():
    yield from _server(servers.mariadb)


@pytest.fixture(scope="session")
def mysql_server():
    yield from _server(servers.mysql)


@pytest.fixture
def open_store(request, tmp_path):
    def opened(kind, strategy="stream"):
        url = request.getfixturevalue(f"{kind}_server").url if kind in SERVERS else None
        store = Store(kind, strategy, tmp_path, url)
        request.addfinalizer(store.clear)
        return store

    return opened


@pytest.fixture(params=SOURCES, ids="-".join)
def store(request, open_store):
    """Every kind of source, in every strategy that it has."""
    return open_store(*request.param)


@pytest.fixture(params=DATABASES)
def database(request, open_store):
    return open_store(request.param)


@pytest.fixture(params=["stream", "sql"])
def strategy(request):
    return request.param


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data: NIST's certified sets and published results."""
    if not (folder := os.environ.get("STREAMREG_REFERENCE")):
        skip_or_fail("STREAMREG_REFERENCE is not set")
    return Path(folder)


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs the command in a scratch folder, and gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        try:
            status = run([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capfd.readouterr()

    return invoke
