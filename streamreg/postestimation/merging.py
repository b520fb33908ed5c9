"""Combines models that were fitted on separate shards."""

from collections.abc import Sequence
from dataclasses import replace

from streamreg.errors import UsageError
from streamreg.estimators.least_squares import from_moments
from streamreg.formula.binding import bind
from streamreg.formula.declared import Declared
from streamreg.formula.design import Design
from streamreg.formula.kinds import Kind
from streamreg.models.model import Model
from streamreg.moments.sums import MISSING, Moments, merge


def _difference(first: Design, second: Design) -> str | None:
    if difference := first.spec.difference(second.spec):
        return difference
    if not first.has_sums_of(second) or (first.blocks, set(first.inputs)) != (second.blocks, set(second.inputs)):
        return "their columns, their time zones, or in which of them are categories"
    odd = [name for name, kind in first.inputs.items() if kind.is_date != second.inputs[name].is_date]
    return f"the type of {odd[0]!r}" if odd else None


def merge_statistics(shards: Sequence[tuple[Design, Moments]]) -> tuple[Design, Moments]:
    first, parts = shards[0][0], []
    for design, moments in shards:
        if difference := _difference(first, design):
            raise UsageError(
                f"The models differ in {difference}. Fit every shard with the same formula, options and types."
            )
        rows = [*range(MISSING), *(MISSING + list(design.inputs).index(name) for name in first.inputs)]
        parts.append(replace(moments, row_counts=moments.row_counts[rows]))
    # The coarsest precision decides what counts as aliased.
    single = {name for design, _ in shards for name, kind in design.inputs.items() if kind == Kind.SINGLE}
    inputs = [(name, Kind.SINGLE if name in single else kind) for name, kind in first.inputs.items()]
    declared = [design.declared for design, _ in shards if design.declared is not None]
    return bind(first.spec, inputs, Declared.join(declared) if declared else None), merge(parts)


def check_separate(origins: Sequence[str]) -> None:
    """An origin is the ID of a fit or an accumulator, which for one group's fit is followed by / and the group."""
    wholes = {origin.partition("/")[0] for origin in origins if "/" in origin}
    if len(set(origins)) < len(origins) or wholes.intersection(origins):
        raise UsageError(
            "The same model is given twice, or is already part of another, so its rows would count twice. "
            "Give each once."
        )


def merged(models: Sequence[Model]) -> Model:
    if not models:
        raise UsageError("merge needs at least one model.")
    origins = [origin for model in models for origin in model.origins]
    check_separate(origins)
    for model in models:
        model.design.spec.require_only(
            "merge", {"by", "instruments"}, "They do not add up across shards; fit all the rows at once."
        )
        if "alpha" in model.figures:
            raise UsageError("A penalised fit cannot be merged. Merge the plain fits, then penalise the result.")
    model = from_moments(*merge_statistics([(model.design, model.moments) for model in models]))
    return replace(model, strategy="merge", origins=tuple(origins))
