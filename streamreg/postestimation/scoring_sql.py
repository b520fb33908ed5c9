"""A fitted model as SQL that scores rows where they are.

A row's prediction, the terms of its variance and its aliasing relations are all linear in its columns. What differs
by level, group or effect is joined in from inline tables, so an unseen one makes everything NULL.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, take
from streamreg.formula.design import Block
from streamreg.formula.expr import Expr, column_names
from streamreg.models.model import Model
from streamreg.models.model_matrix import PROBE_SLACK
from streamreg.models.retransform import MOST_CORRECTION, added_before_log, log_base
from streamreg.postestimation.prediction import PredictionColumns, PredictOptions, required_inputs
from streamreg.sql.dialects import Dialect
from streamreg.sql.expressions import SOURCE, Compiler, chained
from streamreg.sql.table_names import stored_name


def _block_levels(model: Model, block: Block) -> tuple[list[int], Array]:
    """A block's keys, and the code of each (keys, columns)."""
    keys = [part.key for part in block.parts if part.key is not None]
    sizes = [len(model.columns.levels[key]) for key in keys]
    return keys, np.array([cell[::-1] for cell in product(*map(range, sizes[::-1]))]).T


def residual_sql(model: Model, compiler: Compiler, first_stage: Array | None = None) -> str:
    """For the rows of a fit with no groups or effects. A first stage's residual is given as weights on the columns."""
    design, number = model.design, compiler.dialect.number
    weights, blocks = (
        (model.coef[0], design.regressors) if first_stage is None else (first_stage[0], design.blocks[:-1])
    )
    terms = []
    for start, block in zip(model.columns.starts, blocks, strict=False):
        value, center = compiler.atom(design.atoms[block.atom]), model.center[0, block.atom]
        coef = number(weights[start])
        if block.keys:
            keys, codes = _block_levels(model, block)
            tests = [
                [
                    f"{compiler.key(design.keys[key])} = {compiler.key_literal(design.keys[key], level)}"
                    for level in take(model.columns.levels[key], row).to_pylist()
                ]
                for key, row in zip(keys, codes, strict=True)
            ]
            cases = [
                f"WHEN {' AND '.join(cell)} THEN {number(each)}"
                for *cell, each in zip(*tests, weights[start:], strict=False)
            ]
            coef = f"CASE {' '.join(cases)} END"
        terms.append(f"{coef} * ({value} - {number(center)})" if center else f"{coef} * {value}")
    if first_stage is not None:
        return chained("+", terms)
    return (
        f"({compiler.number(design.response)} - {number(model.center[0, design.response_atom])}) - "
        f"{chained('+', terms)}"
    )


