"""Chooses between streaming the rows and summing them in the database, from a look at the first rows."""

from dataclasses import replace
from itertools import chain, islice

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import UsageError
from streamreg.execution.bound_table import BoundTable
from streamreg.execution.in_database import SqlExecutor
from streamreg.execution.scan import Scan
from streamreg.formula.evaluate import evaluate
from streamreg.formula.expr import Column
from streamreg.formula.kinds import Kind
from streamreg.moments.gram import typical
from streamreg.moments.levels import Keys
from streamreg.moments.rows import Rows
from streamreg.sources.source import Source
from streamreg.sources.sql_table import SqlTable
from streamreg.sql.dialects import PARQUET_COSTS, Costs, named_dialect
from streamreg.sql.sum_queries import SumQueries, row_checksum

_PILOT_ROWS = 4096
_PILOT_VALUES = 1 << 16
_FEW_VALUES = 64
_MOST_ATOMS = 200  # past this, no engine's sums beat streaming
_FEW_CELLS = 100_000
_WORTH_PLANNING = 5_000_000  # rows of a local source; fewer are streamed in little more time than a plan takes


def _pilot(scan: Scan) -> Rows | None:
    size = max(256, min(_PILOT_ROWS, _PILOT_VALUES // len(scan.columns)))
    source = scan.source.of_files(scan.source.files[:1]) or scan.source
    batches = chain.from_iterable(source.parts(replace(scan.request(), batch_rows=size, limit=size, threads=1))[:1])
    # A database's result is read to its end, which frees the connection.
    first = list(batches if isinstance(source, SqlTable) else islice(batches, 1))
    return evaluate(scan.design, max(first, key=len)) if first else None


def _distinct(codes: Array) -> float:
    """Estimate their number in the whole table, from how many values the sample has once and twice (Chao)."""
    counts = np.bincount(codes)
    once, twice = (counts == 1).sum(), (counts == 2).sum()
    return float((counts > 0).sum() + once * (once - 1) / (2 * (twice + 1)))


def _compression(scan: Scan, rows: Rows) -> tuple[tuple[int, ...], float]:
    """Return the atoms to group by, and the number of cells."""
    design = scan.design
    keys = [*rows.groups, *(rows.keys[key] for key in design.layout.keys)]
    cells = _distinct(Keys(len(keys)).encode(keys, len(rows)))
    counts = {}
    for atom in range(1, len(design.atoms)):
        (expr, *more) = design.atoms[atom]
        is_odd = isinstance(expr, Column) and design.inputs[expr.name] == Kind.DURATION
        if not more and not is_odd and atom != design.response_atom:
            counts[atom] = np.count_nonzero(np.diff(np.sort(rows.atoms[atom]))) + 1
    discrete = []
    most = min(_FEW_CELLS, max(scan.source.rows or 0, 50 * len(rows)) / 100)
    for atom in sorted(counts, key=counts.__getitem__):
        if 1 < counts[atom] <= min(_FEW_VALUES, len(rows) / 8) and cells * counts[atom] <= most:
            discrete.append(atom)
            cells *= counts[atom]
    return tuple(sorted(discrete)), cells


def _is_faster(scan: Scan, costs: Costs, discrete: tuple[int, ...], cells: float, is_robust: bool) -> bool:
    design, is_local = scan.design, scan.source.cheap_to_read
    summed = len(design.atoms) - len(discrete)
    sums = summed * (summed + 1) / 2
    keys = [*design.groups, *(design.keys[key] for key in design.layout.keys)]
    texts = sum(isinstance(key, Column) and design.inputs[key.name] == Kind.TEXT for key in keys)
    in_sql = (
        len(scan.columns) * costs.column
        + sums * costs.sum
        + texts * costs.text_key
        + (len(keys) - texts + len(discrete)) * costs.key
    )
    in_sql += min(cells / (scan.source.rows or 1_000_000), 1) * (sums + 10) * costs.fetched_sum
    keyed_sums = sum(
        len(pairs) for table, pairs in design.layout.tables.items() if table or (design.groups and cells > 1000)
    )
    streamed = len(scan.columns) * costs.streamed_column + keyed_sums * costs.streamed_keyed_sum
    if is_robust:
        # The second pass reads a remote source's local copy; in SQL, clusters make it fetch a row for each.
        in_sql, streamed = in_sql * (3 if design.clusters else 2), streamed * (2 if is_local else 1)
    return in_sql < streamed


def _costs(source: Source) -> Costs | None:
    """Return None where streaming is taken without a look."""
    if source.is_one_time or (source.cheap_to_read and (source.rows or 0) < _WORTH_PLANNING):
        return None
    if isinstance(source, SqlTable):
        return source.database.dialect.costs
    return PARQUET_COSTS if source.files and source.has_sql else None


def _check_forced(scan: Scan) -> None:
    if not scan.is_plain:
        raise UsageError("strategy='sql' cannot refresh files, or a window of a frame. Use 'auto' or 'stream'.")
    if (table := scan.source.as_sql()) is None:
        raise UsageError("strategy='sql' needs a database or Parquet files. Use 'auto' or 'stream'.")
    named_dialect(table.database.dialect.name)


def _spread(rows: Rows | None, shift: list[float]) -> list[float]:
    """Return a typical distance of each atom from its shift, which is never zero."""
    distance = np.zeros(len(shift)) if rows is None else np.abs(np.asarray(rows.atoms).T - shift).mean(axis=0)
    return np.where(distance > 1e-200, distance, 1).tolist()


def plan_in_database(scan: Scan, has_second_pass: bool) -> SqlExecutor | None:
    """Return None where the rows are to be streamed."""
    design, strategy, costs = scan.design, scan.settings.strategy, _costs(scan.source)
    if strategy == "sql":
        _check_forced(scan)
    elif strategy == "stream" or costs is None or not scan.is_plain or len(design.atoms) > _MOST_ATOMS:
        return None
    rows = _pilot(scan) or None
    discrete, cells = ((), 1.0) if rows is None else _compression(scan, rows)
    if strategy == "auto" and costs is not None and not _is_faster(scan, costs, discrete, cells, has_second_pass):
        return None
    table = scan.source.as_sql()
    assert table is not None
    table.database.use_threads(scan.settings.workers)
    bound = BoundTable(design, table)
    shift = [0.0] * len(design.atoms) if rows is None else typical(rows.atoms).tolist()
    filter_nulls = rows is None or bool(
        rows.dropped or design.weights or design.frequency or design.clusters or len(design.atoms) > _MOST_ATOMS
    )
    checksum = None if table.repeatable else row_checksum(design, bound.compiler, shift, _spread(rows, shift))
    # Where each sum computes a column anew, only a second query can show that the column is random.
    filter_nulls |= not (table.is_stored or table.database.dialect.evaluates_once)
    queries = SumQueries(
        design,
        bound.compiler,
        table.fenced_from_clause,
        design.groups,
        shift,
        discrete,
        filter_nulls,
        has_second_pass=has_second_pass,
        checksum=checksum,
    )
    return SqlExecutor(scan, bound, queries, is_large=cells * len(design.atoms) ** 2 > 4e6)
