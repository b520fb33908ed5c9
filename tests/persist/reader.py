"""A reader of saved models that follows docs/format.md alone, and so shows that the page is enough."""

import hashlib
import itertools
import json
import struct
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FUNCTIONS = {
    "neg": np.negative, "abs": np.abs, "sqrt": np.sqrt, "exp": np.exp,
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p,
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power,
}  # fmt: skip
COMPARISONS = {
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal,
}  # fmt: skip
DATE_PARTS = {
    "year": pc.year,
    "month": pc.month,
    "hour": pc.hour,
    "weekday": lambda moments: pc.day_of_week(moments, count_from_zero=False),
    "date": lambda moments: moments.cast(pa.date32()),
}
INVERSE_LINKS = {"gaussian": np.positive, "binomial": lambda linear: 1 / (1 + np.exp(-linear)), "poisson": np.exp}
PER_DAY = {"s": 86400, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}


def read(path):
    """Return the file's version and its tree."""
    data = Path(path).read_bytes()
    magic, version, checksum, length = struct.unpack_from("<12sI32sQ", data)
    if magic != b"STREAMREG\r\n\x1a" or hashlib.sha256(data[48:]).digest() != checksum:
        raise ValueError(f"{path} is not a whole model.")

    def restore(entry):
        if "$" not in entry:
            return entry
        start = 56 + length + entry["offset"]
        blob = data[start:]
        if entry["$"] == "arrow":
            return pa.ipc.open_stream(blob).read_next_batch().column(0)
        return np.frombuffer(blob, entry["$"], int(np.prod(entry["shape"]))).reshape(entry["shape"])

    return version, json.loads(data[56 : 56 + length], object_hook=restore)


def _plain(values):
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def _listed(values):
    return _plain(values).to_pylist()


def _columns(tree, roles=("exogenous", "endogenous")):
    """Return the name and atom of each column, and the level that it asks of each of its keys."""
    levels = {each["key"]: _listed(each["values"]) for each in tree["column_levels"]}
    columns = []
    for block in (block for block in tree["design"]["blocks"] if block["role"] in roles):
        parts = block["parts"]
        for backwards in itertools.product(*[levels.get(part["key"], [None]) for part in reversed(parts)]):
            cell = list(zip(parts, reversed(backwards), strict=True))
            name = ":".join(
                part["label"] + ("" if part["key"] is None else f"[{'T.' * part['contrasts']}{level}]")
                for part, level in cell
            )
            wanted = {part["key"]: level for part, level in cell if part["key"] is not None}
            columns.append((name or "Intercept", block["atom"], wanted))
    return columns


def column_names(tree):
    """Return the names of the P regressors, with those of reference levels."""
    return [name for name, _, _ in _columns(tree)]


def groups(tree):
    """Return each group's values of `by`."""
    return list(zip(*map(_listed, tree["sums"]["groups"]), strict=True)) or [()]


def coefficients(tree):
    """Return, for each group, the reported estimate and standard error of each kept column by its name."""
    estimates, covariance, blocks = tree["estimates"], tree["covariance"], tree["design"]["blocks"]
    names, atoms = column_names(tree), [atom for _, atom, _ in _columns(tree)]
    found = {}
    for at, group in enumerate(groups(tree)):
        center, coef, factor = estimates["center"][at], estimates["coef"][at].copy(), covariance["factor"][at].copy()
        if not blocks[0]["parts"]:
            coef[0] += center[blocks[-1]["atom"]] - center[atoms] @ coef
            factor[0] -= center[atoms] @ factor
        errors = np.sqrt(factor**2 @ covariance["signs"][at])
        found[group] = {names[j]: (coef[j], errors[j]) for j in np.flatnonzero(estimates["kept"][at])}
    return found


def _values(expression, frame):
    """Evaluate an expression to an Arrow array, which is null where an input is missing."""
    if "column" in expression:
        return _plain(pa.array(frame[expression["column"]], from_pandas=True))
    if "constant" in expression:
        return pa.array([expression["constant"]] * len(frame))
    name, args = expression["call"], expression["args"]
    if name in DATE_PARTS:
        moments, zone = _values(args[0], frame), args[1]["constant"] if args[1:] else "UTC"
        if not pa.types.is_timestamp(moments.type):
            moments = moments.cast(pa.timestamp("s"))
        return DATE_PARTS[name](moments.cast(pa.timestamp(moments.type.unit, zone)))
    if name == "I":
        return _values(args[0], frame)
    values = [_values(arg, frame) for arg in args]
    if any(isinstance(arg.get("constant"), str) for arg in args):
        return (pc.equal if name == "==" else pc.not_equal)(*(each.cast(pa.string()) for each in values))
    numbers = [_as_numbers(each) for each in values]
    return pa.array((FUNCTIONS | COMPARISONS)[name](*numbers), mask=np.isnan(numbers).any(axis=0))


