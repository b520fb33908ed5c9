"""A model, and any refresh history, to the tree of a saved file and back. docs/format.md describes it.

Every name in the file is spelt out here, so that renaming a field of a class cannot change the format.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamreg.arrays import from_values, texts
from streamreg.families import FAMILIES
from streamreg.families.family import Family
from streamreg.formula.columns import Columns
from streamreg.formula.design import Design
from streamreg.formula.translate import translate
from streamreg.models.effects import Effect, WithinGram
from streamreg.models.model import CovarianceMatrix, FitStatistics, Model, Penalty, Status
from streamreg.moments.layout import Layout, Pairs
from streamreg.moments.sums import COUNT, DROPPED, LOG_WEIGHT, MISSING, CellSums, Moments
from streamreg.persist.format_v2_design import Tree, read_design, write_design
from streamreg.persist.tree_checks import array, codes, columns, ensure, position, registered, typed
from streamreg.postestimation.history import History, history_layout
from streamreg.postestimation.penalties import PENALTIES
from streamreg.vcov import COVARIANCES

# Each statistic's name in the file, to its field.
_STATISTICS = {
    name: name
    for name in (
        "df_resid", "df_model", "df_test", "f_statistic", "sigma", "ss_error", "ss_total", "ss_within", "deviance",
        "null_deviance", "log_likelihood", "condition_number", "first_stage_f", "n_singletons", "n_clusters",
        "smearing",
    )
}  # fmt: skip


def _write_levels(levels: Mapping[int, pa.Array]) -> list[Tree]:
    return [{"key": key, "values": values} for key, values in levels.items()]


def _write_sums(moments: Moments) -> Tree:
    tables = []
    for keys, sums in moments.tables.items():
        pairs = np.stack([moments.layout.tables[keys].left, moments.layout.tables[keys].right])
        tables.append({"keys": keys, "pairs": pairs, "cells": sums.cells, "products": sums.products})
    return {
        "groups": moments.groups,
        "levels": _write_levels(moments.levels),
        "tables": tables,
        "n": moments.row_counts[COUNT],
        "n_dropped": moments.row_counts[DROPPED],
        "log_weight": moments.row_counts[LOG_WEIGHT],
        "n_missing": moments.row_counts[MISSING:],
    }


def _write_history(history: History) -> Tree:
    return {
        "design": write_design(history.design),
        "sums": _write_sums(history.moments),
        "by_file": history.by_file,
        "partitions": from_values(list(history.fingerprints), history.moments.groups[0].type),
        "fingerprints": texts(list(history.fingerprints.values())),
        "window": history.window,
        "selection": history.selection,
        "source": history.source,
        "reading": history.reading,
    }


def write_model(model: Model, history: History | None) -> Tree:
    vcov, within, penalty, statistics = model.vcov, model.within, model.penalty, model.statistics.known()
    return {
        "design": write_design(model.design),
        "sums": _write_sums(model.moments),
        "column_levels": _write_levels(model.columns.levels),
        "family": model.family.name,
        "estimates": {
            "center": model.center,
            "coef": model.coef,
            "kept": model.kept,
            "fitted": model.fitted,
            "status": model.status,
            "xtx_inv_factor": model.xtx_inv_factor,
            "null_space": model.null_space,
        },
        "covariance": {
            "estimator": vcov.estimator,
            "factor": vcov.factor,
            "signs": vcov.signs,
            "unknown": vcov.unknown,
            "repaired": vcov.repaired,
            "tests_first_stage": vcov.tests_first_stage,
        },
        "statistics": {name: statistics[field] for name, field in _STATISTICS.items() if field in statistics},
        "effects": [
            {
                "group": effect.group,
                "values": effect.keys,
                "weight": effect.weight,
                "means": effect.means,
                "null_vector": effect.null_vector,
            }
            for effect in model.effects
        ],
        "within": within and {"gram": within.gram, "noise": within.noise, "n_parameters": within.n_parameters},
        "penalty": penalty and {"kind": penalty.kind, "alpha": penalty.alpha, "l1_ratio": penalty.l1_ratio},
        "strategy": model.strategy,
        "origins": model.origins,
        "history": history and _write_history(history),
    }


def _read_levels(entries: list[Tree], design: Design) -> dict[int, pa.Array]:
    return {position(each["key"], len(design.keys)): columns([each["values"]], 1)[0] for each in typed(entries, list)}


def _read_sums(tree: Tree, design: Design, layout: Layout, group_count: int) -> Moments:
    """Return the sums in today's layout, which need not be that of the file."""
    size, atom_count, levels = len(tree["n"]), len(design.atoms), _read_levels(tree["levels"], design)
    ensure(group_count or size == 1)
    tables, stored_pairs = {}, {}
    for table in typed(tree["tables"], list):
        keys = tuple(typed(table["keys"], list))
        left, right = (codes(row, atom_count) for row in array(table["pairs"], np.int64, 2, None))
        stored_pairs[keys] = pairs = Pairs(atom_count, left * atom_count + right)
        ensure((np.diff(pairs.flat) > 0).all())
        cells = array(table["cells"], np.int64, 1 + len(keys), None if keys else size)
        for row, count in zip(cells, [size, *(len(levels[key]) for key in keys)], strict=True):
            codes(row, count)
        products = array(table["products"], float, 2, len(pairs), cells.shape[1])
        # Their precision was judged before they were saved.
        tables[keys] = CellSums(cells, products, np.zeros((len(pairs.squares), cells.shape[1])))
    row_counts = np.empty((MISSING + len(design.inputs), size))
    for row, name in ((COUNT, "n"), (DROPPED, "n_dropped"), (LOG_WEIGHT, "log_weight")):
        row_counts[row] = array(tree[name], float, size)
    row_counts[MISSING:] = array(tree["n_missing"], float, len(design.inputs), size)
    groups = columns(tree["groups"], group_count, size)
    return translate(
        Moments(Layout(atom_count, stored_pairs), groups, levels, tables, row_counts), design, design, layout
    )


