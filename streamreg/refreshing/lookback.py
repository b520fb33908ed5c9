"""The partitions that `lookback` promises are final, and whether the promise can be about the source at hand."""

import datetime as dt
from collections import Counter
from typing import Any

from streamreg.errors import ModelFileError
from streamreg.models.history import History, rows_by_unit
from streamreg.names import listing
from streamreg.stats.moments import Moments


def final_partitions(history: History | None, lookback: int | None) -> list[Any]:
    """Return all but the newest stored partition and so many before it. A date in the future is not the newest."""
    if history is None or lookback is None or history.by_file:
        return []
    tomorrow = dt.datetime.now(dt.UTC).date() + dt.timedelta(days=1)
    past = [each for each in history.partitions.to_pylist() if type(each) is not dt.date or each <= tomorrow]
    return past[: -lookback - 1]


def lost_rows(partitions: list[Any], reason: str) -> ModelFileError:
    return ModelFileError(
        f"The source lacks rows of the stored partitions {listing(list(map(str, partitions)), 3)}, and {reason}. "
        "Give a source that has them; or, to fit only what this one holds, use --rebuild (rebuild=True)."
    )


def partitions_to_keep(
    history: History,
    final: list[Any],
    fresh: Moments | None,
    changed: set[Any],
    present: set[Any],
    is_known_other: bool,
) -> list[Any]:
    """Decide on the final partitions, after all of a source was checked that may not be the one that they came from.

    One that has them all is simply fitted. One that holds only recent rows adds to them, unless it disagrees with them.
    """
    before, now = rows_by_unit(history.moments), Counter() if fresh is None else rows_by_unit(fresh)
    short = [each for each in final if each not in present or (each in changed and now[each] < before[each])]
    if not short:
        return []
    has_common_ground = bool(present.intersection(before) - changed)
    if changed.intersection(final).difference(short) or (is_known_other and not has_common_ground):
        raise lost_rows(short, "seems not to be the source that they came from")
    return final
