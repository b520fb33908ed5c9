"""Runs the queries of sums, checks what comes back, and turns it into the same statistics that a stream gives."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamreg import limits
from streamreg.arrays import Array, floats_or_nan
from streamreg.errors import DataError, SourceError
from streamreg.execution.bound_table import BoundTable
from streamreg.execution.executor import Combine, Executor, Reducer, Result, RowsDifferError, ScoreMoments, ScoreReducer
from streamreg.execution.scan import Scan
from streamreg.formula.evaluate import bad_weight, out_of_range, undefined
from streamreg.formula.expr import Expr, label
from streamreg.formula.text_check import TextAsNumberError
from streamreg.formula.values import as_float
from streamreg.moments.accumulate import MomentAccumulator, rounding_growth
from streamreg.moments.hashing import hash_rows
from streamreg.moments.rows import Dropped, Rows
from streamreg.moments.sums import COUNT, DROPPED, Moments
from streamreg.numerics import double_double as dd
from streamreg.sources.sql_table import UnsummableError
from streamreg.sql.linear_form import LinearForm
from streamreg.sql.sum_queries import CHECKSUM, Query, SumQueries, Tag, misfit_probe


class _IncompleteRowsError(Exception):
    """The query that assumed complete rows met one that is not."""


class SqlExecutor(Executor):
    """It has the database make the sums. Unless the table is known to repeat, its queries are compared."""

    strategy = "sql"

    def __init__(self, scan: Scan, bound: BoundTable, queries: SumQueries, is_large: bool) -> None:
        """If it `is_large`, the cells may be too many to fetch at once."""
        super().__init__(scan)
        self._bound, self._queries, self._is_large = bound, queries, is_large
        self._file_state = scan.source.state()
        self._checksums: dict[str, int] = {}

    def can_fall_back(self, error: Exception) -> bool:
        """Return whether to stream the rows instead. If the fault lies with the source, the stream will meet it too."""
        may_come_of_other_rows = isinstance(error, DataError) and bool(self._checksums)
        is_mendable = isinstance(error, SourceError | UnsummableError) or may_come_of_other_rows
        return is_mendable and self.scan.settings.strategy == "auto"

    def statements(self) -> list[str]:
        queries = replace(self._queries, filter_nulls=True)
        return [query.sql for query in (*queries.products(), queries.dropped())]

    def moments(self, exact: bool = False) -> Moments:
        with self._querying():
            self._refuse_misfits()
            moments = self._sum_complete_rows()
        self.scan.meter.rows += int(moments.row_counts[[COUNT, DROPPED]].sum())
        return moments

    def sum_again(self, moments: Moments, doubted: Array) -> Moments | None:
        """A database has only float64, so all that can be done is to sum about a better point."""
        if self.scan.settings.strategy == "sql" and self.design.groups:
            self._queries = replace(self._queries, shift_by_group=True)
            return self.moments()
        mean, std = moments.mean_and_std()
        # Sums about a point over 2 SD from the mean lose digits to cancellation.
        if not np.any(np.abs(mean - self._queries.shift[1:]) > 2 * std):
            return None
        self._queries = replace(self._queries, shift=[0.0, *mean.tolist()])
        return self.moments()

    def vouch_for_sums(self) -> None:
        raise UnsummableError(
            "The database's float64 sums cannot give 12 digits here: some columns are collinear or nearly so, or the "
            "fit is nearly perfect. Use strategy='auto' or 'stream', which sum in higher precision."
        )

    def reduce(self, start: Callable[[], Reducer[Result]], combine: Combine[Result]) -> Result:
        raise UnsummableError("This fit needs the rows themselves, not only sums. Use strategy='auto' or 'stream'.")

    def score_moments(self, start: Callable[[], Reducer[ScoreMoments]], residual: LinearForm) -> ScoreMoments:
        with self._querying():
            return ScoreMoments(self._sum_complete_rows(residual.to_sql(self._queries.compiler)))

    def reduce_scores(
        self, start: Callable[[], ScoreReducer[Result]], combine: Combine[Result], residual: LinearForm
    ) -> Result:
        reducer = start()
        with self._querying():
            for cells in self._score_totals(residual):
                reducer.add_totals(cells)
        return reducer.finish()

    @contextmanager
    def _querying(self) -> Iterator[None]:
        with self._bound.table.database.recoverable():
            yield
        if self.scan.source.state() != self._file_state:
            raise RowsDifferError

    def _results(self, query: Query, is_large: bool = False) -> Iterator[tuple[list[pa.Array], dict[Tag, Array]]]:
        types = [*map(self._bound.key_type, query.keys), *[pa.float64()] * len(query.tags)]
        checksums: Counter[str] = Counter()
        for batch in self._bound.table.database.query(query.sql, types, self._is_large or is_large):
            arrays = batch.columns
            keys = [self._bound.key_values(expr, array) for expr, array in zip(query.keys, arrays, strict=False)]
            sums = (floats_or_nan(array.cast(pa.float64())) for array in arrays[len(keys) :])
            columns = dict(zip(query.tags, sums, strict=True))
            yield keys, columns
            if CHECKSUM in columns:
                checksums.update(self._totals(dict(zip(query.keys, keys, strict=True)), columns[CHECKSUM]))
        if CHECKSUM in query.tags:
            self._compare(checksums or {"rows": 0})

    def _totals(self, keys: dict[Expr, pa.Array], sums: Array) -> dict[str, int]:
        """Total the cells' checksums; and where the query has the model's categories, total them tied to those."""
        design, whole = self._queries.design, np.nan_to_num(sums).astype(np.int64).view(np.uint64)
        tied = [*self._queries.groups, *(design.keys[key] for key in design.layout.keys)]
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

    def _sum_complete_rows(self, residual: str | None = None) -> Moments:
        """A query that assumes that no value is missing is faster, so it comes first where none was seen."""
        try:
            return self._moments(residual)
        except _IncompleteRowsError:
            self._queries = replace(self._queries, filter_nulls=True)
            return self._moments(residual)

    def _refuse_misfits(self) -> None:
        if (probe := misfit_probe(self._queries)) is None:
            return
        for batch in list(self._bound.table.database.query(probe[0], [pa.string()] * len(probe[1]))):
            name, value = next(
                pair for pair in zip(probe[1], batch.to_pylist()[0].values(), strict=True) if pair[1] is not None
            )
            if self._queries.compiler.kind(name).is_number:
                raise TextAsNumberError(name, value)
            raise UnsummableError(
                f"Column {name!r} has the value {value!r}, which is no date like its others. "
                "Correct it, leave it out with `where`, or use strategy='stream'."
            )

    def _moments(self, residual: str | None) -> Moments:
        accumulator = self.scan.accumulators(exact=False)()
        for position, query in enumerate(self._queries.products(residual)):
            for keys, columns in self._results(query):
                if columns["rows",].any():
                    self._check(keys, columns)
                    self._add(accumulator, keys, columns, counts_rows=position == 0, is_weighted=residual is not None)
        if self._queries.filter_nulls:
            for groups, columns in self._results(self._queries.dropped()):
                counts = np.zeros((1 + len(self._queries.design.inputs), len(columns["dropped", 0])))
                for row in range(len(counts)):
                    counts[row] = np.nan_to_num(columns.get(("dropped", row), 0))
                accumulator.add_dropped(Dropped(groups, counts))
        return accumulator.finish()

    def _check(self, keys: list[pa.Array], columns: dict[Tag, Array]) -> None:
        queries, design = self._queries, self._queries.design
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
        queries, design = self._queries, self._queries.design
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

    def _score_totals(self, residual: LinearForm) -> Iterator[Rows]:
        """Yield cells as rows, whose atoms are already summed scores."""
        for query in self._queries.scores(residual.to_sql(self._queries.compiler), residual.center[0].tolist()):
            results = self._results(query, is_large=len(self._queries.design.keys) > 1)
            for keys, columns in results:
                none = np.zeros(len(keys[0]))
                if not all(np.isfinite(values).all() for values in columns.values()):
                    deque(results, maxlen=0)  # the checksum, at the end, may show that changed rows are the cause
                    raise DataError("The database's sums of scores are not finite. Use strategy='stream'.")
                yield Rows(
                    [columns.get(("score", atom), none) for atom in range(len(self._queries.design.atoms))], keys
                )
