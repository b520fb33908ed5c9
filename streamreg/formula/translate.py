"""Carries sums from one design to another. Atoms, keys and inputs are matched by meaning, never by number."""

from dataclasses import replace

import numpy as np

from streamreg.errors import UsageError
from streamreg.formula.design import Design
from streamreg.moments.layout import Layout
from streamreg.moments.sums import MISSING, Moments


class MissingSumsError(UsageError):
    def __init__(self, source: Design, target: Design) -> None:
        super().__init__(
            f"{target.spec.formula!r} has terms that {source.spec.formula!r} lacks, so their sums were not made. "
            "Fit it on the source."
        )


def match_numbering(source: Design, target: Design) -> tuple[list[int], list[int]]:
    """Return where each of the target's atoms, and each of its keys, stands in the source."""
    atoms = {frozenset(atom): at for at, atom in enumerate(source.atoms)}
    keys = {key: at for at, key in enumerate(source.keys)}
    try:
        return [atoms[frozenset(atom)] for atom in target.atoms], [keys[key] for key in target.keys]
    except KeyError:
        raise MissingSumsError(source, target) from None


def match_inputs(moments: Moments, source: Design, target: Design) -> Moments:
    """Return the sums with their counts of missing values by the target's inputs."""
    missing = dict(zip(source.inputs, moments.row_counts[MISSING:], strict=True))
    by_input = [missing.get(name, np.zeros(len(moments))) for name in target.inputs]
    return replace(moments, row_counts=np.array([*moments.row_counts[:MISSING], *by_input]))


def translate(moments: Moments, source: Design, target: Design, layout: Layout | None = None) -> Moments:
    """Return the sums that the target would have made of the same rows, in its own layout or in this one."""
    moments, layout = match_inputs(moments, source, target), layout or target.layout
    if source.is_numbered_as(target) and moments.layout.has_pairs_of(layout):
        return moments
    atoms, keys = match_numbering(source, target)
    if (projected := moments.project(layout, np.array(atoms), keys)) is None:
        raise MissingSumsError(source, target)
    return projected
