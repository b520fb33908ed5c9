"""Keeping a saved model up to date."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Unpack

from streamreg.api.options import FitOptions, ReadOptions, scanning, spec_of
from streamreg.atomic_files import check_writable
from streamreg.checks import require_count
from streamreg.errors import ModelFileError, UsageError
from streamreg.execution.scan import Scan
from streamreg.formula.design import Design
from streamreg.formula.keys import split_keys
from streamreg.formula.spec import Spec
from streamreg.incremental.changes import Changes
from streamreg.incremental.update import Stored, refresh_model
from streamreg.locations import Frame, locate, model_path
from streamreg.names import Names
from streamreg.persist import format_v2 as saved
from streamreg.results.fit import Fit, GroupedFit, wrap
from streamreg.sources.open_source import Selection

_REBUILD = "To start again from the source, use --rebuild (rebuild=True)."


@dataclass(frozen=True)
class Refresh:
    fit: Fit | GroupedFit
    changes: Changes

    def __repr__(self) -> str:
        return f"{self.changes}\n\n{self.fit}"


def _given(selection: Selection) -> dict[str, Any]:
    options = asdict(selection)
    return {name: value for name, value in {**options.pop("csv"), **options}.items() if value is not None}


def _load(path: str) -> Stored:
    model, history = saved.load(path)
    if history is None:
        raise ModelFileError(f"{path} is a plain model, with no partitions. {_REBUILD}")
    return Stored(model, history)


def _check_same_request(path: str, stored: Stored, spec: Spec, selection: str) -> None:
    difference = stored.model.design.spec.difference(spec) or (
        stored.history.selection != selection and "`table`, `query`, `where` or the CSV options"
    )
    if difference:
        raise ModelFileError(f"{path} and this run differ in {difference}. Give the file's options. {_REBUILD}")


def _version_1_design(stored: Stored | None, spec: Spec) -> Design | None:
    """A model of format version 1 is refreshed with the meaning that it was saved with.

    Not so where that was to cluster on the sum of two keys, which nobody meant. The run then says that options differ.
    """
    design = stored.model.design if stored else None
    if design is None or design.declared is not None or design.spec.difference(spec):
        return None
    columns = Names(list(design.inputs))
    return design if all(len(split_keys(written, columns)) == 1 for written in spec.cluster) else None


def refresh(
    path: str | os.PathLike[str],
    formula: str,
    source: Any,
    *,
    partition: str | None = None,
    window: int | Literal["all"] | None = None,
    lookback: int | None = None,
    rebuild: bool = False,
    by: str | Sequence[str] | None = None,
    **options: Unpack[FitOptions],
) -> Refresh:
    """Build the model at `path`, or bring it up to date, so that it equals a fresh fit of the source as it is now.

    partition: a column or an expression; a timestamp goes by day. Without it, each file is a partition.
    window: fit only the last so many partitions, in this run and in later ones, until it is given as "all".
        The file keeps the older ones.
    lookback: a promise that only the newest stored partition and so many before it can change.
    The other options are those of `fit`.
    """
    path, reading = model_path(path), ReadOptions.of(options, FitOptions)
    spec = spec_of(formula, options, by=by, partition=partition)
    spec.check_with("refresh")
    require_count("window", None if window == "all" else window)
    require_count("lookback", lookback, 0)
    if isinstance(location := locate(source), Frame) and location.library == "pyspark":
        raise UsageError(
            "refresh cannot be combined with Spark. Fit each new shard there and use sr.merge, or refresh from the "
            "files."
        )
    check_writable(path)
    # A digest, because a query may hold a secret.
    selection = hashlib.sha256(repr(sorted(_given(reading.selection).items())).encode()).hexdigest()
    exists = os.path.exists(path) and os.path.getsize(path) > 0
    if exists and rebuild:
        saved.require_model_file(path)
    before = _load(path) if exists and not rebuild else None
    if window is None:
        kept_window = before.history.window if before else None
    else:
        kept_window = None if window == "all" else int(window)

    def update(scan: Scan) -> tuple[Stored, Changes]:
        if before is not None:
            _check_same_request(path, before, scan.design.spec, selection)
        return refresh_model(scan, before, selection, kept_window, lookback)

    after, changes = scanning(source, spec, reading, update, output=path, version_1=_version_1_design(before, spec))
    if after is not before:
        saved.save(path, after.model, after.history)
    return Refresh(wrap(after.model, after.history), changes)
