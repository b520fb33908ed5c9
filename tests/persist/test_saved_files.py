"""Saved files: they come back whole, or are refused by name."""

import contextlib
import json
import operator
import os
import pickle
import random
import resource
import signal
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

import streamreg as sr
from streamreg.persist import container
from streamreg.persist.stores import open_store
from tests.support import BASE, sample

FRAME = sample(200)
SAMPLES = Path(__file__).parents[1] / "samples"
MODELS = {
    "plain": lambda: sr.fit("y ~ x * a + year + I(2 * x)", FRAME, weights="w"),
    "grouped": lambda: sr.fit_by("log(p) ~ x + b | year + f", FRAME, "a", cluster="firm", smearing=True),
    "one group": lambda: sr.fit_by("y ~ x + b", FRAME[(FRAME.a != "west") | (FRAME.b == "yes")], "a")["west"],
    "glm": lambda: sr.fit("count ~ x", FRAME, family="poisson", offset="log(p)"),
    "instruments": lambda: sr.fit("y ~ . | d ~ z", FRAME[["z", "y", "d", "v", "x"]], vcov="HC1"),
    "penalised": lambda: sr.fit("y ~ x + a", FRAME).penalize("lasso", 0.1)[0],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.sreg"


@pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
@pytest.mark.parametrize("kind", MODELS)
def test_a_model_comes_back_whole(path, kind):
    fit = MODELS[kind]()
    fit.save(path)
    for copy in (sr.load(path), pickle.loads(pickle.dumps(fit))):
        assert (copy.tidy(), copy.glance()) == (fit.tidy(), fit.glance())
        assert sr.predict(copy, FRAME).read_all() == sr.predict(fit, FRAME).read_all()


@pytest.mark.parametrize("version", range(1, container.VERSION + 1))
def test_every_format_version_loads(version, path):
    """The samples hold BASE on day 1 and BASE with y + 1 on day 2, in each of the groups a and b."""
    refreshed, absorbed = (sr.load(SAMPLES / f"v{version}-{name}.sreg") for name in ("refreshed", "absorbed"))
    assert dict(refreshed.coef) == approx({"Intercept": 1, "x": 1.4, "g[T.b]": 0})
    assert refreshed.rolling(1)["estimate"].to_pylist() == approx([0.5, 1.4, 0, 1.5, 1.4, 0])
    assert sr.predict(absorbed, {"g": ["b"], "day": [2], "x": [5]}).read_all()["prediction"].to_pylist() == approx(
        [8.5]
    )
    path.write_bytes((SAMPLES / f"v{version}-refreshed.sreg").read_bytes())
    changes = sr.refresh(path, "y ~ x + g", sample_rows(), partition="day").changes
    assert (changes.rebuilt, changes.added, changes.changed) == (False, [], [])


def sample_rows():
    return {
        "x": BASE["x"] * 4,
        "y": [*BASE["y"], *(y + 1 for y in BASE["y"])] * 2,
        "day": ([1] * 4 + [2] * 4) * 2,
        "g": ["a"] * 8 + ["b"] * 8,
    }


@pytest.mark.slow
def test_a_damaged_file_is_refused_by_name(path):
    MODELS["plain"]().save(path)
    whole, generator = path.read_bytes(), random.Random(0)
    for _ in range(300):
        at = generator.randrange(generator.choice([80, len(whole)]))
        path.write_bytes(
            generator.choice([whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], whole + b"\0"])
        )
        with pytest.raises(sr.ModelFileError, match=r"m\.sreg"):
            sr.load(path)
    path.write_bytes(whole[:12] + b"\x63" + whole[13:])
    with pytest.raises(sr.ModelFileError, match=r"version 99.*Upgrade"):
        sr.load(path)


def _places(node):
    """The keys that lead to each value of a tree."""
    for key in range(len(node)) if isinstance(node, list) else node:
        yield (key,)
        if isinstance(node[key], list | dict):
            yield from ((key, *rest) for rest in _places(node[key]))


def _at(tree, place):
    return reduce(operator.getitem, place, tree)


def _write_with(path, tree, place, value):
    """With a valid checksum, so that only the reader's own checks stand in the way."""
    node, key = _at(tree, place[:-1]), place[-1]
    original, node[key] = node[key], value
    container.write(open_store(path), tree)
    node[key] = original


