"""Saves and loads models, and refuses to overwrite anything else."""

import pyarrow as pa

from streamreg.errors import ModelFileError, OutputError, StreamregError
from streamreg.models.model import Model
from streamreg.persist import container, format_v2
from streamreg.persist.store import ModelStore
from streamreg.persist.tree_checks import NewerFeatureError
from streamreg.postestimation.history import History

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, pa.ArrowException, StreamregError)


def save_model(store: ModelStore, model: Model, history: History | None = None) -> None:
    container.write(store, format_v2.write_model(model, history))


def load_model(store: ModelStore) -> tuple[Model, History | None]:
    version, tree = container.read(store)
    try:
        if version == 1:
            from streamreg.persist import format_v1

            tree = format_v1.upgrade(tree)
        return format_v2.read_model(tree)
    except NewerFeatureError as error:
        raise ModelFileError(f"{store.name} uses {error}, which this streamreg lacks. Upgrade streamreg.") from None
    except _MALFORMED:
        raise container.damaged(store) from None


def is_occupied(store: ModelStore) -> bool:
    return bool(store.read(1))


def require_model(store: ModelStore) -> None:
    if not (store.read(len(container.MAGIC)) or b"").startswith(container.MAGIC):
        raise OutputError(
            f"{store.name} exists and is not a streamreg model, so it is not overwritten. Choose another path."
        )


def check_replaceable(store: ModelStore) -> None:
    """A plain save replaces only a plain model."""
    store.check_writable()
    if not is_occupied(store):
        return
    require_model(store)
    try:
        has_history = container.read(store)[1].get("history") is not None
    except ModelFileError as error:
        raise OutputError(f"{error} It is not overwritten; delete it or choose another path.") from None
    if has_history:
        raise OutputError(
            f"{store.name} holds a refresh history, which a plain save would lose. Choose another path, or delete it."
        )
