import inspect
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from streamreg.cli.main import run
from tests import servers
from tests.support import DATABASES, SERVERS, SOURCES, Store, skip_or_fail

SERVER_FIXTURES = {*(f"{kind}_server" for kind in SERVERS), "own_mariadb_server", "new_database", "spark", "chromium"}
SERVER_PROGRAMS = {"initdb", "postgres", "mariadb-install-db", "mariadbd", "mysqld", "spark-submit", "java", "chromium"}


def _words(item):
    """The texts among a test's parameters."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    parts = [part for value in values for part in (value if isinstance(value, tuple) else [value])]
    return {part for part in parts if isinstance(part, str)}


@cache
def _opened_by_name(function):
    return set(re.findall(r'open_store\(\s*"(\w+)"', inspect.getsource(function)))


def _uses_a_server(item):
    if SERVER_FIXTURES & set(item.fixturenames):
        return True
    if "open_store" not in item.fixturenames:
        return False
    return bool(set(SERVERS) & (_words(item) | _opened_by_name(item.function)))


def _is_float64_in_a_database(item):
    """Files and frames cover the float64 path, and sums in SQL do not take it."""
    return "summation" in item.fixturenames and "float64" in _words(item) and bool(_words(item) & {*DATABASES, "sql"})


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=list(filter(_is_float64_in_a_database, items)))
    items[:] = [item for item in items if not _is_float64_in_a_database(item)]
    for item in filter(_uses_a_server, items):
        item.add_marker(pytest.mark.server)


def _require_server_marker(item, name):
    if not item.get_closest_marker("server"):
        pytest.fail(f"This test uses {name}, which `make quick` must not start. Add @pytest.mark.server.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test that starts a server in a way that `_uses_a_server` cannot see fails until it is marked."""
    start = subprocess.Popen.__init__

    def checked(process, args, *more, **options):
        program = os.path.basename(os.fsdecode(args[0] if isinstance(args, list | tuple) else args))
        if program in SERVER_PROGRAMS:
            _require_server_marker(item, program)
        start(process, args, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", checked)
        return (yield)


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
def own_mariadb_server():
    """One that the test may kill."""
    yield from _server(servers.mariadb)


@pytest.fixture
def chromium():
    return shutil.which("chromium") or skip_or_fail("chromium is not installed")


@pytest.fixture
def open_store(request, tmp_path):
    def opened(kind, strategy="stream"):
        url = None
        if kind in SERVERS:
            _require_server_marker(request.node, kind)  # an earlier test may have started it
            url = request.getfixturevalue(f"{kind}_server").url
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


@pytest.fixture(params=["exact", "float64"])
def summation(request, monkeypatch):
    """A small input is summed exactly. Under "float64" it takes the path of a large one."""
    if request.param == "float64":
        monkeypatch.setattr("streamreg.moments.accumulate._SMALL_INPUT", 0)
        monkeypatch.setattr("streamreg.numerics.scatter._FEW_VALUES", 0)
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


@pytest.fixture(params=range(3), ids="seed{}".format)
def random(request):
    """A seeded NumPy generator. The test runs with each seed."""
    return np.random.default_rng(request.param)
