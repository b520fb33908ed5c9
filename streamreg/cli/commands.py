"""One function for each command."""

import inspect
import os
import re
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np

import streamreg as sr
from streamreg.arrays import table_of
from streamreg.atomic_files import refuse_if_input
from streamreg.cli.printing import fit_json, print_csv, print_fit, print_json, print_table
from streamreg.combinations import Property, Task, require
from streamreg.errors import UsageError
from streamreg.numerics.distributions import check_level
from streamreg.results.fit import Fit, Fitted, model_of

_DEMO_TABLE = """
CREATE TABLE sales AS
SELECT city, size, age,
       exp(11 + 0.8 * ln(size) - 0.005 * age + [0, 0.25, -0.15][place] + 0.2 * noise)::DECIMAL(12, 2) AS price
FROM (
  SELECT 1 + (hash(i, 1) % 3)::INT AS place, ['Austin', 'Boston', 'Cleveland'][place] AS city,
         30 + (hash(i, 2) % 170)::INT AS size, nullif(hash(i, 3) % 100, 99)::INT AS age,
         sqrt(-2 * ln((1 + hash(i, 4) % 1000003) / 1000004)) * cos(2 * pi() * (hash(i, 5) % 1000003) / 1000003) AS noise
  FROM range(?) AS t(i)
)"""


