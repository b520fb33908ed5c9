"""On two real executors."""

import importlib.util
import os
import shutil
import signal
import sys

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

import streamreg as sr
from tests.support import assert_fits_agree, digits, exact_least_squares, sample, skip_or_fail

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
FRAME = sample(3000).rename(columns={"v": "v.`1"})
FRAME.loc[::40, "x"] = None


@pytest.fixture(scope="module")
def spark():
    if not shutil.which("java") or not importlib.util.find_spec("pyspark"):
        skip_or_fail("Java or pyspark is not installed")
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false",
        "spark.master.rest.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "OFF",
    }  # fmt: skip
    session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="module")
def rows(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for part in range(2):
        FRAME[part::2].to_parquet(folder / f"{part}.parquet", index=False)
    return spark.read.parquet(str(folder))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * a + `v.``1`", {"weights": "w", "where": "f < 3", "vcov": "HC3"}),
        ("y ~ x + b", {"by": "a", "cluster": ["firm", "year"]}),
        ("y ~ x + b | firm + year", {"cluster": "a"}),
        ("count ~ x", {"family": "poisson"}),
    ],
)
def test_spark_equals_the_local_fit(rows, formula, options):
    fit = sr.fit_by if "by" in options else sr.fit
    found = fit(formula, rows, **options)
    assert found.strategy == "spark"
    assert_fits_agree(found, fit(formula, FRAME, **options))


def test_ill_conditioned_rows(spark):
    rows = spark.range(0, 40_000, 1, 4).selectExpr(
        "1.7e9 + id / 7e0 AS t", "sin(id) AS x", "sin(id) + cos(id * id) / 1e8 AS z", "id + tan(id) AS y"
    )
    local = rows.toArrow()
    coef, se = exact_least_squares(
        [np.ones(40_000), *(local[name].to_numpy() for name in "txz")], local["y"].to_numpy()
    )
    fit = sr.fit("y ~ t + x + z", rows)
    assert min(digits(fit.coef.values(), coef), digits(fit.se.values(), se)) > 11


def test_scoring_gives_a_spark_frame(rows):
    fit = sr.fit("y ~ x + a", FRAME)
    found = sr.predict(fit, rows, interval="prediction").toArrow().sort_by("y")
    with pytest.warns(sr.StreamregWarning):
        expected = sr.predict(fit, FRAME, interval="prediction").read_all().sort_by("y")
    assert found.column_names == expected.column_names
    assert found["upper"].to_pylist() == approx(expected["upper"].to_pylist())


def test_refusals_come_back_as_they_are(rows):
    with pytest.raises(sr.DataError, match=r"log\(z\) is infinite or undefined"):
        sr.fit("y ~ log(z)", rows)
    with pytest.raises(sr.DataError, match="no rows"):
        sr.fit("y ~ x", rows.limit(0))
    with pytest.raises(sr.SourceError, match="nothing"):
        sr.fit("y ~ x", rows, where="nothing > 0")


def test_streamreg_must_be_on_the_executors(rows, monkeypatch):
    monkeypatch.setattr("streamreg.execution.spark.__version__", "99.0")
    with pytest.raises(sr.SourceError, match=r"missing on the executors: version 99\.0 is needed"):
        sr.fit("y ~ x", rows)


@pytest.mark.parametrize("fault", ["task", "executor"])
def test_a_retry_counts_each_row_once(spark, tmp_path, fault):
    marker = str(tmp_path / "failed")

    def unreliable(batches):
        from pyspark import TaskContext

        for batch in batches:
            yield batch
            if TaskContext.get().partitionId() == 3 and not os.path.exists(marker):
                open(marker, "w").close()
                if fault == "executor":
                    with open(f"/proc/{os.getppid()}/stat") as daemon:  # this worker's parent is its executor's child
                        os.kill(int(daemon.read().rpartition(")")[2].split()[1]), signal.SIGKILL)
                raise RuntimeError("failed midway")

    rows = spark.range(0, 100_000, 1, 4).selectExpr("sin(id) AS x", "cos(id) AS y")
    found = sr.fit("y ~ x", rows.mapInArrow(unreliable, rows.schema))
    assert os.path.exists(marker)
    assert found.n == 100_000
    assert_fits_agree(found, sr.fit("y ~ x", rows.toArrow()))


def test_a_frame_that_changes_between_passes_gives_one_runs_fit(spark):
    def fresh_noise(batches):
        for batch in batches:
            x = np.random.default_rng().normal(size=batch.num_rows)
            yield pa.record_batch(
                {"x": x, "y": x + 1e6 * (batch["id"].to_numpy() % 50), "f": batch["id"].to_numpy() % 50}
            )

    rows = spark.range(0, 20_000, 1, 2).mapInArrow(fresh_noise, "x double, y double, f long")
    assert sr.fit("I(y + x**3) ~ x | f", rows, vcov="HC1").coef["x"] == approx(4, abs=0.4)


def test_timestamps_and_an_unused_interval(spark):
    rows = spark.range(0, 500).selectExpr(
        "timestamp_seconds(id * 4000) AS t", "sin(id) AS y", "INTERVAL 1 YEAR AS term", "make_interval(1) AS wait"
    )
    fit = sr.fit("y ~ hour(t)", rows)
    assert fit.stats.xtx[0, 1] == sum(at * 4000 // 3600 % 24 for at in range(500))
    assert sr.predict(fit, rows, keep="t").toArrow()["t"].equals(rows.select("t").toArrow()["t"])
