"""Runs the queries of sums, checks what comes back, and turns it into the same statistics that a stream gives."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamreg import limits
from streamreg.arrays import Array, floats_or_nan, is_text, null_mask, raw_values, texts, to_arrow
from streamreg.errors import DataError, SourceError
from streamreg.execution.scan import Scan
from streamreg.execution.streaming import RowsDifferError
from streamreg.formula.evaluate import bad_weight, out_of_range, undefined
from streamreg.formula.expr import COMPARISONS, Call, Column, Expr, label
from streamreg.formula.kinds import kind_of
from streamreg.formula.text_check import TextAsNumberError
from streamreg.formula.transforms.dates import DATE_PARTS, DAY
from streamreg.formula.values import as_float
from streamreg.moments.accumulate import MomentAccumulator, rounding_growth
from streamreg.moments.hashing import hash_rows
from streamreg.moments.levels import canonical_type
from streamreg.moments.rows import Dropped, Rows
from streamreg.moments.sums import COUNT, DROPPED, Moments
from streamreg.names import Names
from streamreg.numerics import double_double as dd
from streamreg.sources.sql_table import SqlTable, UnsummableError
from streamreg.sql.expressions import Compiler
from streamreg.sql.sum_queries import CHECKSUM, Query, SumQueries, Tag, fingerprint, misfit_probe

Result = TypeVar("Result")


class _IncompleteRowsError(Exception):
    """The query that assumed complete rows met one that is not."""


@dataclass(frozen=True)
class BoundTable:
    """A scan's design, bound to its source's table."""

    scan: Scan
    table: SqlTable

    @property
    def _fields(self) -> dict[str, pa.Field]:
        schema, names = self.table.schema, Names(self.table.schema.names)
        return {name: schema.field(names.resolve(name)) for name in self.scan.design.inputs}

    @property
    def compiler(self) -> Compiler:
        columns = {name: (field.name, kind_of(field.type)) for name, field in self._fields.items()}
        doubles = frozenset(name for name, field in self._fields.items() if b"double" in (field.metadata or {}))
        return Compiler(self.table.database.dialect, columns, doubles)

    def key_type(self, expr: Expr) -> pa.DataType:
        if isinstance(expr, Column):
            return canonical_type(self._fields[expr.name].type)
        assert isinstance(expr, Call)
        if expr.name == "I" and isinstance(expr.args[0], Column | Call):
            return self.key_type(expr.args[0])
        return pa.date32() if expr.name == DAY else pa.int64() if expr.name in DATE_PARTS else pa.float64()

    def key_values(self, expr: Expr, array: pa.Array) -> pa.Array:
        """As a stream gives them."""
        while isinstance(expr, Call) and expr.name == "I":
            expr = expr.args[0]
        if isinstance(expr, Call) and expr.name in COMPARISONS:
            return to_arrow(raw_values(array) != 0, null_mask(array))
        if (end := self.table.database.dialect.text_end) and is_text(array.type):
            return texts([value and value.removesuffix(end) for value in array.to_pylist()])
        return array.cast(self.key_type(expr)) if isinstance(expr, Column | Call) else array

    def fingerprints(self, partition: Expr) -> pa.Table:
        """Each partition, its rows and its hash."""
        sql = fingerprint(self.scan.design, self.compiler, self.table.from_clause(), partition)
        types = [self.key_type(partition), pa.float64(), pa.string()]
        batches = list(self.table.database.query(sql, types))
        columns = [
            pa.concat_arrays([batch[at].cast(kind) for batch in batches] or [pa.nulls(0, kind)])
            for at, kind in enumerate(types)
        ]
        columns[0] = self.key_values(partition, columns[0])
        return pa.Table.from_arrays(columns, ["partition", "rows", "hash"])


@dataclass
class InDatabase:
    """The executor that has the database make the sums. Unless the table is known to repeat, queries are compared."""

    bound: BoundTable
    queries: SumQueries
    is_large: bool  # the cells may be too many to fetch at once
    file_state: list[tuple[int, ...]]
    _checksums: dict[str, int] = field(default_factory=dict)

    def attempt(self, task: Callable[[], Result]) -> Result | None:
        """Run a task's queries. Under the strategy auto, return None where streaming the rows would do better."""
        scan = self.bound.scan
        try:
            with self.bound.table.database.recoverable():
                result = task()
            if scan.source.state() != self.file_state:
                raise RowsDifferError
        except (SourceError, DataError) as error:
            can_stream = isinstance(error, RowsDifferError | UnsummableError) or "out of range" in str(error)
            can_stream |= isinstance(error, DataError) and bool(self._checksums)  # it may come of other rows
            if scan.execution.strategy == "sql" or not can_stream:
                raise
            return None
        return result

    def statements(self) -> list[str]:
        filter_nulls = replace(self.queries, filter_nulls=True)
        return [query.sql for query in (*filter_nulls.products(), filter_nulls.dropped())]

    def _results(self, query: Query, is_large: bool = False) -> Iterator[tuple[list[pa.Array], dict[Tag, Array]]]:
        types = [*map(self.bound.key_type, query.keys), *[pa.float64()] * len(query.tags)]
        checksums: Counter[str] = Counter()
        for batch in self.bound.table.database.query(query.sql, types, self.is_large or is_large):
            arrays = batch.columns
            keys = [self.bound.key_values(expr, array) for expr, array in zip(query.keys, arrays, strict=False)]
            sums = (floats_or_nan(array.cast(pa.float64())) for array in arrays[len(keys) :])
            columns = dict(zip(query.tags, sums, strict=True))
            yield keys, columns
            if CHECKSUM in columns:
                checksums.update(self._totals(dict(zip(query.keys, keys, strict=True)), columns[CHECKSUM]))
        if CHECKSUM in query.tags:
            self._compare(checksums or {"rows": 0})

    def _totals(self, keys: dict[Expr, pa.Array], sums: Array) -> dict[str, int]:
        """Total the cells' checksums; and where the query has the model's categories, total them tied to those."""
        design, whole = self.queries.design, np.nan_to_num(sums).astype(np.int64).view(np.uint64)
        tied = [*self.queries.groups, *(design.keys[key] for key in design.layout.keys)]
        totals = {"rows": int(whole.sum())}
        if all(expr in keys for expr in tied):
            totals["cells"] = int((whole * hash_rows([keys[expr] for expr in tied], len(whole))).sum())
        return totals

    def _compare(self, checksums: Mapping[str, int]) -> None:
        if any(self._checksums.setdefault(name, total % 2**64) != total % 2**64 for name, total in checksums.items()):
            raise RowsDifferError(
                "The rows changed between two queries of this fit: the table is being written, or its SQL gives "
                "other rows each time. Use strategy='auto' or 'stream', which fit one reading of them."
            )

    def moments(self, residual: str | None = None) -> Moments:
        if residual is None:
            self._refuse_misfits()
        try:
            return self._moments(residual)
        except _IncompleteRowsError:
            self.queries = replace(self.queries, filter_nulls=True)
            return self._moments(residual)

    def _refuse_misfits(self) -> None:
        if (probe := misfit_probe(self.queries)) is None:
            return
        for batch in list(self.bound.table.database.query(probe[0], [pa.string()] * len(probe[1]))):
            name, value = next(
                pair for pair in zip(probe[1], batch.to_pylist()[0].values(), strict=True) if pair[1] is not None
            )
            if self.queries.compiler.kind(name).is_number:
                raise TextAsNumberError(name, value)
            raise UnsummableError(
                f"Column {name!r} has the value {value!r}, which is no date like its others. "
                "Correct it, leave it out with `where`, or use strategy='stream'."
            )

    def _moments(self, residual: str | None) -> Moments:
        accumulator = self.bound.scan.accumulators(exact=False)()
        for position, query in enumerate(self.queries.products(residual)):
            for keys, columns in self._results(query):
                if columns["rows",].any():
                    self._check(keys, columns)
                    self._add(accumulator, keys, columns, counts_rows=position == 0, is_weighted=residual is not None)
        if self.queries.filter_nulls:
            for groups, columns in self._results(self.queries.dropped()):
                counts = np.zeros((1 + len(self.queries.design.inputs), len(columns["dropped", 0])))
                for row in range(len(counts)):
                    counts[row] = np.nan_to_num(columns.get(("dropped", row), 0))
                accumulator.add_dropped(Dropped(groups, counts))
        moments = accumulator.finish()
        self.bound.scan.executor.count.rows += int(moments.row_counts[[COUNT, DROPPED]].sum()) * (residual is None)
        return moments

    def _check(self, keys: list[pa.Array], columns: dict[Tag, Array]) -> None:
        queries, design = self.queries, self.queries.design
        rows, width = columns["rows",], len(queries.groups)
        if not queries.filter_nulls:
            is_whole = (
                all(np.isfinite(values).all() for values in columns.values())
                and (columns.get(("complete",), rows) == rows).all()
            )
            if not is_whole or any(key.null_count for key in keys[width:]):
                raise _IncompleteRowsError
        for expr, key in zip(queries.cell_keys[width:], keys[width:], strict=True):
            if key.null_count:
                raise undefined(label(expr))
        weights = {"w": design.weights, "f": design.frequency}

        def name(subject: str | int) -> str:
            return (
                design.atom_label(subject) if isinstance(subject, int) else label(weights[subject] or design.response)
            )

        for (what, *subjects), values in columns.items():
            if what == "defined" and (values != rows).any():
                raise undefined(name(subjects[0]))
            if (what == "least" and (values < 0).any()) or (what == "fraction" and values.any()):
                raise bad_weight(name(subjects[0] if subjects else "f"), subjects != ["w"])
        for (what, *atoms), values in columns.items():
            if what == "product" and atoms[0] in (0, atoms[1]) and not (np.abs(values) < limits.LARGEST_SQUARE).all():
                term = name(atoms[1] or ("w" if design.weights else "f"))
                raise undefined(term) if atoms[0] == 0 and not np.isfinite(values).all() else out_of_range(term)

    def _add(
        self,
        accumulator: MomentAccumulator,
        keys: list[pa.Array],
        columns: dict[Tag, Array],
        counts_rows: bool,
        is_weighted: bool,
    ) -> None:
        queries, design = self.queries, self.queries.design
        pairs, rows = design.layout.tables[()], columns["rows",]
        width, first_discrete = len(queries.groups), len(keys) - len(queries.discrete)
        sums = np.zeros((len(pairs), len(rows)))
        shift = np.repeat(np.array(queries.shift)[:, None], len(rows), axis=1)
        if counts_rows and not (is_weighted or design.weights or design.frequency):
            sums[0] = rows
        for (what, *atoms), values in columns.items():
            if what == "product":
                sums[pairs.position(int(atoms[0]), int(atoms[1]))] = values
            elif what == "shift":
                shift[int(atoms[0])] = values
        for atom, key in zip(queries.discrete, keys[first_discrete:], strict=True):
            shift[atom] = as_float(design.atom_label(atom), key)
            if not (np.abs(shift[atom]) < limits.LARGEST_SQUARE**0.5).all():
                raise (out_of_range if np.isfinite(shift[atom]).all() else undefined)(design.atom_label(atom))
        none = np.zeros(len(rows))
        row_counts = np.stack(
            [
                columns.get(("count",), rows if counts_rows and not design.frequency else none),
                columns.get(("log_weight",), none),
            ]
        )
        by_key = dict(zip(design.layout.keys, keys[width:first_discrete], strict=True))
        float64_squares = sums[pairs.squares] * rounding_growth(rows)
        accumulator.add_sums(
            keys[:width],
            [by_key.get(key) for key in range(len(design.keys))],
            pairs.shift(dd.lift(sums), shift),
            float64_squares,
            row_counts,
        )

    def scores(self, residual: str, center: Array) -> Iterator[Rows]:
        """Cells as rows, whose atoms are already summed scores."""
        for query in self.queries.scores(residual, center.tolist()):
            results = self._results(query, is_large=len(self.queries.design.keys) > 1)
            for keys, columns in results:
                none = np.zeros(len(keys[0]))
                if not all(np.isfinite(values).all() for values in columns.values()):
                    deque(results, maxlen=0)  # the checksum, at the end, may show that changed rows are the cause
                    raise DataError("The database's sums of scores are not finite. Use strategy='stream'.")
                yield Rows([columns.get(("score", atom), none) for atom in range(len(self.queries.design.atoms))], keys)
