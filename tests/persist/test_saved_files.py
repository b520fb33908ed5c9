"""Saved files: they come back whole, or are refused by name."""

import json
import os
import pickle
import random
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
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


def _slots(node):
    for key in range(len(node)) if isinstance(node, list) else list(node):
        yield node, key
        if isinstance(node[key], list | dict):
            yield from _slots(node[key])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
def test_a_valid_envelope_around_nonsense_is_refused_or_works(path):
    sr.refresh(path, "y ~ x + b | f", FRAME, partition="year", by="a")
    whole, generator, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        path.write_bytes(whole)
        tree = container.read(open_store(path))[1]
        slots = list(_slots(tree))
        (node, key), (other, other_key) = generator.sample(slots, 2)
        donor = other[other_key]
        node[key] = generator.choice(
            [None, -1, "x", [], {}, np.zeros(2), None if isinstance(donor, list | dict) else donor]
        )
        container.write(open_store(path), tree)
        try:
            fit = sr.load(path)
            assert str(fit)
            sr.predict(fit, FRAME).read_all()
        except sr.StreamregError:
            refused += 1
    assert refused > 200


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
