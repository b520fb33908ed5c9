"""Chooses between streaming the rows and summing them in the database, from a look at the first rows."""

from dataclasses import replace

import numpy as np

from streamreg.arrays import Array
from streamreg.errors import UsageError
from streamreg.formula.evaluate import evaluate
from streamreg.formula.expr import Column
from streamreg.formula.kinds import Kind
from streamreg.scan.in_database import Bound, InDatabase
from streamreg.scan.scan import Scan
from streamreg.sources.table import SqlTable
from streamreg.sqlgen.dialects import named_dialect
from streamreg.sqlgen.sums import SumQueries
from streamreg.stats.gram import typical
from streamreg.stats.levels import Keys
from streamreg.stats.rows import Rows

_PILOT_ROWS = 4096
_PILOT_VALUES = 1 << 16
_FEW_VALUES = 64
_FEW_CELLS = 100_000
_WORTH_PLANNING = 500_000  # rows in DuckDB; fewer are streamed before a plan would be made

# Nanoseconds for each row, as measured by benchmarks/: to stream a column, to sum a product, to group by a key.
_COSTS = {"duckdb": (2.4, 0.6, 1.2), "postgresql": (45.0, 4.5, 25.0), "mariadb": (600.0, 22.0, 500.0)}
_CELL_VALUE_COST = {"duckdb": 60.0, "postgresql": 700.0, "mariadb": 900.0}  # to fetch and add one sum of one cell


def sql_obstacle(scan: Scan) -> str | None:
    """Why this fit cannot run in a database."""
    features = scan.design.spec.features()
    for blocked in ({"glm"}, {"fixed effects"}, {"HC2/HC3"}, {"smearing"}, {"by", "robust errors"}, {"by", "cluster"}):
        if blocked <= features:
            return " with ".join(sorted(blocked))
    return "this task" if None in scan.groups or scan.design.fold_key else None


def _pilot(scan: Scan, table: SqlTable) -> Rows | None:
    size = max(256, min(_PILOT_ROWS, _PILOT_VALUES // len(scan.columns)))
    request = replace(scan.request(), batch_rows=size, limit=size)
    batches = list(table.parts(request)[0])
    return evaluate(scan.design, max(batches, key=len)) if batches else None


def _distinct(codes: Array) -> float:
    """An estimate for the whole table, from how many values the sample has once and twice (Chao)."""
    counts = np.bincount(codes)
    once, twice = (counts == 1).sum(), (counts == 2).sum()
    return float((counts > 0).sum() + once * (once - 1) / (2 * (twice + 1)))


def _compression(scan: Scan, rows: Rows, bound: Bound) -> tuple[tuple[int, ...], float]:
    """The atoms to group by, and the number of cells."""
    design = scan.design
    keys = [*rows.groups[len(rows.groups) - len(scan.groups) :], *(rows.keys[key] for key in design.layout.keys)]
    cells = _distinct(Keys(len(keys)).encode(keys, len(rows)))
    counts = {}
    for atom in range(1, len(design.atoms)):
        (expr, *more) = design.atoms[atom]
        is_odd = isinstance(expr, Column) and bound.compiler.kind(expr.name) == Kind.DURATION
        if not more and not is_odd and atom != design.response_atom:
            counts[atom] = len(np.unique(rows.atoms[atom]))
    discrete = []
    most = min(_FEW_CELLS, max(bound.table.rows or 0, 50 * len(rows)) / 100)
    for atom in sorted(counts, key=counts.__getitem__):
        if 1 < counts[atom] <= min(_FEW_VALUES, len(rows) / 8) and cells * counts[atom] <= most:
            discrete.append(atom)
            cells *= counts[atom]
    return tuple(sorted(discrete)), cells


def _is_faster(scan: Scan, queries: SumQueries, table: SqlTable, cells: float) -> bool:
    name = table.database.dialect.name
    per_column, per_sum, per_key = _COSTS[name]
    sums = (len(queries.continuous) + 1) * (len(queries.continuous) + 2) / 2
    rows = table.rows or 1_000_000
    in_sql = (
        sums * per_sum + len(queries.cell_keys) * per_key + min(cells / rows, 1) * (sums + 10) * _CELL_VALUE_COST[name]
    )
    return in_sql * (2 if scan.design.spec.is_robust else 1) < len(scan.columns) * per_column * (
        2 if scan.design.spec.is_robust and name == "duckdb" else 1
    )


def plan(scan: Scan) -> InDatabase | None:
    """The fit in the database, or None to stream."""
    strategy = scan.execution.strategy
    if strategy == "stream":
        return None
    obstacle = sql_obstacle(scan)
    if strategy == "sql":
        if obstacle:
            raise UsageError(f"strategy='sql' cannot be used with {obstacle}. Use 'auto' or 'stream'.")
        if (table := scan.source.as_sql()) is None:
            raise UsageError("strategy='sql' needs a database or Parquet files. Use 'auto' or 'stream'.")
        named_dialect(table.database.dialect.name)
        if table.is_volatile and not scan.source.repeatable:
            raise UsageError(
                "strategy='sql' runs the query more than once, and it may give other rows each time. Use 'stream'."
            )
    else:
        if obstacle or not isinstance(scan.source, SqlTable) or not scan.source.repeatable:
            return None
        table = scan.source
        name = table.database.dialect.name
        if name not in _COSTS or (name == "duckdb" and (table.rows or 0) < _WORTH_PLANNING):
            return None
    bound, design = Bound(scan, table), scan.design
    queries = SumQueries(
        design, bound.compiler, table.from_clause, [expr for expr in scan.groups if expr], [0.0] * len(design.atoms)
    )
    rows, cells = _pilot(scan, table), 1.0
    if rows is not None and len(rows):
        discrete, cells = _compression(scan, rows, bound)
        # A shift costs the database an operation, and is worth it only away from zero.
        shift = [
            by * (abs(by) > np.std(atom) / 2) for by, atom in zip(typical(rows.atoms).tolist(), rows.atoms, strict=True)
        ]
        careful = bool(rows.dropped or design.weights or design.frequency or design.clusters or len(design.atoms) > 200)
        queries = replace(queries, shift=[float(by) for by in shift], discrete=discrete, careful=careful)
    if strategy == "auto" and not _is_faster(scan, queries, table, cells):
        return None
    return InDatabase(bound, queries, is_large=cells * len(design.atoms) ** 2 > 4e6)