class _Scorer:
    def __init__(self, model: Model, compiler: Compiler) -> None:
        self._model, self._compiler, self._dialect = model, compiler, compiler.dialect
        self.tables: list[str] = []
        self.joins: list[str] = []

    def _joined(self, group: Array, keys: Sequence[tuple[Expr, pa.Array]], values: Array) -> list[str | None]:
        """For each row of `values`, SQL for its entry at the row's group and keys. None where all entries are zero."""
        dialect, compiler, model = self._dialect, self._compiler, self._model
        keys = [
            *((expr, take(column, group)) for expr, column in zip(model.design.by, model.moments.groups, strict=True)),
            *keys,
        ]
        used = np.asarray(values.any(axis=1))
        used[0] = True
        if not keys:
            return [dialect.number(row[0]) if each else None for row, each in zip(values, used, strict=True)]
        if not len(group):
            return [dialect.number(np.nan)] * len(values)
        name = f"streamreg_{len(self.tables)}"
        columns: dict[str, list[str]] = {}
        tests = []
        for at, (expr, array) in enumerate(keys):
            key, items = compiler.key(expr), array.to_pylist()
            stand_in = next((compiler.key_literal(expr, item) for item in items if item is not None), None)
            if array.null_count:
                # Two equalities, since a comparison that accepts NULLs would cost a hash join.
                columns[f"n{at}"] = ["1" if item is None else "0" for item in items]
                tests.append(f"CASE WHEN {key} IS NULL THEN 1 ELSE 0 END = {name}.n{at}")
                key = f"COALESCE({key}, {stand_in})"
            if stand_in is not None:
                columns[f"k{at}"] = [stand_in if item is None else compiler.key_literal(expr, item) for item in items]
                tests.append(f"{key} = {name}.k{at}")
        for at in np.flatnonzero(used).tolist():
            first, *rest = map(dialect.number, values[at].tolist())
            columns[f"v{at}"] = [dialect.to_double(first), *rest]
        self.tables.append(_inline_table(dialect, name, columns))
        self.joins.append(f"LEFT JOIN {name} ON {' AND '.join(tests)}")
        return [f"{name}.v{at}" if each else None for at, each in enumerate(used)]

    def by_group(self, values: Array) -> list[str | None]:
        fitted = np.flatnonzero(self._model.fitted)
        return self._joined(fitted, [], values[:, fitted])

    def linear_forms(self, matrix: Array) -> tuple[list[str], list[str], list[str]]:
        """The row times `matrix` (groups, columns, forms), of which the first form is the prediction.

        Also, for each effect, SQL for its level's weight and probe.
        """
        model, compiler = self._model, self._compiler
        design, columns, width = model.design, model.columns, matrix.shape[2]
        terms: list[list[str]] = [[] for _ in range(width)]

        def add(factors: Sequence[str | None], value: str | None = None) -> None:
            for form, factor in zip(terms, factors, strict=False):
                if factor is not None or form is terms[0]:  # times zero, a NULL input still gives NULL
                    form.append(f"{factor or 0} * {value}" if value else factor or "0")

        center = self.by_group(model.center.T) if model.center.any() else [None] * len(design.atoms)
        dense = [start for start, block in zip(columns.starts, design.regressors, strict=False) if not block.keys]
        dense_factors = self.by_group(matrix[:, dense].reshape(len(model), -1).T) if dense else []
        for start, block in zip(columns.starts, design.regressors, strict=False):
            value = compiler.atom(design.atoms[block.atom]) if block.atom else None
            value = f"({value} - {center[block.atom]})" if value and center[block.atom] else value
            if not block.keys:
                add(dense_factors[dense.index(start) * width :][:width], value)
                continue
            keys, codes = _block_levels(model, block)
            group, cell = np.nonzero(columns.known[:, start : start + codes.shape[1]] & model.fitted[:, None])
            levels = [
                (design.keys[key], take(columns.levels[key], row[cell])) for key, row in zip(keys, codes, strict=True)
            ]
            add(self._joined(group, levels, matrix[group, start + cell].T), value)
        weights, probes = [], []
        for effect, effect_keys in zip(model.effects, design.effects, strict=True):
            index = np.flatnonzero(model.fitted[effect.group])
            group, means = effect.group[index], effect.means[index].T
            share = -np.einsum(
                "jl,jk->kl" if len(model) == 1 else "jl,ljk->kl",
                means[: matrix.shape[1]],
                matrix[0 if len(model) == 1 else group],
            )
            share[0] += means[-1]
            levels = [
                (design.keys[key], take(values, index)) for key, values in zip(effect_keys, effect.keys, strict=True)
            ]
            *factors, weight, probe = self._joined(
                group, levels, np.vstack([share, effect.weight[index], effect.probe[index]])
            )
            add(factors)
            weights.append(str(weight))
            probes += [probe] if probe else []
        if center[design.response_atom]:
            add([center[design.response_atom]])
        if design.offset_atom is not None:
            terms[0].append(compiler.atom(design.atoms[design.offset_atom]))
        return [chained("+", form) if form else "" for form in terms], weights, probes


def _inline_table(dialect: Dialect, name: str, columns: dict[str, list[str]]) -> str:
    rows = list(zip(*columns.values(), strict=True))
    if dialect.has_values:
        return (
            f"{name} ({', '.join(columns)}) AS (VALUES\n  " + ",\n  ".join(f"({', '.join(row)})" for row in rows) + ")"
        )
    first = ", ".join(f"{value} AS {column}" for column, value in zip(columns, rows[0], strict=True))
    return (
        f"{name} AS (\n  SELECT " + "\n  UNION ALL SELECT ".join([first, *(", ".join(row) for row in rows[1:])]) + ")"
    )


def _present(compiler: Compiler, names: list[str]) -> str:
    faults = [*map(compiler.missing, names), *compiler.misfit_tests(names).values()]
    return f"NOT {chained('OR', faults)}" if faults else "1 = 1"


