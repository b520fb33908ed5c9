"""What a covariance estimator must say about itself. `combinations` reads its properties."""

from abc import ABC, abstractmethod

from streamreg.estimators.estimate import Estimate
from streamreg.execution.executor import Executor
from streamreg.models.model import CLASSICAL, Model


class Covariance(ABC):
    """One instance serves all fits, so it holds no state."""

    name: str  # as users give it, and as it is saved
    needs_pass = True  # the estimator's sums are not enough, so the fit does not merge
    needs_clusters = False

    @property
    def needs_leverage(self) -> bool:
        return False

    @property
    def runs_in_sql(self) -> bool:
        """Whether it asks only for what a database can give."""
        return False

    @abstractmethod
    def compute(self, executor: Executor, estimate: Estimate) -> Model:
        """Return the model with this covariance, and with the tests that follow from it."""


class Classical(Covariance):
    """V = s² (X'WX)^-1, for errors that are independent and of equal variance (Seber and Lee 2003, section 3.2)."""

    name = CLASSICAL
    needs_pass = False
    runs_in_sql = True

    def compute(self, executor: Executor, estimate: Estimate) -> Model:
        return estimate.model
