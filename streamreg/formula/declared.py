"""What a column's type says beyond its kind: a time zone, that it is a category, and an order of its levels."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from streamreg.names import level_text

_ORDER = b"streamreg:order"
ZONES = b"streamreg:zones"  # marks a column whose files name different zones, with those joined by " and "
_UTC = ("UTC", "Etc/UTC", "+00:00", "Z", "GMT")


@dataclass(frozen=True)
class Declared:
    """Both mappings go by column."""

    zones: Mapping[str, str] = field(default_factory=dict)
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the levels in order; none if unordered

    @classmethod
    def of(cls, schema: pa.Schema) -> "Declared":
        zones = {each.name: zone for each in schema if (zone := getattr(each.type, "tz", None)) not in (None, *_UTC)}
        zones |= {each.name: each.metadata[ZONES].decode() for each in schema if ZONES in (each.metadata or {})}
        return cls(zones, {each.name: order_of(each) for each in schema if is_category(each)})

    @classmethod
    def join(cls, parts: Sequence["Declared"]) -> "Declared":
        """Combine the declarations of shards. Levels that the first lacks follow its own."""
        categories: dict[str, list[str]] = {}
        for part in parts:
            for name, order in part.categories.items():
                categories[name] = list(dict.fromkeys([*categories.get(name, ()), *order]))
        return cls(parts[0].zones, categories)

    def __bool__(self) -> bool:
        return bool(self.zones or self.categories)


def is_category(column: pa.Field) -> bool:
    return pa.types.is_dictionary(column.type) or _ORDER in (column.metadata or {})


def order_of(column: pa.Field) -> list[str]:
    return json.loads((column.metadata or {}).get(_ORDER, "[]"))


def with_order(column: pa.Field, levels: Iterable[Any]) -> pa.Field:
    """Mark a column as a category whose levels come in this order."""
    names = dict.fromkeys(level_text(level) for level in levels if level is not None)
    return column.with_metadata({**(column.metadata or {}), _ORDER: json.dumps(list(names))})
