"""This package turns the tree of a version 1 file into that of version 2.

Version 1 stored a formula and not its design, so the rules by which it was bound are frozen here. The package imports
nothing else from streamreg, and must never change: the saved numbers mean something only under these rules.
"""

from itertools import chain, combinations_with_replacement, product
from math import prod

import numpy as np

from .v1_design import V1Binder
from .v1_formula import Tree, require

__all__ = ["upgrade"]

_NOT_STATISTICS = ("alpha", "l1_ratio", "unidentified", "repaired")
_N, _LOG_WEIGHT, _DROPPED, _MISSING = range(4)  # These are the rows of a tally. The last is the first of many.


def upgrade(tree: Tree) -> Tree:
    """Return the version 2 tree, which shares the arrays of this one.

    Little is checked. Nonsense may raise ValueError, TypeError, LookupError, AttributeError or RecursionError.
    """
    spec, estimates, figures, history = tree["spec"], tree["estimates"], tree["figures"], tree["history"]
    _require_lists(tree["inputs"], tree["levels"], tree["origins"], spec["cluster"], spec["by"], spec["fold_key"])
    _require_lists(*tree["inputs"])
    whole, own = V1Binder(spec, tree["inputs"]).design()
    design = whole | {
        "options": whole["options"] | {"partition": None},
        "inputs": [whole["inputs"][at] for at in own],
        "partition": None,
    }
    sums = _sums(tree["moments"], design, own)
    fitted = ~np.isnan(figures["df_resid"])
    require(fitted.shape == sums["n"].shape == estimates["kept"].shape[:-1])
    # Only active columns are ever kept, so a group has an aliased column if it keeps fewer than are active.
    aliased = estimates["kept"].sum(axis=1) != _count_active(design, sums)
    unidentified, repaired = (figures.get(name, np.zeros(len(fitted))) > 0 for name in ("unidentified", "repaired"))
    require(unidentified.shape == fitted.shape)
    return {
        "design": design,
        "sums": sums,
        "column_levels": [{"key": key, "values": values} for key, values in tree["levels"]],
        "family": spec["family"],
        "estimates": {
            **{name: estimates[name] for name in ("center", "coef", "kept")},
            "fitted": fitted,
            "status": np.where(fitted, aliased, 2 - unidentified).astype(np.int64),
            "xtx_inv_factor": estimates["bread"],
            "null_space": estimates["relations"],
        },
        "covariance": {
            "estimator": "cluster" if spec["cluster"] else spec["vcov"],
            "factor": estimates["root"],
            "signs": estimates["signs"],
            "unknown": None,
            "repaired": repaired,
            "tests_first_stage": False,
        },
        "statistics": {name: values for name, values in figures.items() if name not in _NOT_STATISTICS},
        "effects": [
            {name: each[name] for name in ("group", "weight", "means")}
            | {"values": each["keys"], "null_vector": each["probe"]}
            for each in tree["effects"]
        ],
        "within": None,
        "penalty": _penalty(figures) if "alpha" in figures else None,
        "strategy": tree["strategy"],
        "origins": list(tree["origins"]),
        "history": None if history is None else _history(history, whole),
    }


def _require_lists(*values: object) -> None:
    """An empty array can claim any length, so none may stand where a list is walked."""
    require(all(isinstance(each, list | tuple) for each in values))


def _penalty(figures: Tree) -> Tree:
    alpha, ratio = figures["alpha"].item(), figures["l1_ratio"].item()
    return {"kind": {0: "ridge", 1: "lasso"}.get(ratio, "elastic_net"), "alpha": alpha, "l1_ratio": ratio}


def _history(history: Tree, design: Tree) -> Tree:
    summed = design | {"blocks": [], "effects": []} if design["effects"] else design
    return {
        "design": design,
        "sums": _sums(history["moments"], summed, list(range(len(design["inputs"])))),
        "partitions": history["units"],
        **{name: history[name] for name in ("by_file", "fingerprints", "window", "selection")},
        "source": None,
        "reading": "",
    }


def _sums(moments: Tree, design: Tree, inputs: list[int]) -> Tree:
    _require_lists(moments["levels"], *(table["keys"] for table in moments["tables"]))
    tally, tables = moments["tally"], {tuple(table["keys"]): table for table in moments["tables"]}
    pairs = _pairs(design, {keys: table["products"].size for keys, table in tables.items()})
    require(tally.ndim == 2 and tally.size and all(table["cells"].ndim == 2 for table in tables.values()))
    return {
        "groups": moments["groups"],
        "levels": [{"key": key, "values": values} for key, values in moments["levels"]],
        "tables": [
            {"keys": list(keys), "pairs": pairs[keys], "cells": table["cells"], "products": table["products"]}
            for keys, table in tables.items()
        ],
        "n": tally[_N],
        "n_dropped": tally[_DROPPED],
        "log_weight": tally[_LOG_WEIGHT],
        "n_missing": tally[_MISSING:][inputs],
    }


def _pairs(design: Tree, sizes: dict[tuple[int, ...], int]) -> dict[tuple[int, ...], np.ndarray]:
    """Return the pairs of atoms of each table. `sizes` has the tables that were stored, and limits the work."""
    count = len(design["atoms"])
    require(sizes[()] >= count * (count + 1))
    used: dict[tuple[int, ...], set[int]] = {(): {0}}
    for block in design["blocks"]:
        keys = tuple(sorted({part["key"] for part in block["parts"]} - {None}))
        used.setdefault(keys, {0}).add(block["atom"])
    sides = [(keys, tuple(atoms)) for keys, atoms in used.items()]
    effects = [(tuple(keys), (0,)) for keys in design["effects"]]
    crossed: dict[tuple[int, ...], set[tuple[tuple[int, ...], ...]]] = {keys: set() for keys in sizes}
    for (first, left), (second, right) in chain(combinations_with_replacement(sides, 2), product(effects, sides)):
        crossed[tuple(sorted({*first, *second}))].add((left, right))
    pairs: dict[tuple[int, ...], np.ndarray] = {(): np.array(np.triu_indices(count), np.int64)}
    for keys in crossed.keys() - {()}:
        flat = [np.ravel(np.minimum.outer(a, b) * count + np.maximum.outer(a, b)) for a, b in crossed[keys]]
        pairs[keys] = np.array(np.divmod(np.unique(np.concatenate(flat)), count), np.int64)
    return pairs


def _count_active(design: Tree, sums: Tree) -> np.ndarray:
    """Count each group's regressors: the combinations of the levels that it has, without the reference levels."""
    size, levels = len(sums["n"]), {}
    for table in sorted(sums["tables"], key=lambda table: len(table["keys"])):
        for row, key in enumerate(table["keys"], 1):
            if key not in levels:
                groups = np.unique(table["cells"][[0, row]], axis=1)[0]
                require((groups < size).all())
                levels[key] = np.bincount(groups, minlength=size)
    total = np.zeros(size, np.int64)
    for block in design["blocks"]:
        if block["role"] in ("exogenous", "endogenous"):
            parts = [part for part in block["parts"] if part["key"] is not None]
            total += prod(np.maximum(levels[part["key"]] - part["contrasts"], 0) for part in parts)
    return total
