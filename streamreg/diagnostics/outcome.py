"""What `diagnose` returns."""

from functools import cached_property
from typing import Any

import pyarrow as pa

from streamreg.combinations import VIF, allows
from streamreg.diagnostics.findings import Findings
from streamreg.errors import UsageError
from streamreg.postestimation.anova import variance_inflation
from streamreg.results import text


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise UsageError("Plots need matplotlib. Install it, or streamreg's [plot] extra.") from None


class Diagnostics:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    @cached_property
    def tests(self) -> pa.Table:
        """Breusch-Pagan, of equal variance, and Jarque-Bera, of normality."""
        return self._findings.tests()

    @cached_property
    def influence(self) -> pa.Table:
        """The rows with the largest Cook's distance or, where leverage is not defined, the largest residuals."""
        return pa.Table.from_pylist([row for _, row in self._findings.profile.influential])

    @cached_property
    def vif(self) -> pa.Table | None:
        """None where it is not defined: with groups, instruments, a GLM or a penalty."""
        model = self._findings.model
        return variance_inflation(model) if allows(model, VIF) and not model.design.by else None

    def figures(self) -> dict[str, Any]:
        """matplotlib figures, by title."""
        require_matplotlib()
        from streamreg.diagnostics.plots import figures

        return {title: figure for section in figures(self._findings).values() for title, figure in section.items()}

    def html(self) -> str:
        """Return the report, as one self-contained page."""
        require_matplotlib()
        from streamreg.diagnostics.page import page

        return page(self._findings, self.tests, self.influence, self.vif)

    def __repr__(self) -> str:
        return "\n\n".join(text.as_text(*text.grid(table)) for table in (self.tests, self.influence))
