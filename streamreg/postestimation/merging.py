"""Combines models that were fitted on separate shards."""

from collections.abc import Sequence
from dataclasses import replace

from streamreg.combinations import MERGE, require
from streamreg.errors import UsageError
from streamreg.estimators.least_squares import fit_sums
from streamreg.formula.declared import Declared
from streamreg.formula.design import Design
from streamreg.formula.kinds import Kind
from streamreg.formula.translate import translate
from streamreg.model_spec import ModelSpec
from streamreg.models.model import Model
from streamreg.moments.sums import Moments, merge


def _differ_in(difference: str) -> UsageError:
    return UsageError(f"The models differ in {difference}. Fit every shard with the same formula, options and types.")


def merge_sums(shards: Sequence[tuple[Design, Moments]]) -> tuple[Design, Moments]:
    first, designs = shards[0][0], [design for design, _ in shards]
    for design in designs:
        if not first.has_sums_of(design):
            raise _differ_in("their columns, their time zones, or in which of them are categories")
        if odd := [name for name, kind in first.required.items() if kind.is_date != design.inputs[name].is_date]:
            raise _differ_in(f"the type of {odd[0]!r}")
    # The coarsest precision decides what counts as aliased.
    single = {name for design in designs for name, kind in design.inputs.items() if kind == Kind.SINGLE}
    inputs = {name: Kind.SINGLE if name in single else kind for name, kind in first.inputs.items()}
    declared = [design.declared for design in designs if design.declared is not None]
    joined = replace(first, inputs=inputs, declared=Declared.join(declared) if declared else None)
    return joined, merge([translate(moments, design, first) for design, moments in shards])


def check_separate(origins: Sequence[str]) -> None:
    """An origin is the ID of a fit or an accumulator, which for one group's fit is followed by / and the group."""
    wholes = {origin.partition("/")[0] for origin in origins if "/" in origin}
    if len(set(origins)) < len(origins) or wholes.intersection(origins):
        raise UsageError(
            "The same model is given twice, or is already part of another, so its rows would count twice. "
            "Give each once."
        )


def merge_models(models: Sequence[Model]) -> Model:
    if not models:
        raise UsageError("merge needs at least one model.")
    origins = [origin for model in models for origin in model.origins]
    check_separate(origins)
    for model in models:
        require(model, MERGE)
        if difference := ModelSpec.of(models[0]).difference(ModelSpec.of(model)):
            raise _differ_in(difference)
    model = fit_sums(*merge_sums([(model.design, model.moments) for model in models]))
    return replace(model, strategy="merge", origins=tuple(origins))
