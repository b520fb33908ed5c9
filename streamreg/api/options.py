"""What the public functions share in handling their keywords."""

import difflib
import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from streamreg.errors import UsageError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def explains_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Answer a keyword that the function lacks with the nearest one that it has."""
    known = list(inspect.signature(function).parameters)

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        for name in keywords:
            if name not in known:
                near = ["sr.fit_by"] if name == "by" else difflib.get_close_matches(name, known, 1)
                hint = f"Did you mean {near[0]}?" if near else f"The options are {', '.join(known)}."
                raise UsageError(f"There is no option {name!r} here. {hint}")
        return function(*arguments, **keywords)

    return call