def _on_scale(scoring: PredictOptions, compiler: Compiler, columns: list[str], correction: str) -> list[str]:
    design, number = scoring.model.design, compiler.dialect.number
    if scoring.scale == "original":
        factors = [correction, *["1" if scoring.interval == "prediction" else correction] * 2]
        grown = [compiler.call("exp", f"({column} * {number(log_base(design))})") for column in columns]
        return [
            f"({value} * {factor} - {added_before_log(design):g})"
            for value, factor in zip(grown, factors, strict=False)
        ]
    if scoring.scale == "link" or design.spec.family == "gaussian":
        return columns
    if design.spec.family == "poisson":
        return [compiler.call("exp", column) for column in columns]
    return [
        f"CASE WHEN {column} < -700 THEN 0 WHEN {column} > 700 THEN 1 ELSE 1 / (1 + EXP(- {column})) END"
        for column in columns
    ]


def scoring_select(
    scoring: PredictOptions, binding: PredictionColumns, dialect: Dialect, relation: str, keep: Sequence[str] | None
) -> str:
    model, compiler = scoring.model, Compiler(dialect, binding.inputs)
    scorer, figures = _Scorer(model, compiler), model.figures
    root = np.nan_to_num(model.root) if scoring.interval else model.root[:, :, :0]
    unknown = model.interval_relations if scoring.interval else root
    forms, weights, probes = scorer.linear_forms(
        np.concatenate([model.coef[:, :, None], root, unknown, model.relations], axis=2)
    )
    linear, *others = forms
    spreads, others = others[: root.shape[2]], others[root.shape[2] :]
    has_interval = [f"ABS({each}) <= 1" for each in others[: unknown.shape[2]] if each]
    relations = others[unknown.shape[2] :]

    usable = [
        _present(compiler, required_inputs(model.design)),
        f"ABS({linear}) < 1e300",
        *(f"ABS({relation}) <= 1" for relation in relations if relation),
    ]
    usable += [f"ABS({chained('+', probes)}) <= {PROBE_SLACK}"] if probes else []

    absent = np.full(len(model), np.nan)
    critical = scoring.critical if scoring.interval else absent
    critical = np.where(np.isnan(model.root).any(axis=(1, 2)), np.nan, critical)
    scalars = np.vstack(
        [critical, figures.get("sigma", absent) ** 2, figures.get("smearing", absent), model.signs.T < 0]
    )
    has_scalars = scoring.interval or scoring.scale == "original"
    critical_sql, variance, smearing, *negative = (
        (each or "0" for each in scorer.by_group(scalars)) if has_scalars else ["0"] * 3
    )
    weight = compiler.number(binding.weight) if binding.weight else None
    noise = f"{variance} / CASE WHEN {weight} > 0 AND NOT {weight} > 1e300 THEN {weight} END" if weight else variance

    columns = [linear]
    if scoring.interval:
        squares = [
            f"POWER({each}, 2)" + (f" * (1 - 2 * {sign})" if sign != "0" else "")
            for each, sign in zip(spreads, negative, strict=True)
            if each
        ]
        squares += [f"{variance} / {each}" for each in weights] + [noise] * (scoring.interval == "prediction")
        spread = chained("+", squares or ["0"])
        half = f"{critical_sql} * {compiler.call('sqrt', spread) if (model.signs < 0).any() else f'SQRT({spread})'}"
        half = f"CASE WHEN {chained('AND', has_interval)} THEN {half} END" if has_interval else half
        columns += [f"({linear} - {half})", f"({linear} + {half})"]
    correction = "1"
    if scoring.scale == "original":
        exponent = f"{dialect.number(log_base(model.design) ** 2 / 2)} * {noise}"
        normal = f"CASE WHEN {exponent} <= {dialect.number(np.log(MOST_CORRECTION))} THEN EXP({exponent}) END"
        correction = smearing if scoring.is_smeared else normal
    columns = _on_scale(scoring, compiler, columns, correction)
    if binding.observed is not None:
        columns.append(
            f"CASE WHEN {_present(compiler, list(column_names(binding.observed)))} THEN "
            f"{compiler.number(binding.observed)} END - {columns[0]}"
        )
    outputs = [
        f"CASE WHEN {chained('AND', usable)}\n    THEN {sql} END AS {dialect.quote(stored_name(dialect, name))}"
        for sql, name in zip(columns, binding.outputs, strict=True)
    ]
    kept = [f"{SOURCE}.{name}" for name in (["*"] if keep is None else map(dialect.quote, keep))]
    head = "WITH " + ",\n".join(scorer.tables) + "\n" if scorer.tables else ""
    return "\n".join([f"{head}SELECT " + ",\n  ".join([*kept, *outputs]), f"FROM {relation}", *scorer.joins])
