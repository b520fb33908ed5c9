"""One run of a refresh: survey the source, replace the statistics that are stale, solve, save."""

import datetime as dt
import hashlib
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamreg.arrays import from_values, take, texts
from streamreg.errors import DataError
from streamreg.estimators.estimate import fit_model
from streamreg.estimators.least_squares import from_moments
from streamreg.execution.scan import Scan
from streamreg.formula.design import Design
from streamreg.formula.kinds import Kind
from streamreg.incremental.changes import Changes, coefficient_moves, reference_changes
from streamreg.incremental.lookback import final_partitions, lost_rows, partitions_to_keep
from streamreg.incremental.partitions import ChangeSet, partitions_present, survey_files, survey_partitions, within
from streamreg.models.model import Model
from streamreg.moments.levels import Levels
from streamreg.moments.rows import Rows
from streamreg.moments.sums import COUNT, Moments, merge
from streamreg.postestimation.history import History

_SAME = 1e-11  # the difference, relative to the columns' lengths, up to which sums that were made twice agree


@dataclass(frozen=True)
class Stored:
    model: Model
    history: History


def _of_units(moments: Moments, units: set[Any]) -> Moments:
    return moments.select(np.flatnonzero([unit in units for unit in moments.groups[0].to_pylist()]))


def _differing(old: Moments, new: Moments) -> set[Any]:
    """The units whose statistics differ, for when there was no fingerprint to tell."""

    def signed(moments: Moments, sign: int, size: bool = False) -> Moments:
        tables = {
            keys: replace(sums, products=np.abs(sums.products) if size else sums.products * sign)
            for keys, sums in moments.tables.items()
        }
        return replace(moments, tables=tables, row_counts=moments.row_counts * sign)

    difference, size = merge([signed(old, -1), new]), merge([signed(old, 1, True), signed(new, 1, True)])
    differs = np.asarray((np.abs(difference.row_counts) > _SAME * np.abs(size.row_counts)).any(axis=0))
    base = size.layout.tables[()]
    lengths = np.sqrt(size.tables[()].products[0, base.squares])
    for keys, sums in difference.tables.items():
        pairs, group = size.layout.tables[keys], sums.cells[0]
        differs[
            group[
                (np.abs(sums.products[0]) > _SAME * lengths[pairs.left][:, group] * lengths[pairs.right][:, group]).any(
                    axis=0
                )
            ]
        ] = True
    return set(take(difference.groups[0], np.flatnonzero(differs)).to_pylist())


def windowed_scan(scan: Scan, history: History) -> Scan:
    """The scan of the rows that the model covers, with `by` as its only groups."""
    scan = scan.over(scan.source)
    partitions = history.windowed
    if scan.design.spec.partition is None:
        names = None if partitions is None else set(partitions.to_pylist())
        subset = names and scan.source.of_files(
            tuple(path for path in scan.source.files if os.path.abspath(path) in names)
        )
        return scan.over(subset) if subset else scan
    if partitions is not None:
        within(scan, partitions)
    wanted = None if partitions is None else Levels(partitions)

    def view(rows: Rows) -> Rows:
        if wanted is not None:
            rows = rows.in_groups(lambda groups, _: wanted.find(groups[0]) >= 0)
        return rows.regroup(lambda groups, _: groups[1:])

    return scan.viewed(view, scan.groups[1:])


def _changed(survey: ChangeSet, old: History | None, stored: dict[Any, str | None]) -> set[Any]:
    """Return the stored units that are different now."""
    known = [unit for unit in survey.fingerprints if unit in stored]
    changed = {unit for unit in known if stored[unit] and survey.fingerprints[unit] not in (None, stored[unit])}
    blind = {unit for unit in known if None in (stored[unit], survey.fingerprints[unit])}
    if old is not None and survey.fresh is not None and blind:
        changed |= _differing(_of_units(old.moments, blind), _of_units(survey.fresh, blind))
    return changed


def _without(survey: ChangeSet, kept: list[Any]) -> ChangeSet:
    """Return the survey as if these units had not been looked at."""
    unchecked = frozenset(kept)
    others = {unit: each for unit, each in survey.fingerprints.items() if unit not in unchecked}
    return ChangeSet(others, survey.fresh and _of_units(survey.fresh, set(others)), unchecked)


def _statistics(survey: ChangeSet, old: History | None, stored: dict[Any, str | None]) -> Moments:
    """Return the stored statistics that still hold, with the fresh ones."""
    valid = {unit for unit, each in survey.fingerprints.items() if each is not None and each == stored.get(unit)}
    valid -= set(survey.fresh.groups[0].to_pylist() if survey.fresh is not None else ())
    parts = [] if old is None else [_of_units(old.moments, valid | survey.unchecked)]
    parts += [] if survey.fresh is None else [survey.fresh]
    if not parts:
        raise DataError("There are no rows to fit. Check the source, `where` and the weights.")
    return merge(parts)


