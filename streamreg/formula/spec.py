"""The formula, and the options that name columns, as the user wrote them."""

from dataclasses import dataclass
from functools import cached_property

from streamreg.errors import FormulaError, UsageError
from streamreg.formula.parse import Factor, Formula, parse_formula
from streamreg.formula.terms import Expander

COLUMN_OPTIONS = ("weights", "frequency", "offset", "partition")
KEY_OPTIONS = ("cluster", "by")


def refuse_dot() -> list[Factor]:
    raise FormulaError("`.` can only stand among the regressors. Name the effects and instruments.")


@dataclass(frozen=True)
class DesignSpec:
    """Binding this to a source's columns gives a `Design`."""

    formula: str
    weights: str | None = None
    frequency: str | None = None
    offset: str | None = None
    cluster: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    partition: str | None = None
    fold_key: tuple[str, ...] = ()
    reads_yes_no: bool = False  # the response may be text

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise UsageError(f"The formula must be text, such as 'y ~ x'; got {type(self.formula).__name__}.")
        for option in COLUMN_OPTIONS:
            if not isinstance(getattr(self, option), str | None):
                raise UsageError(f"{option} takes the name of one column.")
        if len(self.cluster) > 2:
            raise UsageError("cluster takes one column or two.")

    @cached_property
    def parsed(self) -> Formula:
        return parse_formula(self.formula)

    @property
    def effect_count(self) -> int:
        if self.parsed.effects is None:
            return 0
        terms = Expander(lambda factor: Factor(factor.expr), refuse_dot).terms(self.parsed.effects)
        return sum(map(bool, terms))
