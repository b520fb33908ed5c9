"""A smaller model on the same rows, from the sums of a larger one."""

from dataclasses import replace

import numpy as np

from streamreg.arrays import Array
from streamreg.combinations import SUBMODEL, require
from streamreg.errors import DataError, UsageError
from streamreg.estimators.classical import build_model, has_enough_rows
from streamreg.estimators.least_squares import fit_sums
from streamreg.estimators.precision import needs_refinement
from streamreg.estimators.solver import solve_gram
from streamreg.estimators.within import build_within_model, recover_within_gram, solve_within
from streamreg.formula.binding import bind
from streamreg.formula.columns import Columns
from streamreg.formula.design import Design
from streamreg.formula.translate import MissingSumsError, match_numbering, translate
from streamreg.models.effects import Effect, WithinGram
from streamreg.models.model import Model
from streamreg.models.normal_equations import NormalEquations
from streamreg.moments.sums import Moments
from streamreg.numerics import double_double as dd
from streamreg.numerics.solve import diagonal


def submodel(model: Model, formula: str) -> Model:
    require(model, SUBMODEL)
    whole = model.design
    design = bind(replace(whole.spec, formula=formula), list(whole.inputs.items()), whole.declared)
    moments = translate(model.moments, whole, design)
    if design.effects:
        smaller = _with_same_effects(model, design, moments)
    else:
        smaller = _without_effects(model, design, moments) if model.effects else fit_sums(design, moments)
    return replace(smaller, strategy=model.strategy, origins=model.origins)


def _without_effects(model: Model, design: Design, moments: Moments) -> Model:
    """The sums were judged only for the demeaned columns, so here they are taken to be no better than float64."""
    center = model.center.T[match_numbering(model.design, design)[0]] * design.has_intercept
    equations, groups = NormalEquations.of(Columns.of(design, moments), moments, center), slice(0, len(moments))
    gram = equations.gram()
    solution = solve_gram(equations, groups, gram, equations.tolerance(gram, groups), diagonal(gram[0]))
    if (needs_refinement(solution) & has_enough_rows(equations)).any():
        raise DataError(
            f"The columns of {design.spec.formula!r} are collinear or nearly so, and the sums of a model with fixed "
            "effects are too coarse for that. Fit it on the source."
        )
    n_singletons = model.statistics.n_singletons  # the rows are the model's, and the summary should say which
    return build_model(solution).with_statistics(
        n_singletons=n_singletons if n_singletons is not None and n_singletons.any() else None
    )


def _with_same_effects(model: Model, design: Design, moments: Moments) -> Model:
    """Demeaning is linear, so where the new columns are X T, their demeaned cross-products are T' X'MX T."""
    atoms, keys = match_numbering(model.design, design)
    own_effects = _match_effects(model, design, keys)
    columns, whole = Columns.of(design, moments), recover_within_gram(model)
    mapping = _map_columns(model.columns, columns, atoms, keys)
    effects = [replace(each, means=each.means @ mapping) for each in own_effects]
    gram = dd.congruence(whole.gram, np.broadcast_to(mapping, (len(model), *mapping.shape)))
    within = WithinGram(gram, whole.noise @ mapping, whole.n_parameters)
    equations = NormalEquations.of(columns, moments, model.center.T[atoms])
    solution = solve_within(equations, equations.gram(), within, np.zeros_like(within.noise))
    return build_within_model(solution, effects, within, model.statistics.n_singletons)


def _match_effects(model: Model, design: Design, keys: list[int]) -> list[Effect]:
    """Return the model's effects, and their keys, in the design's order."""
    known = dict(zip(model.design.effects, model.effects, strict=True))
    wanted = [[keys[key] for key in effect] for effect in design.effects]
    if {tuple(sorted(each)) for each in wanted} != set(known):
        raise UsageError("A submodel has all the model's fixed effects, or none. Fit this one on the source.")
    effects = []
    for own_keys in wanted:
        effect = known[tuple(sorted(own_keys))]
        values = dict(zip(sorted(own_keys), effect.keys, strict=True))
        effects.append(replace(effect, keys=[values[key] for key in own_keys]))
    return effects


def _map_columns(whole: Columns, part: Columns, atoms: list[int], keys: list[int]) -> Array:
    """Return the matrix of zeros and ones that adds up the whole's columns to give the part's."""
    mapping = np.zeros((len(whole), len(part)))
    for start, block in zip(part.starts, part.design.blocks, strict=False):
        holders = [
            (first, each)
            for first, each in zip(whole.starts, whole.design.blocks, strict=False)
            if each.atom == atoms[block.atom] and {keys[key] for key in block.keys} <= set(each.keys)
        ]
        if not holders:
            raise MissingSumsError(whole.design, part.design)
        first, holder = min(holders, key=lambda found: len(found[1].keys))
        cells = whole.level_codes(holder)
        # One group's fit has columns for the other groups' levels too. They are zero, so any place will do for them.
        position = {key: np.maximum(part.codes(key, whole.levels[keys[key]]), 0) for key in block.keys}
        codes = {key: position[key][cells[keys[key]]] for key in block.keys}
        count = len(cells[holder.keys[0]]) if cells else 1
        mapping[first + np.arange(count), start + part.offset(block, codes)] = 1
    return mapping
