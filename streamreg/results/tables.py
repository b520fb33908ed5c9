"""A model's tables. Their columns are the same for every model, and null where they do not apply."""

import numpy as np
import pyarrow as pa

from streamreg.arrays import Array, table_of, take, texts, to_arrow
from streamreg.execution.settings import ExecutionSettings
from streamreg.execution.threads import in_order
from streamreg.formula.expr import label
from streamreg.models.model import Model, Status
from streamreg.moments.levels import sort_order
from streamreg.names import level_text
from streamreg.numerics import distributions
from streamreg.postestimation.goodness_of_fit import COUNTS, fit_statistics

_P_VALUE_RUN = 1 << 15


def prepend_columns(names: list[str], columns: list[pa.Array], table: pa.Table) -> pa.Table:
    """A leading column whose name the table has already gets `_group` added."""
    for name, column in reversed(list(zip(names, columns, strict=True))):
        while name.casefold() in map(str.casefold, table.column_names):
            name += "_group"
        table = table.add_column(0, name, pa.chunked_array([column]))
    return table


def with_groups(model: Model, group: Array, table: pa.Table, leading: tuple[str, ...] = ()) -> pa.Table:
    return prepend_columns(
        [*leading, *map(label, model.design.by)], [take(column, group) for column in model.moments.groups], table
    )


@np.errstate(all="ignore")
def estimates(model: Model) -> tuple[Array, Array]:
    """Return coefficients and standard errors (groups, columns), NaN where there are none."""
    return np.where(model.kept, model.reported_coef(), np.nan), model.std_errors


@np.errstate(all="ignore")
def coefficients(model: Model, level: float) -> tuple[Array, pa.Table]:
    """Return each row's group, and the table without the group columns."""
    group, column = np.nonzero(model.active)
    estimate, error = (each[group, column] for each in estimates(model))
    statistic, df = estimate / error, model.statistics.df_test[group]
    half = distributions.t_critical(model.statistics.df_test, level)[group] * error
    runs = [slice(start, start + _P_VALUE_RUN) for start in range(0, max(len(df), 1), _P_VALUE_RUN)]
    p_values = in_order(
        lambda run: distributions.t_p_value(statistic[run], df[run]), runs, min(len(runs), ExecutionSettings().workers)
    )
    return group, table_of(
        term=take(texts(model.columns.names), column), estimate=estimate, std_error=error, statistic=statistic,
        p_value=np.concatenate(list(p_values)), conf_low=estimate - half, conf_high=estimate + half,
    )  # fmt: skip


def tidy(model: Model, level: float = 0.95) -> pa.Table:
    return with_groups(model, *coefficients(model, level))


def vcov_name(model: Model) -> str:
    design, name = model.design, model.vcov.estimator
    if model.penalty is not None:
        return "none"
    return f"{name}({', '.join(map(design.key_label, design.clusters))})" if design.clusters else name


def references(model: Model) -> list[str | None]:
    """Return, for each group, text that names its reference levels."""
    named = model.columns.references
    if not named:
        return [None] * len(model)
    return [
        ", ".join(f"{name} = {level}" for name, level in zip(named, levels, strict=True))
        for levels in zip(*named.values(), strict=True)
    ]


def statuses(model: Model) -> pa.Array:
    return take(texts([status.name.lower() for status in Status]), model.status)


def glance(model: Model, level: float = 0.95) -> pa.Table:
    columns: dict[str, Array | pa.Array] = dict(fit_statistics(model, level))
    for name in COUNTS:
        columns[name] = to_arrow(np.nan_to_num(columns[name]).astype(np.int64), np.isnan(columns[name]))
    everywhere = np.zeros(len(model), np.int64)
    constants = {
        name: take(texts([text]), everywhere)
        for name, text in (("vcov", vcov_name(model)), ("strategy", model.strategy))
    }
    table = table_of(**columns, status=statuses(model), reference=references(model), **constants)
    return with_groups(model, np.arange(len(model)), table)


def effects(model: Model) -> pa.Table:
    """Only sums of one level from each effect are estimable, so later effects are set to zero at their first level."""
    design, width = model.design, model.coef.shape[1]
    moved = model.center[:, design.response_atom] - (model.column_center * model.coef).sum(axis=1)
    parts: list[pa.Table] = []
    for effect, keys in reversed(list(zip(model.effects, design.effects, strict=True))):
        order = sort_order([to_arrow(effect.group), *effect.keys], [design.order_of(design.keys[key]) for key in keys])
        group = effect.group[order]
        estimate = (effect.means[:, -1] - np.vecdot(effect.means[:, :width], model.coef[effect.group]))[order]
        if effect is model.effects[0]:
            estimate += moved[group]
        else:
            present, first = np.unique(group, return_index=True)
            moved[present] += (origin := estimate[first])
            estimate -= origin[np.searchsorted(present, group)]
        name = take(texts([design.key_label(keys)]), np.zeros(len(group), np.int64))
        table = table_of(
            effect=name,
            level=_level_names([take(key, order) for key in effect.keys]),
            estimate=np.where(model.fitted[group], estimate, np.nan),
            weight=effect.weight[order],
        )
        parts.insert(0, with_groups(model, group, table))
    return pa.concat_tables(parts)


def _level_names(keys: list[pa.Array]) -> pa.Array:
    if len(keys) == 1 and (pa.types.is_integer(keys[0].type) or keys[0].type == pa.string()):
        return keys[0].cast(pa.string())
    return texts([":".join(map(level_text, row)) for row in zip(*(key.to_pylist() for key in keys), strict=True)])
