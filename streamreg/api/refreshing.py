"""Keeping a saved model up to date."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal

from streamreg.api.options import explains_keywords
from streamreg.atomic_files import refuse_if_input
from streamreg.attempts import attempts
from streamreg.checks import require_count
from streamreg.combinations import IN_SQL, REFRESH
from streamreg.errors import ModelFileError, UsageError
from streamreg.execution.scan import Scan
from streamreg.execution.settings import ExecutionSettings
from streamreg.formula.design import Design
from streamreg.formula.keys import split_keys
from streamreg.incremental.changes import Changes
from streamreg.incremental.update import RefreshOptions, Stored, refresh_model
from streamreg.locations import Frame, locate
from streamreg.model_spec import ModelSpec
from streamreg.names import Names
from streamreg.persist.saving import is_occupied, load_model, require_model, save_model
from streamreg.persist.store import ModelStore
from streamreg.persist.stores import open_store
from streamreg.results.fit import Fit, GroupedFit, wrap
from streamreg.sources.bind_source import bind_source, required_columns
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.open_source import Selection, open_source

_REBUILD = "To start again from the source, use --rebuild (rebuild=True)."


@dataclass(frozen=True)
class Refresh:
    fit: Fit | GroupedFit
    changes: Changes

    def __repr__(self) -> str:
        return f"{self.changes}\n\n{self.fit}"


def _digest(selection: Selection) -> str:
    """It is a digest because a query may hold a secret. Saved models have it, so its names must never change."""
    csv = selection.csv
    options: dict[str, object] = {"table": selection.table, "query": selection.query, "where": selection.where}
    options |= {"separator": csv.separator, "decimal": csv.decimal, "encoding": csv.encoding, "quote": csv.quote}
    options |= {"skip_rows": csv.skip_rows, "missing": csv.missing, "date_format": csv.date_format}
    given = sorted((name, value) for name, value in options.items() if value is not None)
    return hashlib.sha256(repr(given).encode()).hexdigest()


def _load(store: ModelStore, rebuild: bool) -> Stored | None:
    """Return what the run starts from, having checked that it may be replaced."""
    store.check_writable()
    if not is_occupied(store):
        return None
    if rebuild:
        require_model(store)
        return None
    model, history = load_model(store)
    if history is None:
        raise ModelFileError(f"{store.name} is a plain model, with no partitions. {_REBUILD}")
    return Stored(model, history)


def _stored_spec(stored: Stored) -> ModelSpec:
    return replace(ModelSpec.of(stored.model), design=stored.history.design.spec)


def _check_same_options(store: ModelStore, stored: Stored, options: RefreshOptions) -> None:
    difference = _stored_spec(stored).difference(options.spec)
    if not difference and stored.history.selection != options.selection:
        difference = "`table`, `query`, `where` or the CSV options"
    if difference:
        raise ModelFileError(f"{store.name} and this run differ in {difference}. Give the file's options. {_REBUILD}")


def _version_1_design(stored: Stored | None, spec: ModelSpec) -> Design | None:
    """A model of format version 1 is refreshed with the meaning that it was saved with.

    Not so where that was to cluster on the sum of two keys, which nobody meant. The run then says that options differ.
    """
    if stored is None or stored.history.design.declared is not None or _stored_spec(stored).difference(spec):
        return None
    design = stored.history.design
    columns = Names(list(design.inputs))
    return design if all(len(split_keys(written, columns)) == 1 for written in spec.design.cluster) else None


@explains_keywords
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
    table: str | None = None,
    query: str | None = None,
    where: str | None = None,
    weights: str | None = None,
    frequency: str | None = None,
    vcov: str = "iid",
    cluster: str | Sequence[str] | None = None,
    family: str = "gaussian",
    offset: str | None = None,
    smearing: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    missing: str | Sequence[str] | None = None,
    date_format: str | None = None,
    quote: str | None = None,
    strategy: str = "auto",
    batch_rows: int | None = None,
    threads: int | None = None,
    progress: bool | Callable[[int], None] = False,
) -> Refresh:
    """Build the model at `path`, or bring it up to date, so that it equals a fresh fit of the source as it is now.

    partition: a column or an expression; a timestamp goes by day. Without it, each file is a partition.
    window: fit only the last so many partitions, in this run and in later ones, until it is given as "all".
        The file keeps the older ones.
    lookback: a promise that only the newest stored partition and so many before it can change.
    The other options are those of `fit`.
    """
    store = open_store(path)
    spec = ModelSpec.parse(
        formula, weights, frequency, vcov, cluster, family, offset, smearing, by=by, partition=partition
    )
    csv = CsvOptions(separator, decimal, encoding, skip_rows, missing, date_format, quote)
    selection = Selection(table, query, where, csv)
    settings = ExecutionSettings(strategy, batch_rows, threads, progress)
    spec.traits.require(REFRESH)
    if settings.strategy == "sql":
        spec.traits.require(IN_SQL)
    require_count("window", None if window == "all" else window)
    require_count("lookback", lookback, 0)
    if isinstance(location := locate(source), Frame) and location.library == "pyspark":
        raise UsageError(
            "refresh cannot be combined with Spark. Fit each new shard there and use sr.merge, or refresh from the "
            "files."
        )
    before = _load(store, rebuild)
    if window is None:
        kept_window = before.history.window if before else None
    else:
        kept_window = None if window == "all" else int(window)
    version_1 = _version_1_design(before, spec)
    columns = replace(required_columns(spec.design), kinds=version_1.inputs if version_1 else {})
    with closing(open_source(source, selection, columns)) as opened:
        if store.path is not None:
            refuse_if_input(store.path, opened.files)
        for attempt in attempts():
            with attempt:
                design = bind_source(spec.design, opened, as_version_1=version_1 is not None)
                options = RefreshOptions(replace(spec, design=design.spec), _digest(selection), kept_window, lookback)
                if before is not None:
                    _check_same_options(store, before, options)
                after, changes = refresh_model(Scan.of(opened, design, settings), before, options)
    if after is not before:
        save_model(store, after.model, after.history)
    return Refresh(wrap(after.model, after.history), changes)
