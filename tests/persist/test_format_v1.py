"""The migration of version 1 gives trees from which an independent reader gets what that release gave."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamreg.persist import format_v1
from streamreg.persist.format_v1 import upgrade
from tests.persist import reader

TESTS = Path(__file__).parents[1]
FOLDER = TESTS / "released" / "v1"
PINNED = sorted(path.stem for path in FOLDER.glob("*.json"))
FILES = sorted([*FOLDER.glob("*.sreg"), *(TESTS / "samples").glob("v1-*.sreg")])


def stored(name):
    version, tree = reader.read(FOLDER / f"{name}.sreg")
    assert version == 1
    return tree


def pinned(name, what):
    return json.loads((FOLDER / f"{name}.json").read_text())[what]


def close(expected):
    return pytest.approx(np.array(expected, float), rel=1e-8, abs=1e-10, nan_ok=True)


def with_formula(formula, names=("x", "y", "z", "w", "f")):
    tree = stored("weights")
    return tree | {"spec": tree["spec"] | {"formula": formula}, "inputs": [[name, "float"] for name in names]}


@pytest.mark.parametrize("name", PINNED)
def test_the_estimates_and_errors_are_the_pinned_ones(name):
    tree, tidy = upgrade(stored(name)), pinned(name, "tidy")
    labels = zip(*list(tidy.values())[: list(tidy).index("term") + 1], strict=True)
    rows = dict(zip(labels, zip(tidy["estimate"], tidy["std_error"], strict=True), strict=True))
    expected = {label: row for label, row in rows.items() if row[0] is not None}
    found = {(*group, term): row for group, terms in reader.coefficients(tree).items() for term, row in terms.items()}
    assert set(tidy["term"]) <= set(reader.column_names(tree))
    assert list(found) == list(expected)
    assert np.array(list(found.values())) == close(list(expected.values()))


@pytest.mark.parametrize("name", PINNED)
def test_the_predictions_are_the_pinned_ones(name):
    tree = upgrade(stored(name))
    found = reader.predict(tree, pd.read_parquet(FOLDER / "rows.parquet")[:12])
    if "smearing" in tree["statistics"]:  # This one is pinned on the original scale.
        found = np.exp(found) * tree["statistics"]["smearing"]
    assert found == close(pinned(name, "predictions")["prediction"])


@pytest.mark.parametrize("name", PINNED)
def test_the_counts_and_statuses_are_the_pinned_ones(name):
    tree, glance = upgrade(stored(name)), pinned(name, "glance")
    assert [("ok", "aliased", "too_few_rows")[code] for code in tree["estimates"]["status"]] == glance["status"]
    assert (tree["sums"]["n"].tolist(), tree["sums"]["n_dropped"].tolist()) == (glance["n"], glance["n_dropped"])
    assert (tree["penalty"] and tree["penalty"]["alpha"]) == glance["alpha"][0]
    assert tree["covariance"]["estimator"] == glance["vcov"][0].split("(")[0].replace("none", "iid")
    assert not {"alpha", "l1_ratio", "unidentified", "repaired"} & set(tree["statistics"])


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_sums_are_described_and_give_the_coefficients(path):
    tree = upgrade(reader.read(path)[1])
    for holder in filter(None, [tree, tree["history"]]):
        assert len(holder["sums"]["n_missing"]) == len(holder["design"]["inputs"])
        for table in holder["sums"]["tables"]:
            assert table["products"].shape == (2, table["pairs"].shape[1], table["cells"].shape[1])
    if reader.is_least_squares(tree):
        solved = reader.solve(tree)
        for group, terms in reader.coefficients(tree).items():
            assert solved[group] == pytest.approx({term: row[0] for term, row in terms.items()}, rel=1e-8)


def test_only_the_history_keeps_the_partition():
    tree = upgrade(stored("refreshed-table"))
    own, whole = tree["design"], tree["history"]["design"]
    assert (own["partition"], own["options"]["partition"]) == (None, None)
    assert (whole["partition"], whole["options"]["partition"]) == ({"column": "year"}, "year")
    assert [each for each in whole["inputs"] if each["name"] != "year"] == own["inputs"] != whole["inputs"]
    assert (own["atoms"], own["keys"]) == (whole["atoms"], whole["keys"])


def test_a_fold_key_leaves_no_input():
    assert {each["name"] for each in upgrade(stored("cross-validation"))["design"]["inputs"]} == {"y", "x", "z", "a"}


@pytest.mark.parametrize(("name", "kind"), [("lasso", "lasso"), ("cross-validated-ridge", "ridge")])
def test_a_penalty_is_named(name, kind):
    assert upgrade(stored(name))["penalty"]["kind"] == kind


MANY = [f"c{at}" for at in range(10)]


@pytest.mark.parametrize(
    "formula",
    [
        "",
        "y ~ x +",
        "y ~ unknown",
        "y ~ x * z",
        "y ~ " + "(" * 50_000,
        "y ~ I(" + "x+" * 50_000 + "x)",
        "y ~ " + ".*" * 30 + ".",
        "y ~ " + ":".join([f"({'*'.join(MANY)})"] * 1000),
    ],
    ids=lambda formula: formula[:16],
)
@pytest.mark.slow
def test_nonsense_is_refused(formula):
    names = ["x", "y", "z", "w", "f", *(MANY if len(formula) > 20 else [])]
    with pytest.raises((ValueError, LookupError, RecursionError)):
        upgrade(with_formula(formula, names))


def test_the_migration_imports_nothing_else_from_streamreg():
    for path in Path(format_v1.__file__).parent.glob("*.py"):
        modules = re.findall(r"^ *(?:from|import) (\S+)", path.read_text(), re.MULTILINE)
        outside = {each.split(".")[0] for each in modules if not re.fullmatch(r"\.\w+", each)}
        assert outside <= {*sys.stdlib_module_names, "numpy"}, path.name


def test_an_empty_array_cannot_stand_for_a_long_list():
    with pytest.raises(ValueError, match="cannot have saved"):
        upgrade(stored("weights") | {"origins": np.zeros((10**6, 0))})
