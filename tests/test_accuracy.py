"""Digits against certified values and exact arithmetic."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.linalg
from pytest import approx

import streamreg as sr
from tests.support import BASE, assert_fits_agree, digits, exact_least_squares, sample

NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley", *(f"wampler{number}" for number in range(1, 6))]


@pytest.mark.parametrize("batch_rows", [1, 7, None])
@pytest.mark.parametrize("name", NIST)
def test_nist(reference, name, batch_rows):
    certified = json.loads((reference / "nist/certified.json").read_text())[name]
    ceiling = json.loads((reference / "nist/peers.json").read_text())[name]["ceiling"]
    path = reference / f"nist/{name}.csv"
    shuffled = pd.read_csv(path, float_precision="round_trip").sample(frac=1, random_state=0)
    for source in (path, shuffled):
        fit = sr.fit(certified["formula"], source, batch_rows=batch_rows)
        assert digits(fit.coef.values(), certified["coef"]) >= ceiling["coef"] - 0.5
        assert digits(fit.se.values(), certified["se"]) >= (
            9 if name in ("wampler1", "wampler2") else ceiling["se"] - 0.5
        )


def _hard_columns(kind, random, n):
    x, z = random.normal(size=(2, n))
    time = np.sort(random.uniform(0, 1, n))
    return {
        "timestamps": [1.7e9 + time * 600, z],
        "polynomial": [(3 + time) ** power for power in range(1, 7)],
        "near copy": [x, x + 1e-9 * z],
        "drift": [x + 1e6 * time, z + 1e6 * time],
        "odd start": [np.where(time < 0.1, z, 1e8 * x), np.where(time < 0.1, x, 1e8 * x + z)],
        "outlier": [np.append(1e9, x[1:]), np.append(1e9, z[1:])],
        "well conditioned": [x, z],
    }[kind]


def _qr_digits(columns, y, coef, se):
    q, r = np.linalg.qr(design := np.column_stack(columns))
    found = scipy.linalg.solve_triangular(r, q.T @ y)
    sigma = np.linalg.norm(y - design @ found) / np.sqrt(len(y) - len(columns))
    errors = sigma * np.linalg.norm(scipy.linalg.solve_triangular(r, np.eye(len(r))), axis=1)
    return digits(found, coef), digits(errors, se)


@pytest.mark.parametrize("extra", ["nothing", "category", "huge category", "weights"])
@pytest.mark.parametrize(
    "kind", ["timestamps", "polynomial", "near copy", "drift", "odd start", "outlier", "well conditioned"]
)
def test_a_large_table_is_as_accurate_as_qr(kind, extra):
    random, n = np.random.default_rng(5), 60_000
    columns = _hard_columns(kind, random, n)
    data = {f"x{at}": column for at, column in enumerate(columns)}
    formula, y, root = "y ~ " + " + ".join(data), 3 + sum(columns) + random.normal(size=n), np.ones(n)
    if "category" in extra:
        level = random.integers(0, 3, n)
        data["g"], formula = np.array(list("abc"))[level], formula + " + g"
        columns, y = [*columns, level == 1, level == 2], y + level * (1e9 if "huge" in extra else 1)
    if extra == "weights":
        root = 2.0 ** random.integers(-2, 3, n)
    fit = sr.fit(formula, {**data, "y": y, "w": root**2}, weights="w" if extra == "weights" else None, batch_rows=9000)
    columns, y = [root * column for column in (1, *columns)], root * y
    coef, se = exact_least_squares(columns, y)
    qr = _qr_digits(columns, y, coef, se)
    assert digits(fit.coef.values(), coef) >= min(qr[0], 12)
    assert digits(fit.se.values(), se) >= min(qr[1], 12)


def test_each_of_many_groups_is_accurate():
    random, n = np.random.default_rng(2), 60_000
    group = random.integers(0, 3000, n)
    x = random.normal(size=n) * 10.0 ** (group % 17 - 8) + (group == 1) * 1e3
    z = np.where(group == 2, x * (1 + 1e-8 * random.normal(size=n)), random.normal(size=n))
    y = 1 + z + np.where(group == 3, 1e-9, 1) * random.normal(size=n)
    fits = sr.fit_by("y ~ x + z", {"x": x, "z": z, "y": y, "g": group}, "g", batch_rows=25_000)
    for each in range(20):
        rows = group == each
        coef, se = exact_least_squares([np.ones(rows.sum()), x[rows], z[rows]], y[rows])
        assert list(fits[each].coef.values()) == approx(coef, rel=1e-9, abs=0)
        assert digits(fits[each].se.values(), se) > 10


@pytest.mark.parametrize("seed", range(8))
def test_execution_does_not_change_the_answer(seed):
    random = np.random.default_rng(seed)
    frame = sample(int(random.choice([200, 30_000])), seed)
    columns = [frame.x * 0 + 1, frame.x, frame.a == "south", frame.a == "west", frame.x * frame.z]
    coef, se = exact_least_squares(columns, frame.y)
    shuffled, formula = frame.sample(frac=1, random_state=seed), "y ~ x + a + x:z"
    shards = [sr.fit(formula, shuffled.iloc[part]) for part in np.array_split(np.arange(len(frame)), 3)]
    accumulator = sr.Accumulator(formula)
    for part in np.array_split(np.arange(len(frame)), 20):
        accumulator.update(shuffled.iloc[part])
    batch_rows, threads = int(random.integers(len(frame) // 50, len(frame))), int(random.integers(1, 5))
    fits = [sr.fit(formula, shuffled, batch_rows=batch_rows, threads=threads), accumulator.finalize()]
    for fit in (*fits, sr.merge(*shards), sr.merge(shards[2], sr.merge(shards[1], shards[0]))):
        assert np.abs((list(fit.coef.values()) - coef) / np.maximum(abs(coef), se)).max() < 1e-12
        assert digits(fit.se.values(), se) > 12


@pytest.mark.parametrize("seed", range(8))
def test_shifting_and_scaling_follow_the_algebra(seed):
    random = np.random.default_rng(seed)
    x, y = random.integers(-1000, 1000, (2, 300)) / 8
    shift, scale = float(random.integers(1, 10**11)), 2.0 ** random.integers(-200, 200)
    plain, moved = (sr.fit("y ~ x", {"x": values, "y": y}, vcov="HC3") for values in (x, (x + shift) * scale))
    assert [moved.coef["x"] * scale, moved.se["x"] * scale, moved.r2] == approx(
        [plain.coef["x"], plain.se["x"], plain.r2], rel=1e-10
    )
    assert moved.coef["Intercept"] == approx(plain.coef["Intercept"] - shift * plain.coef["x"], rel=1e-12)


@pytest.mark.parametrize("n", [10, 50_000])
@pytest.mark.parametrize("unit", [1e-40, 1, 1e40])
def test_aliasing_ignores_units_and_rows(n, unit):
    random = np.random.default_rng(n)
    a, b, c, y = random.normal(size=(4, n))
    start = 1.7e9 + np.round(a * 1e4)
    data = {
        "a": a * unit,
        "b": b,
        "total": a + b / 3,
        "constant": np.full(n, 0.1),
        "zero": 0 * a,
        "c": c * unit,
        "y": y,
    }
    data |= {"start": start, "end": start + np.round(abs(y * c) * 9 + 1) ** 2}
    fit = sr.fit("y ~ . + I(end - start)", data)
    assert [term for term, value in fit.coef.items() if np.isnan(value)] == [
        "total",
        "constant",
        "zero",
        "I(end - start)",
    ]
    assert fit.coef["c"] == approx(sr.fit("y ~ a + b + c + start + end", data).coef["c"], rel=1e-10, abs=0)
    assert "total, constant, zero" in str(fit)
    assert fit.tidy()["estimate"].null_count == 4


def test_aliasing_follows_the_precision_of_the_source():
    a, b, y = np.random.default_rng(0).normal(size=(3, 500)).astype(np.float32)
    assert np.isnan(sr.fit("y ~ a + b + total", {"a": a, "b": b, "total": a + b, "y": y}).coef["total"])
    assert np.isnan(sr.fit("y ~ a + b + gap", {"a": a + 100, "b": b + 100, "gap": a - b, "y": y}).coef["gap"])
    year = np.arange(500, dtype=np.float32) % 20 + 2000
    assert np.isfinite(list(sr.fit("y ~ t + I(t**2) + I(t**3)", {"t": year, "y": y}).coef.values())).all()


@pytest.mark.parametrize("weights", [None, "w"])
def test_nested_categories_are_aliased(weights):
    frame = sample(40_000).assign(big=lambda rows: rows.firm > 15, size=lambda rows: np.sqrt(rows.firm))
    fit = sr.fit("y ~ x + C(firm) + C(big) + size", frame, weights=weights)
    assert [term for term, value in fit.coef.items() if np.isnan(value)] == ["C(big)[T.True]", "size"]


def test_the_condition_number_is_that_of_the_scaled_columns():
    frame = sample()
    design = np.column_stack([frame.x * 0 + 1, frame.x, frame.year])
    assert sr.fit("y ~ x + year", frame).condition_number == approx(
        np.linalg.cond(design / np.linalg.norm(design, axis=0))
    )


def test_an_exact_fit_and_a_constant_response():
    fit = sr.fit("y ~ x", {"x": [1, 2, 3], "y": [3, 5, 7]})
    assert (fit.sigma, fit.r2, dict(fit.coef)) == (0, 1, {"Intercept": 1, "x": 2})
    flat = sr.fit("y ~ x", {"x": [1, 2, 3], "y": [0.1] * 3})
    assert flat.coef["Intercept"] == approx(0.1)
    assert np.isnan(flat.r2)
    assert "R²" not in str(flat)


def test_accumulators_merge_and_survive_a_bad_batch():
    accumulator = sr.Accumulator("y ~ x").merge(sr.Accumulator("y ~ x"))
    with pytest.raises(sr.DataError, match="no rows"):
        accumulator.finalize()
    accumulator.update(pa.record_batch(BASE).slice(0, 0)).update(pa.record_batch(BASE).slice(0, 1))
    with pytest.raises(sr.DataError, match="infinite"):
        accumulator.update({"x": [1.0, 2], "y": [1, np.inf]})
    rest = sr.Accumulator("y~x").update(pd.DataFrame(BASE)[["y", "x"]][1:])
    assert_fits_agree(accumulator.merge(rest).finalize(), sr.fit("y ~ x", BASE))


def test_float32_aliasing_does_not_depend_on_the_order():
    x, z, y = np.random.default_rng(0).normal(size=(3, 500))
    assert np.isnan(sr.fit("y ~ s + x + z", {"x": x, "z": z, "s": (x + z).astype(np.float32), "y": y}).coef["z"])


@pytest.mark.parametrize(("scale", "shift"), [(1e-90, 0), (1e90, 0), (1, 2**30)])
@pytest.mark.parametrize("formula", ["y ~ x + a", "y ~ x + a | firm"])
def test_robust_errors_ignore_units_and_offsets(formula, scale, shift):
    frame = sample().round({"x": 0, "y": 0})
    moved = frame.assign(x=frame.x * scale + shift, y=frame.y * scale + shift)
    assert sr.fit(formula, moved, vcov="HC1").se["x"] == approx(sr.fit(formula, frame, vcov="HC1").se["x"], rel=1e-11)


def test_batches_whose_columns_are_empty_are_dropped():
    frame, accumulator = sample(), sr.Accumulator("y ~ x + a")
    for batch in (
        {"y": [], "x": [], "a": []},
        frame[:3].assign(a=np.nan),
        frame,
        {"y": [1.0], "x": [None], "a": [None]},
        frame[:2].assign(a=np.nan),
    ):
        accumulator.update(batch)
    fit = accumulator.finalize()
    assert (fit.n_dropped, fit.dropped) == (6, {"x": 1, "a": 6})
    assert dict(fit.coef) == approx(dict(sr.fit("y ~ x + a", frame).coef))


def test_dates_and_numbers_are_not_interchanged():
    dated = {"x": pa.array([1, 2, 3, 4], pa.date32()), "y": BASE["y"]}
    with pytest.raises(sr.DataError, match="date values in the model"):
        sr.predict(sr.fit("y ~ x", dated), {"x": [20240105]})
    with pytest.raises(sr.DataError, match="date values here"):
        sr.Accumulator("y ~ x").update(BASE).update(dated)


@pytest.mark.parametrize("effects", ["", " | year"])
def test_a_slope_on_a_level_where_the_column_is_zero_is_aliased(effects):
    frame = sample(40_000)
    for offset in (5.1, 7.3, 11.7):
        fit = sr.fit(f"y ~ a * x{effects}", frame.assign(x=(frame.x + offset).mask(frame.a == "west", 0)))
        assert [term for term, value in fit.coef.items() if np.isnan(value)] == ["a[T.west]:x"]


def test_a_group_whose_column_is_zero(open_store, strategy):
    frame = sample(3000).assign(x=lambda rows: (rows.x + 5.1).mask((rows.a == "west") & (rows.b == "no"), 0))
    assert_fits_agree(
        open_store("duckdb", strategy).put(frame).fit("y ~ x", by=["a", "b"]), sr.fit_by("y ~ x", frame, ["a", "b"])
    )
