"""What the user asked to be fitted, and the estimator that goes with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from streamreg.checks import choice, name_tuple
from streamreg.combinations import Traits
from streamreg.errors import UsageError
from streamreg.estimators.estimate import Estimate
from streamreg.estimators.least_squares import fit_least_squares
from streamreg.estimators.smearing import add_smearing
from streamreg.execution.executor import Executor
from streamreg.families import FAMILIES, GAUSSIAN
from streamreg.families.family import Family
from streamreg.formula.spec import COLUMN_OPTIONS, KEY_OPTIONS, DesignSpec
from streamreg.models.model import CLASSICAL, Model
from streamreg.models.retransform import is_logarithm
from streamreg.vcov import COVARIANCES
from streamreg.vcov.clustered import Clustered
from streamreg.vcov.covariance import Covariance

ColumnList = str | Sequence[str] | None


def _choose_covariance(name: str, has_clusters: bool) -> Covariance:
    name = choice("vcov", name, COVARIANCES)
    vcov = COVARIANCES[Clustered.name if has_clusters and name == CLASSICAL else name]
    if has_clusters and not vcov.needs_clusters:
        raise UsageError("Give vcov or cluster, not both: clustered errors are already robust.")
    if vcov.needs_clusters and not has_clusters:
        raise UsageError(f"vcov={name!r} needs the column to cluster on. Give it as `cluster`.")
    return vcov


@dataclass(frozen=True)
class ModelSpec:
    design: DesignSpec
    family: Family
    vcov: Covariance
    smearing: bool

    @classmethod
    def parse(
        cls,
        formula: str,
        weights: str | None = None,
        frequency: str | None = None,
        vcov: str | None = None,
        cluster: ColumnList = None,
        family: str | None = None,
        offset: str | None = None,
        smearing: bool = False,
        *,
        by: ColumnList = None,
        partition: str | None = None,
        fold_key: ColumnList = None,
    ) -> "ModelSpec":
        """Check the formula and the options, and that they combine. No source is needed for that."""
        chosen = GAUSSIAN if family is None else FAMILIES[choice("family", family, FAMILIES)]
        design = DesignSpec(
            formula,
            weights,
            frequency,
            offset,
            cluster=name_tuple("cluster", cluster),
            by=name_tuple("by", by),
            partition=partition,
            fold_key=name_tuple("fold_key", fold_key),
            reads_yes_no=chosen.reads_yes_no,
        )
        covariance = _choose_covariance(CLASSICAL if vcov is None else vcov, bool(design.cluster))
        spec = cls(design, chosen, covariance, bool(smearing))
        spec.traits.check()
        if smearing and not is_logarithm(design.parsed.response):
            raise UsageError("smearing is for a response such as log(y).")
        return spec

    @classmethod
    def of(cls, model: Model) -> "ModelSpec":
        traits = Traits.of(model)
        return cls(model.design.spec, traits.family, traits.vcov, traits.has_smearing)

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            family=self.family,
            vcov=self.vcov,
            effect_count=self.design.effect_count,
            has_instruments=self.design.parsed.instruments is not None,
            has_groups=bool(self.design.by),
            has_offset=bool(self.design.offset),
            has_smearing=self.smearing,
        )

    def estimate(self, executor: Executor) -> Estimate:
        """Run the estimator's passes. The larger ones load only if they are used, which a small command would feel."""
        if not self.family.is_least_squares:
            from streamreg.estimators.irls import fit_irls

            estimate = fit_irls(executor, self.family)
        elif executor.design.effects:
            from streamreg.estimators.within import fit_within

            estimate = fit_within(executor)
        else:
            estimate = fit_least_squares(executor)
        if self.smearing:
            estimate = add_smearing(executor, estimate)
        return replace(estimate, model=replace(estimate.model, strategy=executor.strategy))

    def difference(self, other: "ModelSpec") -> str | None:
        """Name the options in which two specs differ. Spacing in the formula is no difference."""
        ours, theirs = self._written_options(), other._written_options()
        if self.design.formula == other.design.formula or self.design.parsed == other.design.parsed:
            del ours["the formula"]

        def show(value: object) -> str:
            return repr(",".join(value) if isinstance(value, tuple) else value) if value else "none"

        differing = [name for name in ours if ours[name] != theirs[name]]
        return ", ".join(f"{name} ({show(ours[name])} against {show(theirs[name])})" for name in differing) or None

    def _written_options(self) -> dict[str, object]:
        options = {name: getattr(self.design, name) for name in (*COLUMN_OPTIONS, *KEY_OPTIONS)}
        options |= {"vcov": self.vcov.name, "family": self.family.name, "smearing": self.smearing}
        return {"the formula": self.design.formula, **{f"`{name}`": value for name, value in options.items()}}
