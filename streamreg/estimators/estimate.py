"""What an estimator hands to a covariance estimator."""

from dataclasses import dataclass

from streamreg.estimators.solution import FirstStage
from streamreg.execution.executor import Executor
from streamreg.execution.scan import View
from streamreg.models.model import Model


@dataclass(frozen=True)
class Estimate:
    model: Model  # with classical errors
    needs_exact_sums: bool
    first_stage: FirstStage | None = None
    view: View | None = None  # leaves out rows that the estimator dropped, such as singletons

    def on_its_rows(self, executor: Executor) -> Executor:
        """Return the executor for a further pass over the rows that were fitted."""
        return executor if self.view is None else executor.with_view(self.view)
