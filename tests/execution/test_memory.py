"""Memory follows the model, not the rows."""

import subprocess
import sys

import duckdb
import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["view", "parquet"])
def test_memory_does_not_grow_with_rows(tmp_path, kind):
    peaks = []
    for rows in (2_000_000, 20_000_000):
        select = f"SELECT i % 1013 / 7 AS x, 'g' || i % 5 AS g, i % 997 / 3 AS y FROM range({rows}) t(i)"
        path = tmp_path / f"{rows}.{kind}"
        with duckdb.connect(str(path) if kind == "view" else ":memory:") as connection:
            connection.execute(
                f"CREATE VIEW t AS {select}" if kind == "view" else f"COPY ({select}) TO '{path}' (FORMAT parquet)"
            )
        script = (
            f"import streamreg as sr; sr.fit('y ~ x + g', {str(path)!r}, threads=2); "
            "print(open('/proc/self/status').read())"
        )
        status = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        peaks.append(int(status.split("VmHWM:")[1].split()[0]))
    assert peaks[1] - peaks[0] < 40_000  # kB; the added rows are 400 MB
