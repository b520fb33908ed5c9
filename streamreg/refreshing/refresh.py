"""One run of a refresh: survey the source, replace the statistics that are stale, solve, save."""

import datetime as dt
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.arrays import from_values, take, texts
from streamreg.errors import DataError
from streamreg.models.fitting import fit_model
from streamreg.models.history import History
from streamreg.models.linear import from_moments
from streamreg.models.model import Model
from streamreg.refreshing.changes import Changes, coefficient_moves, reference_changes
from streamreg.refreshing.units import Survey, survey_files, survey_partitions, within
from streamreg.scan.scan import Scan
from streamreg.stats.levels import Levels
from streamreg.stats.moments import Moments, merge
from streamreg.stats.rows import Rows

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
        return replace(moments, tables=tables, tally=moments.tally * sign)

    difference, size = merge([signed(old, -1), new]), merge([signed(old, 1, True), signed(new, 1, True)])
    differs = np.asarray((np.abs(difference.tally) > _SAME * np.abs(size.tally)).any(axis=0))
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
        return rows.regrouped(lambda groups, _: groups[1:])

    return scan.viewed(view, scan.groups[1:])


def _updated(
    scan: Scan, survey: Survey, old: History | None, stored: dict[Any, str | None], template: dict[str, Any]
) -> tuple[History, list[Any]]:
    """The new history, and the units that changed."""
    reread = {
        unit
        for unit, fingerprint in survey.fingerprints.items()
        if fingerprint is None or fingerprint != stored.get(unit)
    }
    reread |= set(survey.fresh.groups[0].to_pylist() if survey.fresh is not None else ())
    fingerprints = {**{unit: stored[unit] for unit in stored if unit in survey.unchecked}, **survey.fingerprints}
    parts = [] if old is None else [_of_units(old.moments, set(fingerprints) - reread)]
    parts += [] if survey.fresh is None else [survey.fresh]
    if not parts:
        raise DataError("There are no rows to fit. Check the source, `where` and the weights.")
    known = [unit for unit in survey.fingerprints if unit in stored]
    changed = {unit for unit in known if stored[unit] and survey.fingerprints[unit] not in (None, stored[unit])}
    if (
        old is not None
        and survey.fresh is not None
        and (blind := {unit for unit in known if None in (stored[unit], survey.fingerprints[unit])})
    ):
        changed |= _differing(_of_units(old.moments, blind), _of_units(survey.fresh, blind))
    units = from_values(list(fingerprints), survey.unit_type)
    history = History(
        scan.design, merge(parts), units=units, fingerprints=texts(list(fingerprints.values())), **template
    )
    return history, list(changed)


def _in_order(units: Any) -> list[Any]:
    return sorted(units, key=lambda unit: (unit is None, unit if unit is not None else 0))


def refreshed(
    scan: Scan, before: Stored | None, selection: str, window: int | None, lookback: int | None
) -> tuple[Stored, Changes]:
    design, run_at = scan.design, dt.datetime.now(dt.UTC)
    by_file = scan.source.of_files(scan.source.files) is not None
    # If columns were added to `.` or changed type, no stored sum can be used.
    if before is not None and (
        list(before.model.design.inputs.items()) != list(design.inputs.items()) or before.history.by_file != by_file
    ):
        before = None
    old, previous = (None, None) if before is None else (before.history, before.model)
    stored = {} if old is None else dict(zip(old.units.to_pylist(), old.fingerprints.to_pylist(), strict=True))
    survey = survey_files(scan, stored) if by_file else survey_partitions(scan, stored, old, lookback)
    history, changed = _updated(
        scan, survey, old, stored, {"by_file": by_file, "selection": selection, "window": window}
    )
    added, removed = set(survey.fingerprints) - set(stored), set(stored) - set(survey.fingerprints) - survey.unchecked

    is_certain = None not in survey.fingerprints.values()
    if before is not None and is_certain and survey.fresh is None and not removed and window == before.history.window:
        model = before.model
    elif design.spec.is_robust or design.spec.smearing or design.effects:
        model = fit_model(windowed_scan(scan, history))
    else:
        model = replace(from_moments(design, history.current()), strategy="refresh")
    if previous is not None and model is not previous:
        model = replace(model, origins=previous.origins)
    references = reference_changes(previous, model)
    moves = coefficient_moves(previous, model, bool(references))
    return Stored(model, history), Changes(
        _in_order(added),
        _in_order(changed),
        _in_order(removed),
        scan.executor.count.rows,
        before is None,
        run_at,
        moves,
        references,
        (window if old is None else old.window, window),
    )