def _pick(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _keywords(arguments: Namespace, function: Callable[..., Any]) -> dict[str, Any]:
    """Return the flags that were given for a function's keywords. Each keyword has a flag of its own name."""
    names = [name for name, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY]
    return {name: value for name, value in _pick(arguments, *names).items() if value is not None}


def _note(message: str) -> None:
    print(message, file=sys.stderr)


def _results_name(arguments: Namespace) -> str:
    """So that two models written to one database do not share tables."""
    path = getattr(arguments, "save", None) or getattr(arguments, "model", None)
    return str(arguments.results_name or (re.sub(r"\W", "_", Path(path).stem) if path else "streamreg"))


def _check_outputs(arguments: Namespace, *inputs: str) -> None:
    """Before the scan, so that it is not wasted."""
    check_level(arguments.level)
    if getattr(arguments, "save", None):
        from streamreg.persist.saving import check_replaceable
        from streamreg.persist.stores import open_store

        refuse_if_input(arguments.save, inputs)
        check_replaceable(open_store(arguments.save))
    if getattr(arguments, "results", None):
        from streamreg.api.writing import check_result_tables

        check_result_tables(arguments.results, _results_name(arguments), arguments.if_exists)


def _keep(fit: Fitted, arguments: Namespace, **more: Any) -> None:
    if getattr(arguments, "save", None):
        fit.save(arguments.save)
    if getattr(arguments, "results", None):
        sr.write_results(
            fit,
            arguments.results,
            _results_name(arguments),
            if_exists=arguments.if_exists,
            level=arguments.level,
            **more,
        )


def _deliver(fit: Fitted, arguments: Namespace) -> None:
    try:
        _keep(fit, arguments)
    finally:
        print_fit(fit, arguments.format, arguments.level)


def _single(path: str, task: str) -> Fit:
    remedy = "In Python, take one group's fit: sr.load(path)[group]."
    require(model_of(fit := sr.load(path)), Task(task, Property.UNGROUPED, remedy))
    return cast(Fit, fit)


def demo(arguments: Namespace) -> None:
    import duckdb

    formula = "log(price) ~ log(size) + age + city"
    with tempfile.TemporaryDirectory(prefix="streamreg-") as folder:
        path = os.path.join(folder, "shop.duckdb")
        with duckdb.connect(path) as connection:
            connection.execute(_DEMO_TABLE, [max(arguments.rows, 0)])
        _note(f"Generated {arguments.rows:,} house sales in a DuckDB file, with log(size) 0.8 and age -0.005.")
        _note(f"$ streamreg fit '{formula}' shop.duckdb --table sales\n")
        started = time.perf_counter()
        result = sr.fit(formula, path, table="sales", progress=True)
        seconds = time.perf_counter() - started
    print(result, flush=True)
    _note(f"\nFitted in {seconds:.2f} s.")


def fit(arguments: Namespace) -> None:
    _check_outputs(arguments, arguments.source)
    given, options = (arguments.formula, arguments.source), _keywords(arguments, sr.fit)
    _deliver(sr.fit_by(*given, by=arguments.by, **options) if arguments.by else sr.fit(*given, **options), arguments)


def predict(arguments: Namespace) -> None:
    model = sr.load(arguments.model)
    if arguments.output_table or arguments.output not in (None, "-"):
        output = arguments.output or arguments.source
        refuse_if_input(output, [arguments.model])
        sr.write_predictions(model, arguments.source, output, **_keywords(arguments, sr.write_predictions))
    else:
        options = _keywords(arguments, sr.predict)
        options["progress"] = arguments.progress and not sys.stdout.isatty()
        reader = sr.predict(model, arguments.source, **options)
        print_csv(reader.schema, reader)
    if arguments.scale == "original":
        from streamreg.postestimation.prediction import PredictOptions

        _note(f"note: predictions are on the original scale, {PredictOptions(model_of(model), scale='original').note}.")


def show(arguments: Namespace) -> None:
    _check_outputs(arguments)
    what = arguments.what
    model = _single(arguments.model, what) if what in ("anova", "vif", "standardized") else sr.load(arguments.model)
    if what is None:
        return _deliver(model, arguments)
    _keep(model, arguments)
    parameters = {"anova": ["type"], "rolling": ["window", "level"], "glance": ["level"]}.get(what, [])
    return print_table(getattr(model, what)(**_pick(arguments, *parameters)), arguments.format)


def refresh(arguments: Namespace) -> None:
    _check_outputs(arguments)
    result = sr.refresh(arguments.model, arguments.formula, arguments.source, **_keywords(arguments, sr.refresh))
    _keep(result.fit, arguments, run_at=result.changes.run_at)
    if arguments.format == "json":
        return print_json({**fit_json(result.fit, arguments.level), "changes": result.changes.to_dict()})
    print(result.changes, end="\n\n", file=sys.stdout if arguments.format == "text" else sys.stderr)
    return print_fit(result.fit, arguments.format, arguments.level)


def merge(arguments: Namespace) -> None:
    _check_outputs(arguments, *arguments.models)
    _deliver(sr.merge(*arguments.models), arguments)


def report(arguments: Namespace) -> None:
    refuse_if_input(arguments.output, [arguments.model])
    sr.report(sr.load(arguments.model), arguments.source, arguments.output, **_keywords(arguments, sr.report))
    _note(f"Wrote {arguments.output}")


def diagnose(arguments: Namespace) -> None:
    found = sr.diagnose(sr.load(arguments.model), arguments.source, **_keywords(arguments, sr.diagnose))
    print_table(getattr(found, arguments.what), arguments.format)


def test(arguments: Namespace) -> None:
    if bool(arguments.hypothesis) == bool(arguments.against):
        raise UsageError("Give a hypothesis, or --against a nested model.")
    model, other = _single(arguments.model, "A test"), arguments.against
    result = (
        model.compare(other if "~" in other and not os.path.exists(other) else _single(other, "A test"))
        if other
        else model.wald(arguments.hypothesis)
    )
    print_table(table_of(**{name: np.array([value]) for name, value in asdict(result).items()}), arguments.format)


def submodel(arguments: Namespace) -> None:
    _check_outputs(arguments, arguments.model)
    _deliver(sr.load(arguments.model).submodel(arguments.formula), arguments)


def _penalty(arguments: Namespace) -> dict[str, Any]:
    return {**_pick(arguments, "penalty", "l1_ratio", "standardize"), "alphas": arguments.alpha or arguments.alphas}


def penalize(arguments: Namespace) -> None:
    _check_outputs(arguments, arguments.model)
    path = _single(arguments.model, "A penalty").penalize(**_penalty(arguments))
    if len(path) == 1:
        return _deliver(path[0], arguments)
    if arguments.save:
        raise UsageError("--save takes one fit. Give one --alpha, or let `streamreg cv` choose it.")
    return print_table(path.tidy() if arguments.format in ("csv", "json") else path.glance(), arguments.format)


def cv(arguments: Namespace) -> None:
    _check_outputs(arguments, arguments.source)
    options = _keywords(arguments, sr.cross_validate) | _penalty(arguments)
    result = sr.cross_validate(arguments.formula, arguments.source, **options)
    _keep(result.best, arguments)
    if arguments.format == "json":
        print_json({**fit_json(result.best, arguments.level), "cross_validation": result.glance().to_pylist()})
    elif arguments.format == "text":
        print(result)
    else:
        print_table(result.glance(), arguments.format)


def sql(arguments: Namespace) -> None:
    statements = sr.fitting_sql(
        arguments.formula, arguments.source, arguments.by, **_keywords(arguments, sr.fitting_sql)
    )
    print("\n\n".join(f"{statement};" for statement in statements))


def export(arguments: Namespace) -> None:
    model = sr.load(arguments.model)
    if not arguments.view:
        print(sr.scoring_sql(model, arguments.source, **_keywords(arguments, sr.scoring_sql)) + ";")
    elif arguments.source is None:
        raise UsageError("--view needs the database in which to create it.")
    else:
        sr.create_view(model, arguments.source, arguments.view, **_keywords(arguments, sr.create_view))
        _note(f"Created the view {arguments.view}")
