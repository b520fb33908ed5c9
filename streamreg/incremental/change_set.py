"""What one look at a source found, against what is stored. Here a file counts as a partition."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.arrays import take
from streamreg.moments.sums import Moments, merge
from streamreg.postestimation.history import Fingerprints, History

_SAME = 1e-11  # the difference, relative to the columns' lengths, up to which sums that were made twice agree


@dataclass(frozen=True)
class ChangeSet:
    fingerprints: Fingerprints  # of the partitions that were looked at; None where one was read instead of checked
    fresh: Moments | None  # the sums of those that were read
    unchecked: frozenset[Any] = frozenset()  # stored partitions that are taken on trust

    def changed_since(self, old: History) -> set[Any]:
        """Return the stored partitions that are different now."""
        both = {
            each: (old.fingerprints[each], now) for each, now in self.fingerprints.items() if each in old.fingerprints
        }
        unmarked = {each for each, pair in both.items() if None in pair}
        changed = {each for each, (then, now) in both.items() if then != now} - unmarked
        if self.fresh is not None and unmarked:
            changed |= _find_differing(_select(old.moments, unmarked), _select(self.fresh, unmarked))
        return changed

    def leave_unchecked(self, partitions: list[Any]) -> "ChangeSet":
        """Return the change set as if these partitions had not been looked at."""
        unchecked = frozenset(partitions)
        others = {each: fingerprint for each, fingerprint in self.fingerprints.items() if each not in unchecked}
        return ChangeSet(others, self.fresh and _select(self.fresh, set(others)), unchecked)

    def update_sums(self, old: History | None) -> Moments | None:
        """Return the stored sums that still hold, with the fresh ones."""
        if old is None:
            return None if self.fresh is None else merge([self.fresh])
        valid = {each for each, now in self.fingerprints.items() if now and now == old.fingerprints.get(each)}
        if self.fresh is None:
            return merge([_select(old.moments, valid | self.unchecked)])
        valid -= set(self.fresh.groups[0].to_pylist())
        return merge([_select(old.moments, valid | self.unchecked), self.fresh])


def _select(moments: Moments, partitions: set[Any]) -> Moments:
    return moments.select(np.flatnonzero([each in partitions for each in moments.groups[0].to_pylist()]))


def _map_sums(function: np.ufunc, moments: Moments) -> Moments:
    tables = {keys: replace(sums, products=function(sums.products)) for keys, sums in moments.tables.items()}
    return replace(moments, tables=tables, row_counts=function(moments.row_counts))


def _find_differing(old: Moments, new: Moments) -> set[Any]:
    """Return the partitions whose sums differ, for when there was no fingerprint to tell."""
    difference = merge([_map_sums(np.negative, old), new])
    size = merge([_map_sums(np.abs, old), _map_sums(np.abs, new)])
    differs = np.asarray((np.abs(difference.row_counts) > _SAME * size.row_counts).any(axis=0))
    lengths = np.sqrt(size.tables[()].products[0, size.layout.tables[()].squares])
    for keys, sums in difference.tables.items():
        pairs, group = size.layout.tables[keys], sums.cells[0]
        rounding = _SAME * lengths[pairs.left][:, group] * lengths[pairs.right][:, group]
        differs[group[(np.abs(sums.products[0]) > rounding).any(axis=0)]] = True
    return set(take(difference.groups[0], np.flatnonzero(differs)).to_pylist())
