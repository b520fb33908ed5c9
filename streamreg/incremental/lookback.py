"""The partitions that `lookback` promises are final, and whether the promise can be about the source at hand."""

import datetime as dt
from collections import Counter
from contextlib import suppress
from typing import Any

from streamreg.errors import ModelFileError
from streamreg.moments.sums import Moments
from streamreg.names import listing
from streamreg.postestimation.history import History, count_rows


def final_partitions(history: History, lookback: int | None) -> list[Any]:
    """Return all but the newest stored partition and so many before it. A date in the future is not the newest."""
    if lookback is None or history.by_file:
        return []
    return [each for each in history.partitions.to_pylist() if not _is_in_future(each)][: -lookback - 1]


def _is_in_future(partition: Any) -> bool:
    """A day may also be kept as text, or as a number such as 20240131."""
    with suppress(ValueError):
        return dt.date.fromisoformat(str(partition)) > dt.datetime.now(dt.UTC).date() + dt.timedelta(days=1)
    return False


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

    One that has all their rows is simply fitted. One that has lost rows adds to them, unless it disagrees with them.
    """
    before, now = count_rows(history.moments), Counter() if fresh is None else count_rows(fresh)
    purged = [each for each in final if each not in present or now[each] < before[each]]
    if not purged:
        return []
    is_revised = bool(changed.intersection(present, final).difference(purged))
    has_common_ground = bool(present.intersection(before) - changed)
    # A stream of recent rows may start in the middle of a partition, and have no stored one whole.
    later = [each for each in final if each in present][1:]
    is_recent = not (is_known_other or changed.intersection(later))
    if is_revised or not (has_common_ground or is_recent):
        raise lost_rows(purged, "seems not to be the source that they came from")
    return final
