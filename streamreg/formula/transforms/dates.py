"""Parts of a date. A second argument is the time zone, which is otherwise UTC. The dialects hold their SQL."""

from datetime import datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

# Each is an Arrow kernel and its options.
DATE_PARTS: dict[str, tuple[str, dict[str, Any]]] = {
    "year": ("year", {}),
    "month": ("month", {}),
    "weekday": ("day_of_week", {"count_from_zero": False}),
    "hour": ("hour", {}),
}
DAY = "date"  # the day of a timestamp; only partitions use it


def time_zone(name: str) -> tzinfo | None:
    """Read a zone as Arrow names it: America/New_York, or +05:30."""
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
