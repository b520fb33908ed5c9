"""Models of every kind that a release saved, and what each must give after loading.

`python -m tests.released.models FOLDER`, run with that release installed, writes the models and their answers.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import duckdb
import pandas as pd

import streamreg as sr
from tests.support import sample

# Each is a formula, its options, and the options of its predictions.
FITS = {
    "weights": ("y ~ x + z", {"weights": "w", "frequency": "f"}, {"interval": "prediction"}),
    "groups": ("y ~ x + a", {"by": ["b", "hit"]}, {"interval": "prediction"}),
    "interactions": ('y ~ x * a + C(f, ref=2):b + I(2 * x) + I(b == "no"):z', {}, {"interval": "confidence"}),
    "instruments": ("y ~ x + a | d ~ z + v", {}, {"interval": "prediction"}),
    "clustered-instruments": ("y ~ x | year | d ~ v", {"cluster": "firm"}, {}),
    "one-effect": ("y ~ x + a | firm", {"weights": "w"}, {"interval": "prediction"}),
    "three-effects": ("y ~ x + z | firm + year + a:b", {"cluster": "firm"}, {}),
    "two-way-clusters": ("y ~ x + a", {"cluster": ["firm", "year"]}, {"interval": "confidence"}),
    "hc3-smearing": ("log(p) ~ x + b", {"vcov": "HC3", "smearing": True}, {"scale": "original"}),
    "logit": ("hit ~ x + a", {"family": "binomial", "vcov": "HC1"}, {"interval": "confidence"}),
    "poisson": ("count ~ x + b", {"family": "poisson", "offset": "log(p)"}, {"interval": "confidence"}),
    # What these spellings mean for a new fit has changed since. A saved model keeps the meaning that it had.
    "arithmetic-keys": ("y ~ x", {"by": "f + hit", "cluster": "firm + year"}, {"interval": "confidence"}),
    "zone-and-order": ('y ~ hour(at) + size + I(at >= "2024-01-05")', {}, {"interval": "confidence"}),
    "unused-reference": ("y ~ C(f, ref=1):hit + C(a, ref=99):x | firm + f + hit", {}, {}),
    "period": ("y ~ x + C(month)", {}, {"interval": "confidence"}),
}
DERIVED = {
    "lasso": lambda rows: sr.fit("y ~ x + z + v + a", rows).penalize("lasso", 0.2, standardize=True)[0],
    "cross-validation": lambda rows: sr.cross_validate("y ~ x + z + a", rows, folds=3, fold_key="firm").fit,
    "cross-validated-ridge": lambda rows: sr.cross_validate("y ~ x + a", rows, folds=3, penalty="ridge").best,
}
# Each is a formula, its options, and whether the source is a folder of files rather than a DuckDB table.
REFRESHES = {
    "refreshed-table": ("y ~ x + a", {"partition": "year", "by": "b", "window": 4}, False),
    "refreshed-clusters": ("y ~ x | firm", {"partition": "year", "cluster": "firm", "lookback": 1}, False),
    "refreshed-files": ("y ~ x + hour(at) + size", {"partition": "year", "weights": "w"}, True),
}
MERGED = ("weights", "groups", "interactions", "instruments", "zone-and-order")
NAMES = [*FITS, *DERIVED, *REFRESHES]


def make_rows():
    rows = sample(400, seed=5).round(3)
    rows["at"] = pd.date_range("2024-01-01", periods=400, freq="37min", tz="America/New_York", unit="us")
    rows["size"] = pd.Categorical.from_codes(rows.firm % 3, ["small", "medium", "large"], ordered=True)
    rows["month"] = rows["at"].dt.tz_localize(None).dt.to_period("M") + rows.f
    rows.loc[::50, "x"] = None
    return rows


def fit(name, rows):
    formula, options, _ = FITS[name]
    return (sr.fit_by if "by" in options else sr.fit)(formula, rows, **options)


def refresh(name, path, rows, folder):
    """Put the rows into a source under `folder`, and refresh the model at `path` from it."""
    formula, options, is_files = REFRESHES[name]
    if is_files:
        (source := folder / "rows").mkdir(exist_ok=True)
        for year, part in rows.drop(columns="month").groupby("year"):
            part.to_parquet(source / f"{year}.parquet", index=False)
    else:
        with duckdb.connect(source := folder / "rows.duckdb") as connection:
            connection.register("incoming", rows.drop(columns="month"))
            connection.execute("CREATE OR REPLACE TABLE t AS FROM incoming")
    return sr.refresh(path, formula, source, **options)


def columns_of(table):
    return json.loads(json.dumps(table.to_pydict(), default=str))


def run_sql(select, rows):
    with duckdb.connect() as connection:
        connection.register("t", rows.assign(month=rows.month.astype("int64"), id=range(len(rows))))
        return columns_of(connection.sql(select).order("id").to_arrow_table().drop_columns("id"))


def observe(name, folder):
    """Everything that is pinned about one saved model."""
    rows, model = pd.read_parquet(folder / "rows.parquet"), sr.load(folder / f"{name}.sreg")
    scoring = FITS[name][2] if name in FITS else {}
    found = {
        "tidy": columns_of(model.tidy()),
        "glance": columns_of(model.glance()),
        "predictions": columns_of(sr.predict(model, rows[:12], keep=[], **scoring).read_all()),
        "sql": sr.scoring_sql(model, dialect="duckdb", table="t", keep=["id"], **scoring),
    }
    if "|" in re.sub(r"\|[^|]*~.*", "", model.formula):
        found["effects"] = columns_of(model.effects())
    if name in MERGED:
        found["merged"] = columns_of(sr.merge(model, folder / f"{name}-shard.sreg").tidy())
    if name in REFRESHES:
        if "effects" not in found:
            found["rolling"] = columns_of(model.rolling(2))
        with tempfile.TemporaryDirectory() as scratch:
            path = shutil.copy(folder / f"{name}.sreg", scratch)
            result = refresh(name, path, rows, Path(scratch))
            changes = {"rebuilt": [result.changes.rebuilt], "rows_read": [result.changes.rows_read]}
            found |= {"changes": changes, "refreshed": columns_of(sr.load(path).tidy())}
    return found


def pin(folder):
    (rows := make_rows()).to_parquet(folder / "rows.parquet")
    for name in FITS:
        fit(name, rows[:300]).save(folder / f"{name}.sreg")
    for name in MERGED:
        fit(name, rows[300:]).save(folder / f"{name}-shard.sreg")
    for name, derive in DERIVED.items():
        derive(rows).save(folder / f"{name}.sreg")
    for name in REFRESHES:
        with tempfile.TemporaryDirectory(prefix="sample-") as scratch, contextlib.chdir(scratch):
            refresh(name, folder / f"{name}.sreg", rows[rows.year < 2007], Path(scratch))
    for name in NAMES:
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in observe(name, folder).items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", sr.StreamregWarning)
    pin(Path(sys.argv[1]).absolute())
