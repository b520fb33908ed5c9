"""The keywords that several functions share, and the scan that they describe."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict, TypeVar

from streamreg.atomic_files import refuse_if_input
from streamreg.attempts import attempts
from streamreg.errors import UsageError
from streamreg.execution.scan import Scan, required_columns
from streamreg.execution.settings import ExecutionSettings
from streamreg.formula.design import Design
from streamreg.formula.spec import Spec
from streamreg.sources.csv_options import CsvOptions
from streamreg.sources.open_source import Selection, open_source

Result = TypeVar("Result")


class ReadKeywords(TypedDict, total=False):
    table: str | None
    query: str | None
    where: str | None
    separator: str | None
    decimal: str | None
    encoding: str | None
    skip_rows: int | None
    missing: str | Sequence[str] | None
    date_format: str | None
    quote: str | None
    batch_rows: int | None
    threads: int | None
    progress: bool | Callable[[int], None] | None


class FitOptions(ReadKeywords, total=False):
    weights: str | None
    frequency: str | None
    vcov: str | None
    cluster: str | Sequence[str] | None
    family: str | None
    offset: str | None
    smearing: bool
    strategy: str | None


def check_keywords(options: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in options:
        if name not in known:
            near = ["sr.fit_by"] if name == "by" else difflib.get_close_matches(name, known, 1)
            raise UsageError(
                f"There is no option {name!r} here. "
                + (f"Did you mean {near[0]}?" if near else f"The options are {', '.join(known)}.")
            )


def _given(record: type, options: Mapping[str, Any]) -> dict[str, Any]:
    return {each.name: options[each.name] for each in fields(record) if options.get(each.name) is not None}


@dataclass(frozen=True)
class ReadOptions:
    selection: Selection
    execution: ExecutionSettings

    @classmethod
    def of(cls, options: Mapping[str, Any], allowed: type = ReadKeywords) -> "ReadOptions":
        check_keywords(options, list(allowed.__annotations__))
        selection = Selection(**_given(Selection, options), csv=CsvOptions(**_given(CsvOptions, options)))
        return cls(selection, ExecutionSettings(**_given(ExecutionSettings, options)))


def spec_of(formula: str, options: Mapping[str, Any], **more: Any) -> Spec:
    return Spec(formula, **_given(Spec, {**options, **more}))


def scanning(
    source: Any,
    spec: Spec,
    reading: ReadOptions,
    task: Callable[[Scan], Result],
    output: str | None = None,
    version_1: Design | None = None,
) -> Result:
    """Open the source, run the task, and close it. The task starts again if a column's type proves to be wider.

    With the design of a `version_1` model, the request and the columns are read as they were for that.
    """
    wanted = replace(required_columns(spec), kinds=version_1.inputs if version_1 else {})
    with closing(open_source(source, reading.selection, wanted)) as opened:
        if output is not None:
            refuse_if_input(output, opened.files)
        for attempt in attempts():
            with attempt:
                result = task(Scan.of(opened, spec, reading.execution, version_1 is not None))
    return result
