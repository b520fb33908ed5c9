"""Results written to tables in real databases."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from pytest import approx

import streamreg as sr
from tests.postestimation.test_scoring_sql import FRAME, NEW, ODD
from tests.support import BASE, MYSQL

pytestmark = pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")


def test_results_are_written_only_as_asked(database):
    fits = sr.fit_by("y ~ x + a", FRAME, "b")
    sr.write_results(fits, database.source, "m")
    found = database.sql("SELECT * FROM m_coefficients")
    assert found.estimate.tolist() == fits.tidy()["estimate"].to_pylist()
    assert set(found.term) == set(fits["no"].coef)
    assert set(found.reference) == {f"a = {ODD['south']}"}
    with pytest.raises(sr.OutputError, match="if_exists"):
        sr.write_results(fits, database.source, "m")
    sr.write_results(fits, database.source, "m", if_exists="append")
    assert database.sql("SELECT * FROM m_statistics").run_at.nunique() == 2
    database.sql("CREATE VIEW dashboard AS SELECT n FROM m_statistics")
    sr.write_results(fits, database.source, "m", if_exists="replace")
    assert database.sql("SELECT * FROM dashboard").n.tolist() == fits.glance()["n"].to_pylist()


@pytest.mark.slow
def test_predictions_into_the_source_database(database):
    fit = sr.fit("y ~ x + a", FRAME)
    database.put(NEW)
    for mode in ("error", "append", "replace", "append"):
        sr.write_predictions(fit, database.source, database.source, table="t", output_table="out", if_exists=mode)
    found = database.sql(f"SELECT * FROM {'`out`' if database.kind in MYSQL else 'out'} ORDER BY id")
    assert found.prediction[::2].astype(float).tolist() == approx(
        sr.predict(fit, NEW).read_pandas().prediction.tolist(), nan_ok=True
    )
    assert found["50% :z'"][::2].tolist() == NEW["50% :z'"].tolist()
    for rows in ({"table": "t"}, {"query": "SELECT * FROM t"}):
        with pytest.raises(sr.OutputError, match="also the input"):
            sr.write_predictions(fit, database.source, database.source, output_table="T", if_exists="replace", **rows)
    with pytest.raises(sr.OutputError, match="is a table"):
        sr.create_view(fit, database.source, "out", table="t", if_exists="replace")
    for interval in (None, "confidence", None):
        sr.create_view(fit, database.source, "scored", table="t", if_exists="replace", interval=interval)
        assert ("lower" in database.sql("SELECT * FROM scored")) == bool(interval)


@pytest.mark.parametrize("engine", ["", " ENGINE = MyISAM"])
def test_a_failed_write_changes_nothing(database, engine):
    fit, engine = sr.fit("y ~ x", BASE), engine if database.kind in MYSQL else ""
    database.sql(
        f"CREATE TABLE scored (x DOUBLE PRECISION CHECK (x < 15000), prediction DOUBLE PRECISION){engine}",
        "INSERT INTO scored VALUES (1, 1)",
    )
    with pytest.raises(sr.OutputError, match=r"(?i)constraint"):
        sr.write_predictions(
            fit, {"x": np.arange(20_000.0)}, database.source, output_table="scored", if_exists="append"
        )
    database.sql("CREATE TABLE m_statistics (other INTEGER)")
    with pytest.raises(sr.OutputError, match="lacks the columns"):
        sr.write_results(fit, database.source, "m", if_exists="append")
    assert len(database.sql("SELECT * FROM scored")) == 1
    with pytest.raises(sr.SourceError, match="The tables are: m_statistics, scored"):
        sr.fit("y ~ x", database.source, table="zzz")


@pytest.mark.parametrize("kind", ["postgresql", "sqlite"])
def test_an_open_transaction_stays_the_users(open_store, kind):
    database = open_store(kind).put(BASE)
    with database.engine.connect() as connection:
        connection.exec_driver_sql("DELETE FROM t")
        sr.write_results(sr.fit("y ~ x", BASE), connection)
        assert len(connection.exec_driver_sql("SELECT * FROM streamreg_coefficients").all()) == 2
        connection.rollback()
    assert sa.inspect(database.engine).get_table_names() == ["t"]
    assert len(database.sql("SELECT * FROM t")) == 4


def test_an_append_never_rounds(database):
    fit = sr.fit("y ~ x", BASE)
    sr.write_predictions(fit, {"x": [1, 2]}, database.source, output_table="p")
    with pytest.raises(sr.OutputError, match="would round"):
        sr.write_predictions(fit, {"x": [1.7]}, database.source, output_table="p", if_exists="append")


def test_an_input_behind_a_view_or_a_query_is_not_overwritten(database, tmp_path):
    fit = sr.fit("y ~ x", BASE)
    database.put(BASE).sql("CREATE VIEW recent AS SELECT * FROM t WHERE x > 2")
    with pytest.raises(sr.OutputError, match="also the input"):
        sr.write_predictions(
            fit, database.source, database.source, table="recent", output_table="t", if_exists="replace"
        )
    pd.DataFrame(BASE).to_parquet(path := tmp_path / "in.parquet")
    with pytest.raises(sr.OutputError, match="also an input"):
        sr.write_predictions(fit, duckdb.connect(), path, query=f"FROM '{path}' WHERE x > 2")
