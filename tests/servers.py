"""Throwaway database servers on 127.0.0.1. The benchmarks use them too."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

PASSWORD = "s3cr3t-pa55"


class NotInstalledError(Exception):
    pass


@dataclass
class Server:
    url: str
    process: subprocess.Popen


def _program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"], "/usr/sbin"]))
    if found is None:
        raise NotInstalledError(f"{name} is not installed")
    return found


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _folder():
    """No server runs as root."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="streamreg-server-", ignore_cleanup_errors=True) as folder:
        if user:
            shutil.chown(folder, user)
        yield folder, {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextmanager
def _running(command, url, options, stop_signal):
    process = subprocess.Popen(command, **options)
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool)
        for attempts_left in reversed(range(600)):
            try:
                engine.connect().close()
                break
            except sa.exc.OperationalError:
                if not attempts_left or process.poll() is not None:
                    raise
                time.sleep(0.1)
        yield Server(url, process)
    finally:
        process.send_signal(stop_signal)
        process.wait()


@contextmanager
def postgresql():
    folders = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    initdb, postgres, port = _program("initdb", *folders), _program("postgres", *folders), _free_port()
    with _folder() as (folder, options):
        with open(f"{folder}/password", "w") as file:
            file.write(PASSWORD)
        setup = [
            initdb,
            "-D",
            "data",
            "-U",
            "analyst",
            "-A",
            "md5",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(setup, check=True, **options)
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "timezone=America/New_York"]
        command = [postgres, "-D", "data", "-p", str(port), *(f"--{setting}" for setting in settings)]
        with _running(
            command, f"postgresql+psycopg://analyst:{PASSWORD}@127.0.0.1:{port}/postgres", options, 3
        ) as server:
            yield server


def _mysql_setup(folder):
    with open(f"{folder}/setup.sql", "w") as file:
        file.write("CREATE DATABASE shop CHARACTER SET utf8mb4;\n")
        file.write(f"CREATE USER analyst@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n")
        file.write("GRANT ALL ON *.* TO analyst@'127.0.0.1' WITH GRANT OPTION;\n")


@contextmanager
def _running_mysql(command, folder, options):
    port = _free_port()
    command = [*command, "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
    command += [f"--init-file={folder}/setup.sql", "--skip-name-resolve", "--innodb-flush-log-at-trx-commit=0"]
    with _running(command, f"mysql+pymysql://analyst:{PASSWORD}@127.0.0.1:{port}/shop", options, 9) as server:
        yield server


@contextmanager
def mysql():
    """Debian's mysqld is MariaDB, so MySQL's own is looked for only in the folder that STREAMREG_MYSQL names."""
    if not os.path.exists(daemon := os.path.join(os.environ.get("STREAMREG_MYSQL", "/nowhere"), "bin/mysqld")):
        raise NotInstalledError("STREAMREG_MYSQL does not name an installation of MySQL")
    with _folder() as (folder, options):
        _mysql_setup(folder)
        common = [daemon, "--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", "--skip-log-bin"]
        subprocess.run([*common, "--initialize-insecure"], check=True, **options)
        with _running_mysql([*common, "--mysqlx=OFF", "--innodb-doublewrite=OFF"], folder, options) as server:
            yield server


@contextmanager
def mariadb():
    install, daemon = _program("mariadb-install-db"), _program("mariadbd")
    with _folder() as (folder, options):
        _mysql_setup(folder)
        common = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", "--innodb-log-file-size=32M"]
        subprocess.run([install, *common, "--skip-test-db"], check=True, **options)
        with _running_mysql([daemon, *common], folder, options) as server:
            yield server
