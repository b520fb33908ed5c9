"""What the user asked to be fitted, and which requests can be combined."""

from dataclasses import dataclass, fields
from functools import cached_property

from streamreg.checks import choice, name_tuple
from streamreg.errors import UsageError
from streamreg.formula.parse import Formula, parse_formula

VCOVS = ("iid", "HC0", "HC1", "HC2", "HC3")
FAMILIES = ("gaussian", "binomial", "poisson")

_REFUSED = [
    ("glm", "fixed effects", "Enter the effects as categories, with C()."),
    ("glm", "instruments", "Use the gaussian family."),
    ("glm", "by", "Fit each group with `where`."),
    ("glm", "refresh", "Run `fit` on the schedule instead."),
    ("glm", "smearing", "A Poisson fit already predicts on the original scale."),
    ("instruments", "HC2/HC3", "Leverage is not defined for two-stage least squares; use HC1."),
    ("several fixed effects", "HC2/HC3", "Use HC1, or absorb one effect and enter the others with C()."),
]


@dataclass(frozen=True)
class Spec:
    formula: str
    weights: str | None = None
    frequency: str | None = None
    vcov: str = "iid"
    cluster: tuple[str, ...] = ()
    family: str = "gaussian"
    offset: str | None = None
    smearing: bool = False
    by: tuple[str, ...] = ()
    partition: str | None = None
    fold_key: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise UsageError(f"The formula must be text, such as 'y ~ x'; got {type(self.formula).__name__}.")
        for option in ("cluster", "by", "fold_key"):
            object.__setattr__(self, option, name_tuple(option, getattr(self, option)))
        for option in ("weights", "frequency", "offset", "partition"):
            if not isinstance(getattr(self, option), str | None):
                raise UsageError(f"{option} takes the name of one column.")
        object.__setattr__(self, "vcov", choice("vcov", self.vcov, VCOVS))
        object.__setattr__(self, "family", choice("family", self.family, FAMILIES))
        if len(self.cluster) > 2:
            raise UsageError("cluster takes one column or two.")
        if self.cluster and self.vcov != "iid":
            raise UsageError("Give vcov or cluster, not both: clustered errors are already robust.")
        if self.offset and self.family == "gaussian":
            raise UsageError("offset is for the binomial and poisson families. Subtract it instead: I(y - offset) ~ x.")
        self.check_with()

    @cached_property
    def parsed(self) -> Formula:
        return parse_formula(self.formula)

    @property
    def is_robust(self) -> bool:
        return self.vcov != "iid" or bool(self.cluster)

    def difference(self, other: "Spec") -> str | None:
        """The options in which two requests differ. Spacing in the formula is no difference."""
        pairs = {f"`{each.name}`": (getattr(self, each.name), getattr(other, each.name)) for each in fields(self)[1:]}
        if self.parsed != other.parsed:
            pairs = {"the formula": (self.formula, other.formula), **pairs}

        def shown(value: object) -> str:
            return repr(",".join(value) if isinstance(value, tuple) else value) if value else "none"

        return ", ".join(f"{name} ({shown(a)} against {shown(b)})" for name, (a, b) in pairs.items() if a != b) or None

    def features(self) -> set[str]:
        present = {
            "glm": self.family != "gaussian",
            "fixed effects": self.parsed.effects is not None,
            "instruments": self.parsed.instruments is not None,
            "robust errors": self.vcov != "iid",
            "HC2/HC3": self.vcov in ("HC2", "HC3"),
            "cluster": bool(self.cluster),
            "smearing": self.smearing,
            "by": bool(self.by),
        }
        return {feature for feature, used in present.items() if used}

    def check_with(self, *more: str) -> None:
        features = self.features().union(more)
        for first, second, remedy in _REFUSED:
            if first in features and second in features:
                first = f"family={self.family!r}" if first == "glm" else first
                raise UsageError(f"{first} cannot be combined with {second}. {remedy}")

    def require_only(self, task: str, allowed: set[str], remedy: str) -> None:
        if extra := sorted(self.features() - allowed):
            raise UsageError(f"{task} cannot be combined with {' or '.join(extra)}. {remedy}")
