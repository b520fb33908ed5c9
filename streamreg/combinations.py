"""The one place that decides what combines.

Each part of a model lacks some properties, and each task or part needs some. A need that meets a lack is refused.
"""

from dataclasses import dataclass
from enum import Flag, auto

from streamreg.errors import UsageError
from streamreg.execution.planner import Passes
from streamreg.families.family import Family
from streamreg.models.model import Model
from streamreg.vcov import COVARIANCES
from streamreg.vcov.covariance import Covariance


class Property(Flag):
    LINEAR = auto()  # the coefficients are linear in the response
    HAS_LINK = auto()
    FROM_SUMS = auto()  # the coefficients follow from sums that add up across shards
    MERGES = auto()  # so does all the rest, from one pass
    HAS_GRAM = auto()  # the coefficients minimise the squares of one Gram matrix, which the model keeps
    HAS_COVARIANCE = auto()
    CLASSICAL = auto()  # that covariance is s² (X'WX)^-1
    HAS_LEVERAGE = auto()
    HAS_ROW_VARIANCE = auto()  # the variance of a row's fitted value is known, with that of its effects
    RUNS_IN_SQL = auto()
    UNGROUPED = auto()


@dataclass(frozen=True)
class Task:
    name: str
    needs: Property
    remedy: str


_P = Property
_FOR_OLS = "It is for ordinary least squares."
_FOR_CLASSICAL = "It is for plain least squares with classical errors. Otherwise, use a Wald test of a plain fit."
_NO_INTERVAL = "Predict without `interval`. If fixed effects are the cause, you may enter them with C() instead."

IN_SQL = Task("strategy='sql'", _P.RUNS_IN_SQL, "Use 'auto' or 'stream'.")
REFRESH = Task("refresh", _P.LINEAR, "Run `fit` on the schedule instead.")
ROLLING = Task("Coefficients over time", _P.FROM_SUMS, "They do not add up across partitions. Enter them with C().")
MERGE = Task("merge", _P.MERGES, "It does not add up across shards. Fit all the rows at once, or merge plain fits.")
ACCUMULATE = Task("An Accumulator", _P.MERGES, "They need more than one pass; give sr.fit a stream of the batches.")
SUMS = Task("`stats`", _P.FROM_SUMS, "For X'X and X'y, fit the same terms by least squares with no effects.")
MEAN_INTERVAL = Task("An interval", _P.HAS_COVARIANCE | _P.HAS_ROW_VARIANCE, _NO_INTERVAL)
NEW_ROW_INTERVAL = Task("A new-observation interval", _P.LINEAR, "Use interval='confidence'.")
ORIGINAL_SCALE = Task("scale='original'", _P.LINEAR | _P.HAS_COVARIANCE, "Use scale='response'.")
WALD = Task("A test", _P.HAS_COVARIANCE, "Use the plain fit.")
VIF = Task("Variance inflation", _P.HAS_GRAM, _FOR_OLS)
STANDARDIZE = Task("Standardizing", _P.HAS_GRAM, _FOR_OLS)
PENALIZE = Task("A penalty", _P.HAS_GRAM, _FOR_OLS)
ANOVA = Task("ANOVA", _P.HAS_GRAM | _P.CLASSICAL, _FOR_CLASSICAL)
COMPARE = Task("The F test between models", _P.HAS_GRAM | _P.CLASSICAL, _FOR_CLASSICAL)
SUBMODEL = Task("A submodel", _P.LINEAR | _P.CLASSICAL, "Fit that model on the source.")
CROSS_VALIDATE = Task(
    "Cross-validation", _P.HAS_GRAM | _P.MERGES | _P.UNGROUPED, "It is for least squares with classical errors."
)


