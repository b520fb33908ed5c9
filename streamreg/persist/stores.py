"""Finds the store that a model's address names."""

from typing import Any

from streamreg.errors import UsageError
from streamreg.locations import not_a_path
from streamreg.persist import file_store
from streamreg.persist.store import ModelStore

STORES: list[type[ModelStore]] = [
    file_store.FileStore,
]


def open_store(address: Any) -> ModelStore:
    for kind in STORES:
        if (store := kind.at(address)) is not None:
            return store
    raise UsageError(
        f"{not_a_path(address)} A model is kept in a local file, such as m.sreg; there is no --store yet for a "
        "database or a bucket. To write its tables to a database, use --results (write_results)."
    )