@pytest.fixture(params=["refreshed", "instruments", "glm"])
def tree(request, path):
    if request.param == "refreshed":
        sr.refresh(path, "y ~ x + b | f", FRAME, partition="year", by="a")
    else:
        MODELS[request.param]().save(path)
    return container.read(open_store(path))[1]


def _assert_usable(fit, path):
    """It prints, gives its tables, predicts each row, and can be saved again."""
    assert fit.formula in str(fit)
    assert fit.tidy().num_rows >= fit.glance().num_rows > 0
    assert sr.predict(fit, FRAME).read_all().num_rows == len(FRAME)
    fit.save(copy := path.with_name("copy.sreg"))
    assert str(sr.load(copy).tidy()) == str(fit.tidy())


def _lengthened(value):
    """A list of levels, or an axis with no entries, has no one right length. These may load."""
    if isinstance(value, pa.Array):
        return [pa.concat_arrays([value, value[:1]])]
    if isinstance(value, np.ndarray):
        return [np.insert(value, 0, 0, axis) for axis, size in enumerate(value.shape) if not size]
    return []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
def test_a_valid_envelope_around_nonsense_is_refused_or_gives_a_usable_model(path, tree):
    places, generator, unusable = list(_places(tree)), random.Random(0), []
    donors = [value for place in places if not isinstance(value := _at(tree, place), list | dict)]
    for place in places:
        for value in (None, -1, "x", [], {}, np.zeros(2), generator.choice(donors), *_lengthened(_at(tree, place))):
            _write_with(path, tree, place, value)
            try:
                fit = sr.load(path)
            except sr.ModelFileError as error:
                assert path.name in str(error)
                continue
            try:
                _assert_usable(fit, path)
            except Exception as error:
                unusable.append((place, value, repr(error)))
    assert not unusable


def _misshapen(array):
    if isinstance(array, pa.Array):
        return {"NumPy": np.zeros(len(array)), "a list": [0] * len(array), "shorter": array[1:]}
    changed = {
        "another axis": array[None],
        "another type": np.nan_to_num(array).astype(bool if array.dtype == float else float),
        "a list": array.tolist(),
        "Arrow": pa.array(array.ravel()),
    }
    for axis in np.flatnonzero(array.shape):
        changed[f"axis {axis} longer"] = np.insert(array, 0, 0, axis)
        changed[f"axis {axis} shorter"] = np.delete(array, -1, axis)
    return changed


@pytest.mark.slow
def test_an_array_of_another_shape_or_type_is_refused(path, tree):
    places = [place for place in _places(tree) if isinstance(_at(tree, place), np.ndarray | pa.Array)]
    assert places
    loaded = []
    for place in places:
        for change, value in _misshapen(_at(tree, place)).items():
            _write_with(path, tree, place, value)
            with contextlib.suppress(sr.ModelFileError):
                sr.load(path)
                loaded.append((place, change))
    assert not loaded


def test_only_a_model_is_overwritten(tmp_path, path):
    fit, data = sr.fit("y ~ x", BASE), tmp_path / "data.csv"
    data.write_text("x,y\n")
    for write in (fit.save, lambda each: sr.refresh(each, "y ~ x", BASE, partition="x", rebuild=True)):
        with pytest.raises(sr.OutputError, match="not a streamreg model"):
            write(data)
    fit.save(path)
    path.chmod(0o640)
    fit.save(path)
    assert path.stat().st_mode & 0o777 == 0o640
    assert path.stat().st_size < 3000


def test_a_full_disk_keeps_the_old_model(path):
    sr.refresh(path, "y ~ x", FRAME[:100], partition="firm")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(sr.OutputError, match="unchanged"):
            sr.refresh(path, "y ~ x", FRAME, partition="firm")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (sr.load(path).n, os.listdir(path.parent)) == (100, ["m.sreg"])


@pytest.mark.slow
def test_two_hundred_kills_of_two_runs_at_once_lose_nothing(path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.persist.kill_loop", path],
        capture_output=True,
        text=True,
        check=True,
        cwd=SAMPLES.parents[1],
    )
    sizes = json.loads(done.stdout)
    assert len(sizes) == 100
    assert set(sizes) == {3000, 4000}
