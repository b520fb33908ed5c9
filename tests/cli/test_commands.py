import io
import json
import os
import pty
import signal
import subprocess
import sys

import duckdb
import pandas as pd
import pytest
from pytest import approx

import streamreg as sr
from tests.support import sample

FRAME = sample()


@pytest.fixture
def ok(command):
    FRAME.to_csv("t.csv", index=False)

    def invoke(*arguments):
        status, out, err = command(*arguments)
        assert status == 0, err
        return out

    invoke("fit", "y ~ x + a", "t.csv", "--save", "m.sreg")
    return invoke


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_the_demo_recovers_its_coefficients(command):
    status, out, _ = command("demo", "--rows", "20000")
    assert status == 0
    assert float(next(line for line in out.splitlines() if line.startswith("log(size)")).split()[1]) == approx(
        0.8, abs=0.01
    )


def test_formats(ok):
    fit = sr.fit("y ~ x + a", "t.csv")
    assert json.loads(ok("show", "m.sreg", "--format", "json")) == {
        "coefficients": fit.tidy().to_pylist(),
        "model": fit.glance().to_pylist()[0],
    }
    assert table(ok("show", "m.sreg", "--format", "csv", "--level", "0.5")).conf_low.tolist() == approx(
        fit.tidy(0.5)["conf_low"].to_pylist()
    )
    assert ok("show", "m.sreg") == f"{fit}\n"
    assert "| a\\[T.west\\] |" in ok("show", "m.sreg", "--format", "markdown")
    assert all(label in str(fit) for label in ("SSR (regression)", "ESS (error)", "TSS (total)"))


def test_model_flags_are_the_keywords(ok):
    found = table(
        ok(
            "fit",
            "y ~ x | year",
            "t.csv",
            "--by",
            "a,b",
            "--cluster",
            "firm",
            "--weights",
            "w",
            "--where",
            "f < 3",
            "--format",
            "csv",
            "--save",
            "g.sreg",
        )
    )
    expected = sr.fit_by("y ~ x | year", FRAME, ["a", "b"], cluster="firm", weights="w", where="f < 3")
    assert found.std_error.tolist() == approx(expected.tidy()["std_error"].to_pylist())
    assert len(table(ok("show", "g.sreg", "effects", "--format", "csv"))) == len(expected.effects())


def test_predict(ok):
    expected = sr.predict(sr.load("m.sreg"), FRAME, interval="prediction").read_pandas().upper.tolist()
    arguments = ("predict", "m.sreg", "t.csv", "--interval", "prediction")
    for output in ("o.parquet", "o.csv.gz"):
        ok(*arguments, "--output", output)
    ok(*arguments, "--output", "o.duckdb", "--output-table", "scored")
    with duckdb.connect("o.duckdb") as connection:
        for found in (
            table(ok(*arguments)),
            pd.read_parquet("o.parquet"),
            pd.read_csv("o.csv.gz"),
            connection.table("scored").df(),
        ):
            assert found.upper.tolist() == approx(expected)


def test_analyses(ok):
    fit = sr.load("m.sreg")

    def rows(*arguments):
        return json.loads(ok(*arguments, "--format", "json"))

    assert rows("show", "m.sreg", "anova", "--type", "2") == fit.anova(2).to_pylist()
    assert rows("show", "m.sreg", "vif") == fit.vif().to_pylist()
    assert rows("test", "m.sreg", "a")[0] == approx(rows("test", "m.sreg", "--against", "y ~ x")[0])
    assert rows("submodel", "m.sreg", "y ~ x")["model"]["r2"] == approx(sr.fit("y ~ x", FRAME).r2)
    assert rows("penalize", "m.sreg", "--alphas", "3") == fit.penalize("lasso", 3).tidy().to_pylist()
    assert "Ridge" in ok("penalize", "m.sreg", "--penalty", "ridge", "--alpha", "2")
    found = rows("cv", "y ~ x + a", "t.csv", "--penalty", "lasso", "--save", "best.sreg")
    assert sr.load("best.sreg").alpha == next(row["alpha"] for row in found["cross_validation"] if row["best"])
    assert [row["test"] for row in rows("diagnose", "m.sreg", "t.csv")] == ["Breusch-Pagan", "Jarque-Bera"]


