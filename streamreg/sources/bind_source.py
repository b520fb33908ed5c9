"""Between a spec and a source: which columns to open it for, and the design that its schema gives."""

import re
from contextlib import suppress

from streamreg.errors import FormulaError
from streamreg.formula.binding import bind
from streamreg.formula.declared import Declared
from streamreg.formula.design import Design
from streamreg.formula.expr import column_names
from streamreg.formula.keys import with_plain_keys
from streamreg.formula.kinds import kinds_of
from streamreg.formula.parse import parse_option
from streamreg.formula.spec import DesignSpec
from streamreg.formula.text_check import TextAsNumberError, odd_one_out
from streamreg.names import Names, split_list
from streamreg.sources.source import Request, RequiredColumns, Source

_EXAMPLE_ROWS = 100_000
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def _names_in(*options: str | None) -> set[str]:
    found: set[str] = set()
    for option in filter(None, options):
        # Until the columns are known, a-b or a:b may be an expression or the name of one.
        for piece in {option, *split_list(option, "+,"), *split_list(option, "+,:^#")}:
            found.update([] if "(" in piece or "`" in piece else [piece])
            with suppress(FormulaError):
                found.update(column_names(parse_option(piece)))
    return found


def required_columns(spec: DesignSpec) -> RequiredColumns:
    names, numbers, has_dot = spec.parsed.names()
    keys = [*spec.cluster, *spec.by, *spec.fold_key, spec.partition or ""]
    computed_keys = [piece for key in keys for piece in split_list(key, "+,:^#") if re.search(r"\w\(|[<>]", piece)]
    numbers |= _names_in(spec.weights, spec.frequency, spec.offset, *computed_keys)
    return RequiredColumns(frozenset(names | numbers | _names_in(*keys)), frozenset(numbers), has_dot)


def bind_source(spec: DesignSpec, source: Source, as_version_1: bool = False) -> Design:
    """Bind a spec to a source's schema. In format version 1, `a + b` was one key, and types declared nothing."""
    # `.` does not stand for a row index that pandas saved.
    columns = [
        (name, kind)
        for name, kind in kinds_of(source.schema)
        if not _PANDAS_INDEX.fullmatch(name) or required_columns(spec).is_named(name)
    ]
    try:
        if as_version_1:
            return bind(spec, columns, None)
        return bind(with_plain_keys(spec, Names(source.schema.names)), columns, Declared.of(source.schema))
    except TextAsNumberError as error:
        raise TextAsNumberError(error.column, _example(source, error.column)) from None


def _example(source: Source, column: str) -> str | None:
    """Return a value that shows why the column is text."""
    if source.is_distributed:
        return None
    name = Names(source.schema.names).resolve(column)
    request = Request([name], frozenset([name]), _EXAMPLE_ROWS, ordered=True, limit=_EXAMPLE_ROWS)
    batch = next(source.parts(request)[0], None)
    values = [] if batch is None else batch.column(0).drop_null().to_pylist()
    return odd_one_out(values) if values else None
