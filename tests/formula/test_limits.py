"""Wide models work, and those past a limit are refused cheaply."""

import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

import streamreg as sr


@pytest.mark.slow
def test_two_thousand_columns_work():
    level = np.arange(8000) % 2000
    y = np.random.default_rng(0).normal(size=8000)
    means = np.bincount(level, y) / 4
    assert list(sr.fit("y ~ C(g)", {"g": level, "y": y}).coef.values())[1:] == approx(means[1:] - means[0])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with setrlimit")
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ C(id)", "y ~ x | id"),
        ("y ~ name", "y ~ x | name"),
        ("y ~ C(id % 2)", "formula"),
        ("y ~ C(a):C(b)", "| a:b"),
        ("y ~ " + "*".join(["(y2+a+b+id)"] * 3 + [f"I(a+{n})" for n in range(40)]), "more than"),
    ],
    ids=["id", "text id", "syntax", "cells", "terms"],
)
def test_a_limit_is_met_quickly_in_little_memory(formula, message):
    script = f"""
import resource, duckdb, streamreg as sr
resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20, 1500 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
rows = (
    "SELECT i AS id, 'n' || i AS name, i % 1000 AS a, i % 999 AS b, i / 2 AS y, i / 3 AS y2 FROM range(10000000000) "
    "t(i)"
)
try:
    sr.fit({formula!r}, duckdb.sql(rows), threads=2)
except sr.StreamregError as error:
    print(error)
"""
    assert message in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