def _read_covariance(tree: Tree, size: int, width: int) -> CovarianceMatrix:
    return CovarianceMatrix(
        estimator=registered(tree["estimator"], COVARIANCES, "covariance").name,
        factor=array(tree["factor"], float, size, width, width),
        signs=array(tree["signs"], float, size, width),
        repaired=array(tree["repaired"], bool, size),
        unknown=None if tree["unknown"] is None else array(tree["unknown"], float, size, width, None),
        tests_first_stage=typed(tree["tests_first_stage"], bool),
    )


def _read_statistics(tree: Tree, family: Family, size: int) -> FitStatistics:
    needed = {"sigma", "ss_error", "ss_total"} if family.is_least_squares else {"deviance", "null_deviance"}
    ensure(needed <= set(tree))
    fields = {registered(name, _STATISTICS, "statistic"): array(each, float, size) for name, each in tree.items()}
    return FitStatistics(**fields)


def _read_effect(tree: Tree, key_count: int, size: int, width: int) -> Effect:
    count = len(group := codes(tree["group"], size))
    return Effect(
        group=group,
        keys=columns(tree["values"], key_count, count),
        weight=array(tree["weight"], float, count),
        means=array(tree["means"], float, count, width),
        null_vector=array(tree["null_vector"], float, count),
    )


def _read_within(tree: Tree, size: int, width: int) -> WithinGram:
    gram, noise = array(tree["gram"], float, 2, size, width, width), array(tree["noise"], float, size, width)
    return WithinGram(gram, noise, array(tree["n_parameters"], float, size))


def _read_penalty(tree: Tree) -> Penalty:
    kind = registered(tree["kind"], {each: each for each in PENALTIES}, "penalty")
    return Penalty(kind, typed(tree["alpha"], float, int), typed(tree["l1_ratio"], float, int))


def _read_history(tree: Tree, model: Model) -> History:
    design, by_file = read_design(tree["design"], model.family.reads_yes_no), typed(tree["by_file"], bool)
    ensure(design.is_numbered_as(model.design), design.blocks == model.design.blocks, by_file or design.partition)
    partitions, fingerprints = columns([tree["partitions"], tree["fingerprints"]], 2)
    return History(
        design=design,
        moments=_read_sums(tree["sums"], design, history_layout(design), len(design.groups) + by_file),
        by_file=by_file,
        fingerprints=dict(zip(partitions.to_pylist(), fingerprints.to_pylist(), strict=True)),
        selection=typed(tree["selection"], str),
        window=typed(tree["window"], int, None),
        source=typed(tree["source"], str, None),
        reading=typed(tree["reading"], str),
    )


def read_model(tree: Tree) -> tuple[Model, History | None]:
    family = registered(tree["family"], FAMILIES, "family")
    design = read_design(tree["design"], family.reads_yes_no)
    moments = _read_sums(tree["sums"], design, design.layout, len(design.by))
    levels = _read_levels(tree["column_levels"], design)
    ensure(set(levels) == {key for block in design.blocks for key in block.keys}, design.partition is None)
    laid_out, estimates = Columns.with_levels(design, moments, levels), tree["estimates"]
    ensure(laid_out.references is not None)  # finding them refuses a level that is not there
    size, width = len(moments), laid_out.regressor_count
    model = Model(
        family=family,
        columns=laid_out,
        moments=moments,
        center=array(estimates["center"], float, size, len(design.atoms)),
        coef=array(estimates["coef"], float, size, width),
        kept=array(estimates["kept"], bool, size, width),
        fitted=array(estimates["fitted"], bool, size),
        status=codes(estimates["status"], len(Status), size),
        xtx_inv_factor=array(estimates["xtx_inv_factor"], float, size, width, width),
        null_space=array(estimates["null_space"], float, size, width, None),
        vcov=_read_covariance(tree["covariance"], size, width),
        statistics=_read_statistics(tree["statistics"], family, size),
        effects=[
            _read_effect(each, len(keys), size, len(laid_out))
            for each, keys in zip(typed(tree["effects"], list), design.effects, strict=True)
        ],
        within=None if tree["within"] is None else _read_within(tree["within"], size, len(laid_out)),
        penalty=None if tree["penalty"] is None else _read_penalty(tree["penalty"]),
        strategy=typed(tree["strategy"], str),
        origins=tuple(typed(each, str) for each in typed(tree["origins"], list)),
    )
    return model, None if tree["history"] is None else _read_history(tree["history"], model)
