"""A smaller model on the same rows, from the sums of a larger one."""

from dataclasses import replace

import numpy as np

from streamreg.errors import UsageError
from streamreg.estimators.least_squares import from_moments
from streamreg.formula.binding import bind
from streamreg.models.model import Model
from streamreg.postestimation.fitted_gram import require_least_squares


def submodel(model: Model, formula: str) -> Model:
    require_least_squares(model, "A submodel", needs_fit=False)
    whole = model.design
    spec = replace(whole.spec, formula=formula, smearing=False, by=whole.spec.by if model.moments.groups else ())
    spec.require_only("A submodel", {"by"}, "Fit that model on the source.")
    design = bind(spec, list(whole.inputs.items()), whole.declared)
    atoms = {frozenset(atom): at for at, atom in enumerate(whole.atoms)}
    moments = None
    if all(frozenset(atom) in atoms for atom in design.atoms) and set(design.keys) <= set(whole.keys):
        moments = model.moments.project(
            design.layout,
            np.array([atoms[frozenset(atom)] for atom in design.atoms]),
            [whole.keys.index(key) for key in design.keys],
            np.array([list(whole.inputs).index(name) for name in design.inputs], int),
        )
    if moments is None:
        raise UsageError(
            f"{formula!r} has terms that {whole.spec.formula!r} lacks, so their sums were not made. "
            "Fit it on the source."
        )
    return replace(from_moments(design, moments), strategy=model.strategy, origins=model.origins)
