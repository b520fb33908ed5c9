"""One run of a refresh: find what changed, replace the sums that are stale, and solve."""

import datetime as dt
import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.attempts import attempts
from streamreg.errors import DataError
from streamreg.estimators.least_squares import fit_sums
from streamreg.execution.planner import plan
from streamreg.execution.scan import Scan
from streamreg.execution.spool import Spooled
from streamreg.formula.design import Design
from streamreg.formula.kinds import Kind
from streamreg.incremental.change_set import ChangeSet
from streamreg.incremental.changes import Changes, coefficient_moves, reference_changes
from streamreg.incremental.lookback import final_partitions, lost_rows, partitions_to_keep
from streamreg.incremental.partitions import check_files, check_partitions, read_whole
from streamreg.incremental.window import scan_window
from streamreg.model_spec import ModelSpec
from streamreg.models.model import Model
from streamreg.moments.sums import COUNT
from streamreg.postestimation.history import History


@dataclass(frozen=True)
class Stored:
    model: Model
    history: History


@dataclass(frozen=True)
class RefreshOptions:
    spec: ModelSpec
    selection: str  # a digest of the options that choose the rows
    window: int | None
    lookback: int | None


def refresh_model(scan: Scan, before: Stored | None, options: RefreshOptions) -> tuple[Stored, Changes]:
    """Bring a stored model up to date, or build one. What is returned is `before` itself if nothing has changed."""
    if scan.source.is_one_time and options.spec.traits.passes.are_several:
        scan = scan.over(Spooled(scan.source))
    design, run_at = scan.design, dt.datetime.now(dt.UTC)
    by_file = scan.source.of_files(scan.source.files) is not None
    final = final_partitions(before.history, options.lookback) if before and not by_file else []
    if before and not (before.history.by_file == by_file and _can_reuse(before.history.design, design, bool(final))):
        before = None
    old = None if before is None else before.history.translate(design)

    # A digest, because an address is not to be stored.
    identity = None if (known := scan.source.identity()) is None else hashlib.sha256(repr(known).encode()).hexdigest()
    reading = scan.source.reading(scan.request())
    if old is not None and old.reading != reading:  # the same fingerprint may now stand for other values
        old = replace(old, fingerprints=dict.fromkeys(old.fingerprints))
    is_same_source = old is not None and identity is not None and (old.source, old.reading) == (identity, reading)
    stored = {} if old is None else old.fingerprints
    found = check_files(scan, stored) if by_file else check_partitions(scan, stored, final if is_same_source else [])
    changed = set() if old is None else found.changed_since(old)
    if final and not is_same_source:
        kept = _judge_final_partitions(old, final, found, changed)
        found, changed = found.leave_unchecked(kept), changed.difference(kept)

    if (moments := found.update_sums(old)) is None:
        raise DataError("There are no rows to fit. Check the source, `where` and the weights.")
    fingerprints = {each: stored[each] for each in stored if each in found.unchecked} | found.fingerprints
    history = History(design, moments, by_file, fingerprints, options.selection, options.window, identity, reading)
    if options.window is not None or (options.lookback is not None and not by_file):
        history.check_order()
    if before is not None and found.fresh is None and _still_holds(before, history):
        after = before if before.history.source == identity else Stored(before.model, history)
    else:
        model = _fit_window(scan, options.spec, history, found.unchecked)
        after = Stored(model if before is None else replace(model, origins=before.model.origins), history)

    previous = None if before is None else before.model
    references = reference_changes(previous, after.model)
    return after, Changes(
        added=_in_order(set(fingerprints) - set(stored)),
        changed=_in_order(changed),
        removed=_in_order(set(stored) - set(fingerprints)),
        rows_read=scan.meter.rows,
        rebuilt=before is None,
        run_at=run_at,
        moves=coefficient_moves(previous, after.model, bool(references)),
        references=references,
        window=(options.window if old is None else old.window, options.window),
    )


def _can_reuse(old: Design, new: Design, has_final: bool) -> bool:
    """Whether the stored sums are those of the new design. If `.` gained a column or one changed type, they are not."""

    def kinds(design: Design) -> list[tuple[str, Kind]]:
        # In order, since a fingerprint takes the columns by position, and would not see two that swapped names.
        alike = {Kind.ZONED: Kind.TIMESTAMP} if old.declared is None else {}  # version 1 read MySQL's as plain
        # Final partitions may be all that is left of their rows, and the type of a number does not change its sums.
        return [
            (name, Kind.FLOAT if has_final and kind.is_number and name not in new.key_inputs else alike.get(kind, kind))
            for name, kind in design.inputs.items()
        ]

    return kinds(old) == kinds(new) and old.has_sums_of(new)


def _still_holds(stored: Stored, new: History) -> bool:
    """Whether the stored model is that of the new history, given that no rows had to be read."""
    old = stored.history
    if stored.model.strategy == "sql" and old.by_file and old.design.partition and old.window:
        return False  # version 0.1.0 summed such files whole, whatever the window
    is_same_design = old.design.is_numbered_as(new.design) and old.design.declared == new.design.declared
    return is_same_design and (old.fingerprints, old.window) == (new.fingerprints, new.window)


def _judge_final_partitions(old: History | None, final: list[Any], found: ChangeSet, changed: set[Any]) -> list[Any]:
    """Return those to keep as stored, when all of a source was checked that may not be the one they came from."""
    if old is not None:
        return partitions_to_keep(old, final, found.fresh, changed, set(found.fingerprints), old.source is not None)
    if lost := [each for each in final if each not in found.fingerprints]:
        raise lost_rows(lost, "their sums no longer serve, since a column has been added or has changed type")
    return []


def _fit_window(scan: Scan, spec: ModelSpec, history: History, unchecked: frozenset[Any]) -> Model:
    """Fit the stored sums; or, where the model needs more than those, read the window again."""
    if not spec.traits.passes.are_several:
        return replace(fit_sums(history.model_design, history.current()), strategy="refresh")
    window = replace(scan_window(scan.source, scan.design, history, scan.settings), meter=scan.meter)
    for attempt in attempts(can_restart=False):
        with attempt:
            executor = plan(window, spec.traits.passes, attempt)
            model = spec.vcov.compute(executor, spec.estimate(executor)).without_splits()
    rows = model.n_obs.sum() + np.sum(model.statistics.known().get("n_singletons", 0))
    if unchecked and rows < history.current().row_counts[COUNT].sum():
        covered = history.partitions if history.windowed is None else history.windowed
        absent = unchecked.difference(read_whole(scan).fingerprints)
        if lost := [each for each in covered.to_pylist() if each in absent]:
            raise lost_rows(lost, "robust errors, smearing and fixed effects need every row of the window again")
    return model


def _in_order(partitions: set[Any]) -> list[Any]:
    return sorted(partitions, key=lambda each: (each is None, each if each is not None else 0))
