"""A model, and any refresh history, to the tree of a saved file and back. docs/format.md describes it."""

import os
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.atomic_files import check_writable
from streamreg.errors import ModelFileError, OutputError, StreamregError
from streamreg.formula.binding import bind
from streamreg.formula.columns import Columns
from streamreg.formula.declared import Declared
from streamreg.formula.design import Design
from streamreg.formula.kinds import Kind
from streamreg.formula.spec import Spec
from streamreg.models.model import ARRAYS, Effect, Model
from streamreg.moments.layout import Layout
from streamreg.moments.sums import MISSING, CellSums, Moments
from streamreg.persist import container
from streamreg.postestimation.history import History, history_layout


def _shallow(record: Any, *without: str) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record) if each.name not in without}


def _moments_tree(moments: Moments) -> dict[str, Any]:
    tables = [{"keys": keys, "cells": sums.cells, "products": sums.products} for keys, sums in moments.tables.items()]
    return {
        "groups": moments.groups,
        "levels": list(moments.levels.items()),
        "tables": tables,
        "tally": moments.row_counts,
    }


def require_model_file(path: str) -> None:
    if not container.has_magic(path):
        raise OutputError(f"{path} exists and is not a streamreg model, so it is not overwritten. Choose another path.")


def check_replaceable(path: str) -> None:
    """A plain save replaces only a plain model."""
    check_writable(path)
    if not os.path.exists(path) or not os.path.getsize(path):
        return
    require_model_file(path)
    try:
        has_history = container.read(path).get("history") is not None
    except ModelFileError as error:
        raise OutputError(f"{error} It is not overwritten; delete it or choose another path.") from None
    if has_history:
        raise OutputError(
            f"{path} holds a refresh history, which a plain save would lose. Choose another path, or delete it."
        )


def save(path: str, model: Model, history: History | None = None) -> None:
    design = model.design
    tree = {
        "spec": asdict(design.spec),
        "inputs": list(design.inputs.items()),
        "declared": None if design.declared is None else asdict(design.declared),
        "moments": _moments_tree(model.moments),
        "levels": list(model.columns.levels.items()),
        "estimates": {name: getattr(model, name) for name in (*ARRAYS, "unknown")},
        "figures": model.figures,
        "effects": [_shallow(effect) for effect in model.effects],
        "strategy": model.strategy,
        "origins": model.origins,
        "history": history and {**_shallow(history, "design"), "moments": _moments_tree(history.moments)},
    }
    container.write(path, tree)


def _require(*conditions: Any) -> None:
    if not all(conditions):
        raise ValueError


def _is(array: Any, dtype: type, *shape: int) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == dtype and array.shape == shape


def _within(codes: Any, size: int) -> bool:
    return bool(((codes >= 0) & (codes < size)).all())


def _are_columns(columns: list[Any], count: int, size: int) -> bool:
    return len(columns) == count and all(isinstance(each, pa.Array) and len(each) == size for each in columns)


def _moments(tree: dict[str, Any], design: Design, layout: Layout, group_width: int) -> Moments:
    levels, row_counts, tables = dict(tree["levels"]), tree["tally"], {}
    size = row_counts.shape[1]
    _require(
        _is(row_counts, float, MISSING + len(design.inputs), size),
        _are_columns(tree["groups"], group_width, size),
        group_width or size == 1,
    )
    _require(sorted(levels) == layout.keys, all(isinstance(each, pa.Array) for each in levels.values()))
    for table in tree["tables"]:
        keys, cells = tuple(table["keys"]), table["cells"]
        pairs, count = layout.tables[keys], cells.shape[1] if keys else size
        _require(_is(cells, np.int64, 1 + len(keys), count), _is(table["products"], float, 2, len(pairs), count))
        _require(*map(_within, cells, [size, *(len(levels[key]) for key in keys)]))
        tables[keys] = CellSums(
            cells, table["products"], np.zeros((len(pairs.squares), count))
        )  # judged before it was saved
    _require(set(tables) == set(layout.tables))
    return Moments(layout, tree["groups"], levels, tables, row_counts)


def _model(tree: dict[str, Any]) -> Model:
    declared = None if tree["declared"] is None else Declared(**tree["declared"])
    design = bind(Spec(**tree["spec"]), [(name, Kind(kind)) for name, kind in tree["inputs"]], declared)
    moments = _moments(tree["moments"], design, design.layout, len(design.by))
    effects = [Effect(**each) for each in tree["effects"]]
    levels = dict(tree["levels"])
    _require(
        set(levels) == {key for block in design.blocks for key in block.keys},
        all(isinstance(each, pa.Array) for each in levels.values()),
    )
    model = Model(
        Columns.with_levels(design, moments, levels),
        moments,
        **tree["estimates"],
        figures=tree["figures"],
        effects=effects,
        strategy=str(tree["strategy"]),
        origins=tuple(map(str, tree["origins"])),
    )
    size, width = len(moments), model.columns.regressor_count
    _require(
        _is(model.center, float, size, len(design.atoms)),
        _is(model.kept, bool, size, width),
        *(_is(each, float, size, width) for each in (model.coef, model.signs)),
        *(_is(each, float, size, width, width) for each in (model.root, model.bread)),
        _is(model.relations, float, size, width, model.relations.shape[2]),
        model.unknown is None or _is(model.unknown, float, size, width, model.unknown.shape[2]),
        {"df_resid", "df_test", "df_model", "f_statistic", "sigma" if design.spec.family == "gaussian" else "deviance"}
        <= set(model.figures),
        *(_is(each, float, size) for each in model.figures.values()),
        model.columns.references is not None,
    )
    for effect, keys in zip(effects, design.effects, strict=True):
        count = len(effect.group)
        _require(
            _is(effect.group, np.int64, count), _within(effect.group, size), _are_columns(effect.keys, len(keys), count)
        )
        _require(
            _is(effect.weight, float, count),
            _is(effect.probe, float, count),
            _is(effect.means, float, count, len(model.columns)),
        )
    return model


def _history(tree: dict[str, Any], design: Design) -> History:
    moments = _moments(tree["moments"], design, history_layout(design), len(design.groups) + tree["by_file"])
    history = History(**{**tree, "design": design, "moments": moments})
    _require(
        _are_columns([history.units, history.fingerprints], 2, len(history.units)),
        history.leading,
        isinstance(history.window, int | None),
    )
    return history


def load(path: str) -> tuple[Model, History | None]:
    tree = container.read(path)
    try:
        model = _model(tree)
        return model, None if tree["history"] is None else _history(tree["history"], model.design)
    except (ValueError, TypeError, LookupError, AttributeError, pa.ArrowException, StreamregError):
        raise container.damaged(path) from None
