"""Diagnostics and the report."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from streamreg.api.options import explains_keywords
from streamreg.atomic_files import check_writable, refuse_if_input, replacing
from streamreg.attempts import attempts
from streamreg.diagnostics.findings import examine
from streamreg.diagnostics.outcome import Diagnostics, require_matplotlib
from streamreg.errors import OutputError, UsageError
from streamreg.execution.planner import Passes, plan
from streamreg.execution.scan import Scan
from streamreg.execution.settings import ExecutionSettings
from streamreg.formula.design import Design
from streamreg.incremental.window import scan_window
from streamreg.locations import local_file, not_a_path
from streamreg.names import Names
from streamreg.results.fit import Fitted, history_of, model_of
from streamreg.sources.bind_source import required_columns
from streamreg.sources.csv.csv_options import CsvOptions
from streamreg.sources.open_source import Selection, open_source
from streamreg.sources.source import Source


def _design_to_read(design: Design, source: Source) -> Design:
    """New rows need no clusters. Where a source has them, rows that lack one are left out, as in the fit."""
    unclustered, names = design.without_clusters(), Names(source.schema.names)
    has_clusters = all(names.find(name) is not None for name in design.inputs if name not in unclustered.inputs)
    return (design if has_clusters else unclustered).with_raw_inputs()


def _diagnose(
    fit: Fitted, source: Any, selection: Selection, settings: ExecutionSettings, output: str | None = None
) -> Diagnostics:
    model, history = model_of(fit), history_of(fit)
    fitted = model.design if history is None else history.design
    with closing(open_source(source, selection, replace(required_columns(fitted.spec), kinds=fitted.inputs))) as opened:
        if output is not None:
            refuse_if_input(output, opened.files)
        for attempt in attempts():
            with attempt:
                design = _design_to_read(fitted, opened)
                scan = scan_window(opened, design, history, settings) if history else Scan.of(opened, design, settings)
                findings = examine(plan(scan, Passes(are_several=True, can_run_in_sql=False), attempt), model, history)
    return Diagnostics(findings)


@explains_keywords
def diagnose(
    fit: Fitted,
    source: Any,
    *,
    table: str | None = None,
    query: str | None = None,
    where: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    missing: str | Sequence[str] | None = None,
    date_format: str | None = None,
    quote: str | None = None,
    batch_rows: int | None = None,
    threads: int | None = None,
    progress: bool | Callable[[int], None] = False,
) -> Diagnostics:
    """Return tests, influential rows and plots of the residuals, from two passes. The options are those of `fit`."""
    csv = CsvOptions(separator, decimal, encoding, skip_rows, missing, date_format, quote)
    selection = Selection(table, query, where, csv)
    settings = ExecutionSettings("stream", batch_rows, threads, progress)
    return _diagnose(fit, source, selection, settings)


@explains_keywords
def report(
    fit: Fitted,
    source: Any,
    output: str | os.PathLike[str] = "report.html",
    *,
    table: str | None = None,
    query: str | None = None,
    where: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    missing: str | Sequence[str] | None = None,
    date_format: str | None = None,
    quote: str | None = None,
    batch_rows: int | None = None,
    threads: int | None = None,
    progress: bool | Callable[[int], None] = False,
) -> Diagnostics:
    """Write the diagnostics as one self-contained page, and return them. The options are those of `fit`."""
    csv = CsvOptions(separator, decimal, encoding, skip_rows, missing, date_format, quote)
    selection = Selection(table, query, where, csv)
    settings = ExecutionSettings("stream", batch_rows, threads, progress)
    if (path := local_file(output)) is None:
        raise UsageError(f"{not_a_path(output)} A report is written to a local file, such as report.html.")
    if not path.lower().endswith((".html", ".htm")):
        raise UsageError("The report's name must end in .html.")
    require_matplotlib()
    from streamreg.diagnostics.page import is_report

    check_writable(path)
    if os.path.exists(path) and os.path.getsize(path) and not is_report(path):
        raise OutputError(f"{path} exists and is not an earlier report, so it is not overwritten. Choose another path.")
    diagnostics = _diagnose(fit, source, selection, settings, path)
    with replacing(path) as file:
        file.write(diagnostics.html().encode())
    return diagnostics