def test_the_warehouse_commands(ok, database):
    url = database.put(FRAME).location
    refresh = (
        "refresh",
        "r.sreg",
        "y ~ x + a",
        url,
        "--table",
        "t",
        "--partition",
        "year",
        "--results",
        url,
        "--format",
        "json",
    )
    assert json.loads(ok(*refresh))["changes"]["added"] == list(range(2000, 2008))
    database.sql("DELETE FROM t WHERE year = 2000")
    assert json.loads(ok(*refresh))["changes"]["removed"] == [2000]
    assert database.sql("SELECT n FROM r_statistics ORDER BY run_at").n.tolist() == [
        600,
        (FRAME.year > 2000).sum(),
    ]
    assert len(table(ok("show", "r.sreg", "rolling", "--window", "6", "--format", "csv"))) == 8
    ok("export", "r.sreg", url, "--table", "t", "--view", "scored")
    assert database.sql("SELECT * FROM scored").equals(database.sql(ok("export", "r.sreg", url, "--table", "t")))
    assert list(database.sql(ok("export", "r.sreg", url, "--table", "t", "--keep", "A"))) == [
        "a",
        "prediction",
        "residual",
    ]
    assert len(database.sql(ok("sql", "y ~ x + a", url, "--table", "t").split(";")[0])) == 3


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["fit"], 2, "--help"),
        (["fit", "y ~ x^2", "t.csv"], 2, "I(x**2)"),
        (["fit", "y ~ x", "t.csv", "--level", "95"], 2, "0.95"),
        (["fit", "y ~ xx", "t.csv"], 1, "Did you mean 'x'"),
        (["fit", "y ~ x", "no.csv"], 1, "does not exist"),
        (["fit", "y ~ x", "t.csv", "--save", "t.csv"], 1, "also an input"),
        (["fit", "y ~ x", "t.csv", "--save", "no/m.sreg"], 1, "folder"),
        (["show", "t.csv"], 1, "not a streamreg model"),
        (["merge", "m.sreg", "./m.sreg"], 2, "twice"),
        (["predict", "m.sreg", "t.csv", "--output", "t.csv"], 1, "also an input"),
        (["predict", "m.sreg", "t.csv", "--output", "o.xlsx"], 2, ".parquet"),
    ],
)
def test_a_mistake_gets_one_message(ok, command, arguments, status, message):
    found, out, err = command(*arguments)
    assert (found, out) == (status, "")
    assert message in err
    assert len(pd.read_csv("t.csv")) == 600


@pytest.mark.slow
def test_help_loads_no_library():
    script = (
        "import sys; from streamreg.cli.arguments import build_parser; import streamreg.cli.main; build_parser(); "
        "print(*sys.modules)"
    )
    assert not {"numpy", "pyarrow", "duckdb"} & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


@pytest.mark.slow
def test_progress_and_ctrl_c_on_a_terminal(tmp_path):
    with duckdb.connect(tmp_path / "t.duckdb") as connection:
        connection.execute("CREATE VIEW t AS SELECT i % 7 AS x, i % 5 AS y FROM range(100000000000) t(i)")
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "streamreg", "fit", "y ~ x", "t.duckdb", "--save", "m.sreg"]
    options = {"cwd": tmp_path, "env": {**os.environ, "TERM": "xterm", "COLUMNS": "100"}}
    # A test runner in the background may ignore Ctrl-C, which its children would inherit.
    with subprocess.Popen(
        arguments,
        stdout=subprocess.PIPE,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    ) as process:
        os.close(terminal)
        shown = b""
        while b"rows/s" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        while b"interrupted" not in shown:
            shown += os.read(screen, 4096)
        assert (process.wait(), process.stdout.read()) == (130, b"")
    assert b"Traceback" not in shown
    assert os.listdir(tmp_path) == ["t.duckdb"]