def _can_reuse(old: Design, new: Design, has_final: bool) -> bool:
    """Whether the stored sums are those of the new design. If `.` gained a column or one changed type, they are not."""

    def kinds(design: Design) -> list[tuple[str, Kind]]:
        alike = {Kind.ZONED: Kind.TIMESTAMP} if old.declared is None else {}  # version 1 read MySQL's as plain
        # Final partitions may be all that is left of their rows, and the type of a number does not change its sums.
        return [
            (name, Kind.FLOAT if has_final and kind.is_number and name not in new.key_inputs else alike.get(kind, kind))
            for name, kind in design.inputs.items()
        ]

    return kinds(old) == kinds(new) and old.has_sums_of(new)


def _needs_rows(design: Design) -> bool:
    """Whether the fit needs more than the sums, so that the window is read again after any change."""
    return bool(design.spec.is_robust or design.spec.smearing or design.effects)


def _solve(scan: Scan, history: History, unchecked: frozenset[Any]) -> Model:
    if not _needs_rows(scan.design):
        return replace(from_moments(scan.design, history.current()), strategy="refresh")
    model = fit_model(windowed_scan(scan, history))
    rows = model.moments.row_counts[COUNT].sum() + np.sum(model.figures.get("n_singletons", 0))
    if unchecked and rows < history.current().row_counts[COUNT].sum():
        window = history.partitions if history.windowed is None else history.windowed
        absent = unchecked - partitions_present(scan)
        if lost := [each for each in window.to_pylist() if each in absent]:
            raise lost_rows(lost, "robust errors, smearing and fixed effects need every row of the window again")
    return model


def _in_order(units: Any) -> list[Any]:
    return sorted(units, key=lambda unit: (unit is None, unit if unit is not None else 0))


def refresh_model(
    scan: Scan, before: Stored | None, selection: str, window: int | None, lookback: int | None
) -> tuple[Stored, Changes]:
    """Bring a stored model up to date, or build one. What is returned is `before` itself if nothing has changed."""
    task = partial(_refresh, before, selection, window, lookback)
    return scan.with_same_rows(task) if scan.source.is_one_time and _needs_rows(scan.design) else task(scan)


def _survey(
    scan: Scan, old: History | None, stored: dict[Any, str | None], final: list[Any], origin: tuple[str | None, str]
) -> tuple[ChangeSet, set[Any]]:
    """Find what the source holds now, and which stored units changed. `origin` is its identity and its reading."""
    is_same_source = old is not None and old.source is not None and (old.source, old.reading) == origin
    if _is_by_file(scan):
        survey = survey_files(scan, stored)
    else:
        survey = survey_partitions(scan, stored, skipped=final if is_same_source else [])
    changed = _changed(survey, old, stored)
    if old is None and (lost := [each for each in final if each not in survey.fingerprints]):
        raise lost_rows(lost, "their sums no longer serve, since a column has been added or has changed type")
    if old is None or is_same_source or not final:
        return survey, changed
    kept = partitions_to_keep(old, final, survey.fresh, changed, set(survey.fingerprints), old.source is not None)
    return _without(survey, kept), changed.difference(kept)


def _is_by_file(scan: Scan) -> bool:
    return scan.source.of_files(scan.source.files) is not None


def _refresh(
    before: Stored | None, selection: str, window: int | None, lookback: int | None, scan: Scan
) -> tuple[Stored, Changes]:
    design, by_file, run_at = scan.design, _is_by_file(scan), dt.datetime.now(dt.UTC)
    final = final_partitions(before.history, lookback) if before and not by_file else []
    if before and not (before.history.by_file == by_file and _can_reuse(before.model.design, design, bool(final))):
        before = None
    old, previous = (None, None) if before is None else (before.history, before.model)
    # A digest, because an address is not to be stored.
    identity = None if (known := scan.source.identity()) is None else hashlib.sha256(repr(known).encode()).hexdigest()
    reading = scan.source.reading(scan.request())

    stored = {} if old is None else dict(zip(old.units.to_pylist(), old.fingerprints.to_pylist(), strict=True))
    if old is not None and old.reading != reading:
        stored = dict.fromkeys(stored)  # the same fingerprint may now stand for other values
    survey, changed = _survey(scan, old, stored, final, (identity, reading))

    fingerprints = {**{unit: stored[unit] for unit in stored if unit in survey.unchecked}, **survey.fingerprints}
    moments, digests = _statistics(survey, old, stored), texts(list(fingerprints.values()))
    units = from_values(list(fingerprints), moments.groups[0].type)
    history = History(design, moments, by_file, units, digests, selection, window, identity, reading)
    if window is not None or (lookback is not None and not by_file):
        history.check_order()
    is_unchanged = old is not None and survey.fresh is None and (stored, old.window) == (fingerprints, window)
    if before is not None and is_unchanged and before.model.design.declared == design.declared:
        after = before if before.history.source == identity else Stored(before.model, history)
    else:
        model = _solve(scan, history, survey.unchecked)
        after = Stored(model if previous is None else replace(model, origins=previous.origins), history)

    references = reference_changes(previous, after.model)
    return after, Changes(
        added=_in_order(set(fingerprints) - set(stored)),
        changed=_in_order(changed),
        removed=_in_order(set(stored) - set(fingerprints)),
        rows_read=scan.executor.count.rows,
        rebuilt=before is None,
        run_at=run_at,
        moves=coefficient_moves(previous, after.model, bool(references)),
        references=references,
        window=(window if old is None else old.window, window),
    )
