"""Digits against certified values and exact arithmetic."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from pytest import approx

import streamreg as sr
from tests.support import digits, exact_least_squares, sample

NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley", *(f"wampler{number}" for number in range(1, 6))]


@pytest.mark.parametrize("batch_rows", [1, 7, None])
@pytest.mark.parametrize("name", NIST)
def test_nist(reference, name, batch_rows, summation, request):
    if (name, summation) == ("longley", "float64"):
        reason = "Longley's float64 sums are accepted, and give 11.8 digits where exact sums give 14.6"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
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


@pytest.mark.usefixtures("summation")
def test_longley_is_within_the_documented_bound_of_plain_sums(reference):
    certified = json.loads((reference / "nist/certified.json").read_text())["longley"]
    fit = sr.fit(certified["formula"], reference / "nist/longley.csv")
    assert list(fit.coef.values()) == approx(list(map(float, certified["coef"])), rel=2e-12, abs=0)
    assert list(fit.se.values()) == approx(list(map(float, certified["se"])), rel=2e-12, abs=0)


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


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["nothing", "category", "huge category", "weights"])
@pytest.mark.parametrize(
    "kind", ["timestamps", "polynomial", "near copy", "drift", "odd start", "outlier", "well conditioned"]
)
@pytest.mark.usefixtures("summation")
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


@pytest.mark.usefixtures("summation")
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


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.usefixtures("summation")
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