def _as_numbers(values):
    per_day = 1
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    if pa.types.is_timestamp(values.type) or pa.types.is_duration(values.type):
        values, per_day = values.cast(pa.int64()), PER_DAY[values.type.unit]
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / per_day


def predict(tree, frame):
    """Return the mean response of each row of a pandas frame, or NaN where the model has none."""
    design, estimates, columns = tree["design"], tree["estimates"], _columns(tree)
    keys = {key for _, _, wanted in columns for key in wanted}
    key_values = {key: _listed(_values(design["keys"][key], frame)) for key in keys.union(*design["effects"])}
    atoms = {
        atom: reduce(np.multiply, [_as_numbers(_values(e, frame)) for e in design["atoms"][atom]], np.ones(len(frame)))
        for atom in {atom for _, atom, _ in columns} | {design["offset_atom"] or 0}
    }
    by = [_listed(_values(each, frame)) for each in design["by"]]
    positions = {group: at for at, group in enumerate(groups(tree))}
    seen = {(group, *each) for group, cell, _ in _cells(tree) for each in cell.items()}
    effect_rows = [
        {level: at for at, level in enumerate(zip(each["group"].tolist(), *map(_listed, each["values"]), strict=True))}
        for each in tree["effects"]
    ]

    def linear(row):
        group = positions.get(tuple(each[row] for each in by))
        if group is None or not estimates["fitted"][group]:
            return np.nan
        if any((group, key, key_values[key][row]) not in seen for key in keys):
            return np.nan
        center = estimates["center"][group]
        x = np.array(
            [
                (atoms[atom][row] - center[atom]) * all(key_values[key][row] == level for key, level in wanted.items())
                for _, atom, wanted in columns
            ]
        )
        base, null = center[design["blocks"][-1]["atom"]], 0.0
        if design["offset_atom"] is not None:
            base += atoms[design["offset_atom"]][row]
        for effect, crossed, rows in zip(tree["effects"], design["effects"], effect_rows, strict=True):
            if (at := rows.get((group, *(key_values[key][row] for key in crossed)))) is None:
                return np.nan
            x, base = x - effect["means"][at, : len(x)], base + effect["means"][at, -1]
            null += effect["null_vector"][at]
        if abs(null) > 1e-6 or (np.abs(x @ estimates["null_space"][group]) > 1).any():
            return np.nan
        return x @ estimates["coef"][group] + base

    return INVERSE_LINKS[tree["family"]](np.array([linear(row) for row in range(len(frame))]))


def _cells(tree):
    """Yield the group and levels of every cell of every table, with its sums by pair of atoms."""
    levels = {each["key"]: _listed(each["values"]) for each in tree["sums"]["levels"]}
    for table in tree["sums"]["tables"]:
        pairs = [frozenset(pair) for pair in table["pairs"].T.tolist()]
        for (group, *codes), sums in zip(table["cells"].T.tolist(), table["products"].sum(axis=0).T, strict=True):
            cell = {key: levels[key][code] for key, code in zip(table["keys"], codes, strict=True)}
            yield group, cell, dict(zip(pairs, sums, strict=True))


def is_least_squares(tree):
    """Tell whether the coefficients solve the normal equations of the stored sums."""
    roles = {block["role"] for block in tree["design"]["blocks"]}
    return tree["family"] == "gaussian" and not (tree["penalty"] or tree["effects"] or "instrument" in roles)


def solve(tree):
    """Return, for each group, the coefficient of each kept column by its name, solved anew from the sums."""
    columns = _columns(tree, ("exogenous", "response"))
    sums = {(group, frozenset(cell.items())): products for group, cell, products in _cells(tree)}

    def cross(group, left, right):
        # Columns that ask for two levels of one key have no cell in common, and nor has a pair that no row has.
        products = sums.get((group, frozenset([*left[2].items(), *right[2].items()])))
        return 0.0 if products is None else products[frozenset([left[1], right[1]])]

    found = {}
    for at, group in enumerate(groups(tree)):
        kept = [columns[j] for j in np.flatnonzero(tree["estimates"]["kept"][at])]
        gram = np.array([[cross(at, left, right) for right in [*kept, columns[-1]]] for left in kept])
        solution = np.linalg.solve(gram[:, :-1], gram[:, -1]) if kept else []
        found[group] = {name: value for (name, _, _), value in zip(kept, solution, strict=True)}
    return found
