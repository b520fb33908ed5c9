"""Results on standard output, in the format that was asked for."""

import json
import math
import sys
from typing import Any

import pyarrow as pa

from streamreg.results import text
from streamreg.results.fit import Fit, Fitted
from streamreg.sinks.file_writers import write_csv


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(
        json.dumps(
            _finite(value), indent=2, default=lambda each: each.isoformat() if hasattr(each, "isoformat") else str(each)
        )
    )


def print_csv(schema: pa.Schema, batches: Any) -> None:
    sys.stdout.flush()
    write_csv(sys.stdout.buffer, schema, batches)


def print_table(table: pa.Table, form: str) -> None:
    if form == "json":
        print_json(table.to_pylist())
    elif form == "csv":
        print_csv(table.schema, table.to_batches())
    else:
        print((text.as_markdown if form == "markdown" else text.as_text)(*text.grid(table)))


def fit_json(fit: Fitted, level: float) -> dict[str, Any]:
    models = fit.glance(level).to_pylist()
    return {"coefficients": fit.tidy(level).to_pylist(), "model": models[0] if isinstance(fit, Fit) else models}


def print_fit(fit: Fitted, form: str, level: float) -> None:
    if form == "json":
        print_json(fit_json(fit, level))
    elif form == "csv":
        print_table(fit.tidy(level), form)
    else:
        print(fit.summary(level).markdown() if form == "markdown" else fit.summary(level))