@dataclass(frozen=True, kw_only=True)
class Traits:
    """All that decides what a model, planned or fitted, can do."""

    family: Family
    vcov: Covariance
    effect_count: int
    has_instruments: bool
    has_groups: bool
    has_offset: bool
    has_smearing: bool
    has_penalty: bool = False

    @classmethod
    def of(cls, model: Model) -> "Traits":
        return cls(
            family=model.family,
            vcov=COVARIANCES[model.vcov.estimator],
            effect_count=len(model.design.effects),
            has_instruments=model.design.has_instruments,
            has_groups=bool(model.design.by) and not model.is_one_group,
            has_offset=model.design.offset_atom is not None,
            has_smearing=model.statistics.smearing is not None,
            has_penalty=model.penalty is not None,
        )

    def _lacks(self) -> list[tuple[str, Property]]:
        """Return the parts that are present, each with the properties that it takes away."""
        vcov, effects, is_glm = self.vcov, self.effect_count, not self.family.is_least_squares
        family = f"family={self.family.name!r}"
        errors = "clustered errors" if vcov.needs_clusters else f"robust errors ({vcov.name})"
        parts = [
            (is_glm, family, _P.LINEAR | _P.FROM_SUMS | _P.MERGES | _P.HAS_GRAM | _P.RUNS_IN_SQL),
            (not is_glm, family, _P.HAS_LINK),
            (effects > 0, "fixed effects", _P.FROM_SUMS | _P.MERGES | _P.RUNS_IN_SQL),
            (effects > 1, "several fixed effects", _P.HAS_LEVERAGE | _P.HAS_ROW_VARIANCE),
            (effects > 0 and vcov.needs_pass, f"both fixed effects and {errors}", _P.HAS_ROW_VARIANCE),
            (effects > 0 and self.has_instruments, "both fixed effects and instruments", _P.HAS_ROW_VARIANCE),
            (self.has_instruments, "instruments", _P.HAS_GRAM | _P.HAS_LEVERAGE),
            (vcov.needs_pass, errors, _P.MERGES | _P.CLASSICAL),
            (not vcov.runs_in_sql, errors, _P.RUNS_IN_SQL),
            (self.has_groups, "by", _P.UNGROUPED),
            (self.has_groups and vcov.needs_pass, f"both by and {errors}", _P.RUNS_IN_SQL),
            (self.has_smearing, "smearing", _P.MERGES | _P.RUNS_IN_SQL),
            (self.has_penalty, "a penalty", _P.MERGES | _P.HAS_GRAM | _P.HAS_LEVERAGE),
            (self.has_penalty, "a penalty", _P.HAS_COVARIANCE | _P.CLASSICAL),
        ]
        return [(name, lacking) for is_present, name, lacking in parts if is_present]

    def check(self) -> None:
        """Refuse parts that do not combine with each other."""
        without_leverage = "Use HC1; or, of several effects, absorb one and enter the others with C()."
        parts = [
            (self.effect_count > 0, Task("Fixed effects", _P.LINEAR, "Enter the effects as categories, with C().")),
            (self.has_instruments, Task("Instruments", _P.LINEAR, "Use the gaussian family.")),
            (self.has_groups, Task("by", _P.LINEAR, "Fit each group with `where`.")),
            (self.has_smearing, Task("smearing", _P.LINEAR, "A GLM already predicts on the original scale.")),
            (self.has_offset, Task("offset", _P.HAS_LINK, "Subtract it instead: I(y - offset) ~ x.")),
            (self.vcov.needs_leverage, Task(f"vcov={self.vcov.name!r}", _P.HAS_LEVERAGE, without_leverage)),
        ]
        self.require(*(task for is_present, task in parts if is_present))

    def has(self, properties: Property) -> bool:
        return not any(properties & lacking for _, lacking in self._lacks())

    def require(self, *tasks: Task) -> None:
        for task in tasks:
            for name, lacking in self._lacks():
                if task.needs & lacking:
                    raise UsageError(f"{task.name} cannot be combined with {name}. {task.remedy}")

    @property
    def passes(self) -> Passes:
        return Passes(are_several=not self.has(_P.MERGES), can_run_in_sql=self.has(_P.RUNS_IN_SQL))


def require(model: Model, *tasks: Task) -> None:
    Traits.of(model).require(*tasks)


def allows(model: Model, *tasks: Task) -> bool:
    return all(Traits.of(model).has(task.needs) for task in tasks)
