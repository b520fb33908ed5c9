"""Reads the options that name keys: `cluster`, `by`, `fold_key` and `partition`.

As in fixest and Stata, `a + b` is two keys, and `a:b`, `a^b` and `a#b` are the pair. A column's name always wins.
"""

from contextlib import suppress
from dataclasses import replace

from streamreg.errors import FormulaError
from streamreg.formula.expr import COMPARISONS, PRECEDENCE, Call
from streamreg.formula.parse import parse_option
from streamreg.formula.spec import DesignSpec
from streamreg.names import Names, split_list

PAIR = ":"


def _is_comparison(written: str) -> bool:
    with suppress(FormulaError):
        return isinstance(expr := parse_option(written), Call) and expr.name in COMPARISONS
    return False


def _is_arithmetic(written: str) -> bool:
    with suppress(ValueError):
        float(written)
        return True
    expr = parse_option(written)
    if isinstance(expr, Call) and expr.name in COMPARISONS:  # a + b > 0 may be one key or two
        return any(isinstance(side, Call) and side.name == "+" for side in expr.args)
    return isinstance(expr, Call) and expr.name in PRECEDENCE


def split_keys(written: str, columns: Names) -> list[list[str]]:
    """Return the keys that one option names, each as the columns or expressions that it crosses."""

    def split(text: str, marks: str) -> list[str]:
        is_whole = columns.find(text) is not None or _is_comparison(text)
        return [text] if is_whole else split_list(text.strip().removeprefix("~"), marks) or [text]

    return [split(key, ":^#") for key in split(written, "+,")]


def with_plain_keys(spec: DesignSpec, columns: Names) -> DesignSpec:
    """Return the request with one key to an entry, and with pairs written `a:b`."""

    def keys_of(option: str, *entries: str) -> list[list[str]]:
        keys = []
        for written in entries:
            keys += (found := split_keys(written, columns))
            if any(columns.find(part) is None and _is_arithmetic(part) for key in found for part in key):
                raise FormulaError(
                    f"{option}={written!r} has arithmetic. For its value, write I({written}). "
                    "For two keys write a + b, and for their pairs a:b."
                )
        return keys

    def flat(option: str, *entries: str) -> tuple[str, ...]:
        return tuple(part for key in keys_of(option, *entries) for part in key)

    partition = flat("partition", spec.partition) if spec.partition else (None,)
    if len(partition) > 1:
        raise FormulaError(
            f"partition={spec.partition!r} names several keys, and takes one. "
            "Combine them inside I(), as in I(100 * year + month)."
        )
    return replace(
        spec,
        cluster=tuple(map(PAIR.join, keys_of("cluster", *spec.cluster))),
        by=flat("by", *spec.by),
        fold_key=flat("fold_key", *spec.fold_key),
        partition=partition[0],
    )
