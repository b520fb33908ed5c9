"""Diagnostics and the report."""

import os
from contextlib import closing
from dataclasses import replace
from typing import Any, Unpack

from streamreg.api.options import ReadKeywords, ReadOptions
from streamreg.atomic_files import check_writable, refuse_if_input, replacing
from streamreg.attempts import attempts
from streamreg.diagnostics.findings import examine
from streamreg.diagnostics.outcome import Diagnostics, require_matplotlib
from streamreg.errors import OutputError, UsageError
from streamreg.execution.scan import Scan, required_columns
from streamreg.locations import report_path
from streamreg.results.fit import Fitted, history_of, model_of
from streamreg.sources.open_source import open_source


def _diagnosed(fit: Fitted, source: Any, reading: ReadOptions, output: str | None = None) -> Diagnostics:
    model = model_of(fit)
    wanted = replace(required_columns(model.design.spec), kinds=model.design.inputs)
    with closing(open_source(source, reading.selection, wanted)) as opened:
        if output is not None:
            refuse_if_input(output, opened.files)
        for attempt in attempts():
            with attempt:
                findings = examine(Scan.for_design(opened, model.design, reading.execution), model, history_of(fit))
    return Diagnostics(findings)


def diagnose(fit: Fitted, source: Any, **options: Unpack[ReadKeywords]) -> Diagnostics:
    """Tests, influential rows and plots of the residuals, from two passes over the source."""
    return _diagnosed(fit, source, ReadOptions.of(options))


def report(
    fit: Fitted, source: Any, output: str | os.PathLike[str] = "report.html", **options: Unpack[ReadKeywords]
) -> Diagnostics:
    """Write the diagnostics as one self-contained page, and return them."""
    path = report_path(output)
    if not path.lower().endswith((".html", ".htm")):
        raise UsageError("The report's name must end in .html.")
    require_matplotlib()
    from streamreg.diagnostics.page import is_report

    check_writable(path)
    if os.path.exists(path) and os.path.getsize(path) and not is_report(path):
        raise OutputError(f"{path} exists and is not an earlier report, so it is not overwritten. Choose another path.")
    diagnostics = _diagnosed(fit, source, ReadOptions.of(options), path)
    with replacing(path) as file:
        file.write(diagnostics.html().encode())
    return diagnostics
