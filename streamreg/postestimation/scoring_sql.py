"""A fitted model as SQL that scores rows where they are.

A row's prediction, the terms of its variance and its aliasing relations are all linear in its columns. What differs
by level, group or effect is joined in from inline tables, so an unseen one makes everything NULL.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, take
from streamreg.formula.expr import Expr, column_names
from streamreg.models.model import Model
from streamreg.models.model_matrix import NULL_VECTOR_SLACK
from streamreg.models.retransform import MOST_CORRECTION, added_before_log, log_base
from streamreg.postestimation.prediction import PredictionColumns, PredictOptions, required_inputs
from streamreg.sql.dialects import Dialect
from streamreg.sql.expressions import SOURCE, Compiler, chain_sql
from streamreg.sql.table_names import stored_name


class _InlineTables:
    def __init__(self, model: Model, compiler: Compiler) -> None:
        self._model, self._compiler, self._dialect = model, compiler, compiler.dialect
        self.tables: list[str] = []
        self.joins: list[str] = []

    def _join(self, group: Array, keys: Sequence[tuple[Expr, pa.Array]], values: Array) -> list[str | None]:
        """For each row of `values`, write SQL for its entry at the row's group and keys.

        None where all entries are zero.
        """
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
        return self._join(fitted, [], values[:, fitted])

    def linear_forms(self, matrix: Array) -> tuple[list[str], list[str], list[str]]:
        """Return the row times `matrix` (groups, columns, forms), of which the first form is the prediction.

        Return also, for each effect, SQL for its level's weight and null vector.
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
            codes = columns.level_codes(block)
            group, cell = np.nonzero(
                columns.known[:, start : start + len(codes[block.keys[0]])] & model.fitted[:, None]
            )
            levels = [(design.keys[key], take(columns.levels[key], row[cell])) for key, row in codes.items()]
            add(self._join(group, levels, matrix[group, start + cell].T), value)
        weights, null_vectors = [], []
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
            *factors, weight, null_vector = self._join(
                group, levels, np.vstack([share, effect.weight[index], effect.null_vector[index]])
            )
            add(factors)
            weights.append(str(weight))
            null_vectors += [null_vector] if null_vector else []
        if center[design.response_atom]:
            add([center[design.response_atom]])
        if design.offset_atom is not None:
            terms[0].append(compiler.atom(design.atoms[design.offset_atom]))
        return [chain_sql("+", form) if form else "" for form in terms], weights, null_vectors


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
    return f"NOT {chain_sql('OR', faults)}" if faults else "1 = 1"


def _on_scale(scoring: PredictOptions, compiler: Compiler, columns: list[str], correction: str) -> list[str]:
    design, number = scoring.model.design, compiler.dialect.number
    if scoring.scale == "original":
        factors = [correction, *["1" if scoring.interval == "prediction" else correction] * 2]
        grown = [compiler.call("exp", f"({column} * {number(log_base(design))})") for column in columns]
        return [
            f"({value} * {factor} - {added_before_log(design):g})"
            for value, factor in zip(grown, factors, strict=False)
        ]
    if scoring.scale == "link":
        return columns
    return [scoring.model.family.inverse_link_sql(column, compiler.call) for column in columns]


def scoring_select(
    scoring: PredictOptions, binding: PredictionColumns, dialect: Dialect, relation: str, keep: Sequence[str] | None
) -> str:
    model, compiler = scoring.model, Compiler(dialect, binding.inputs)
    inline = _InlineTables(model, compiler)
    vcov_factor = np.nan_to_num(model.vcov.factor) if scoring.interval else model.vcov.factor[:, :, :0]
    unknown = model.interval_null_space if scoring.interval else vcov_factor
    forms, weights, null_vectors = inline.linear_forms(
        np.concatenate([model.coef[:, :, None], vcov_factor, unknown, model.null_space], axis=2)
    )
    linear, *others = forms
    spreads, others = others[: vcov_factor.shape[2]], others[vcov_factor.shape[2] :]
    has_interval = [f"ABS({each}) <= 1" for each in others[: unknown.shape[2]] if each]
    null_products = others[unknown.shape[2] :]

    usable = [
        _present(compiler, required_inputs(model.design)),
        f"ABS({linear}) < 1e300",
        *(f"ABS({relation}) <= 1" for relation in null_products if relation),
    ]
    usable += [f"ABS({chain_sql('+', null_vectors)}) <= {NULL_VECTOR_SLACK}"] if null_vectors else []

    absent = np.full(len(model), np.nan)
    critical = scoring.critical if scoring.interval else absent
    critical = np.where(np.isnan(model.vcov.factor).any(axis=(1, 2)), np.nan, critical)
    scalars = np.vstack(
        [critical, model.sigma**2, model.statistics.known().get("smearing", absent), model.vcov.signs.T < 0]
    )
    has_scalars = scoring.interval or scoring.scale == "original"
    critical_sql, variance, smearing, *negative = (
        (each or "0" for each in inline.by_group(scalars)) if has_scalars else ["0"] * 3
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
        spread = chain_sql("+", squares or ["0"])
        half = (
            f"{critical_sql} * {compiler.call('sqrt', spread) if (model.vcov.signs < 0).any() else f'SQRT({spread})'}"
        )
        half = f"CASE WHEN {chain_sql('AND', has_interval)} THEN {half} END" if has_interval else half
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
        f"CASE WHEN {chain_sql('AND', usable)}\n    THEN {sql} END AS {dialect.quote(stored_name(dialect, name))}"
        for sql, name in zip(columns, binding.outputs, strict=True)
    ]
    kept = [f"{SOURCE}.{name}" for name in (["*"] if keep is None else map(dialect.quote, keep))]
    head = "WITH " + ",\n".join(inline.tables) + "\n" if inline.tables else ""
    return "\n".join([f"{head}SELECT " + ",\n  ".join([*kept, *outputs]), f"FROM {relation}", *inline.joins])
