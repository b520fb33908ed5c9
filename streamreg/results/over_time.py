"""Coefficients over time, from a refresh history."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamreg.arrays import raw_values, take, texts, to_arrow
from streamreg.checks import require_count
from streamreg.combinations import ROLLING, require
from streamreg.errors import DataError, UsageError
from streamreg.models.model import Model
from streamreg.moments.sums import COUNT
from streamreg.postestimation.history import History, fit_on_one_reference
from streamreg.results import tables


def rolling(current: Model, history: History | None, window: int | None, level: float) -> pa.Table:
    if history is None:
        raise UsageError("This model has no partitions. Build it with `refresh`.")
    require(current, ROLLING)
    require_count("window", window)
    history.check_order()
    ends, series = history.over_time(window)
    if not series:
        raise DataError(
            f"There are only {len(history.partitions):,} partitions, so no window is full. Use a shorter one."
        )
    model = fit_on_one_reference(current, series)
    if current.vcov.is_robust:
        # Robust errors would need a scan for each window, and classical ones would mislead.
        model = model.without_errors()
    group, table = tables.coefficients(model, level)
    table = table.append_column(
        "n", pa.chunked_array([to_arrow(model.moments.row_counts[COUNT, group].astype(np.int64))])
    )
    table = table.append_column("reference", pa.chunked_array([take(texts(tables.references(model)), group)]))
    moments = replace(
        model.moments, groups=[take(ends, raw_values(model.moments.groups[0])), *model.moments.groups[1:]]
    )
    return tables.with_groups(replace(model, moments=moments), group, table, ("partition",))
