"""Brings the tree of an older saved file up to the current format. A released migration never changes."""

from typing import Any


def _from_version_1(tree: dict[str, Any]) -> dict[str, Any]:
    # Version 1 took every hour in UTC and sorted every category by value, which `declared` says by being null.
    history = tree["history"] and {**tree["history"], "source": None, "reading": ""}
    return {**tree, "declared": None, "history": history, "estimates": {**tree["estimates"], "unknown": None}}


def migrate(tree: dict[str, Any], version: int) -> dict[str, Any]:
    for step in [_from_version_1][version - 1 :]:
        tree = step(tree)
    return tree
