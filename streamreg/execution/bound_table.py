"""A design's inputs and keys, as a table in a database has them."""

from dataclasses import dataclass

import pyarrow as pa

from streamreg.arrays import is_text, null_mask, raw_values, texts, to_arrow
from streamreg.formula.design import Design
from streamreg.formula.expr import COMPARISONS, Call, Column, Expr
from streamreg.formula.kinds import kind_of
from streamreg.formula.transforms.dates import DATE_PARTS, DAY
from streamreg.moments.levels import canonical_type
from streamreg.names import Names
from streamreg.sources.sql_table import SqlTable
from streamreg.sql.expressions import Compiler
from streamreg.sql.sum_queries import fingerprint


@dataclass(frozen=True)
class BoundTable:
    design: Design
    table: SqlTable

    @property
    def _fields(self) -> dict[str, pa.Field]:
        schema, names = self.table.schema, Names(self.table.schema.names)
        return {name: schema.field(names.resolve(name)) for name in self.design.inputs}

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
        """Return a key's values as a stream gives them."""
        while isinstance(expr, Call) and expr.name == "I":
            expr = expr.args[0]
        if isinstance(expr, Call) and expr.name in COMPARISONS:
            return to_arrow(raw_values(array) != 0, null_mask(array))
        if (end := self.table.database.dialect.text_end) and is_text(array.type):
            return texts([value and value.removesuffix(end) for value in array.to_pylist()])
        return array.cast(self.key_type(expr)) if isinstance(expr, Column | Call) else array

    def fingerprints(self, partition: Expr) -> pa.Table:
        """Return each partition, its rows and its hash."""
        sql = fingerprint(self.design, self.compiler, self.table.from_clause(), partition)
        types = [self.key_type(partition), pa.float64(), pa.string()]
        batches = list(self.table.database.query(sql, types))
        columns = [
            pa.concat_arrays([batch[at].cast(kind) for batch in batches] or [pa.nulls(0, kind)])
            for at, kind in enumerate(types)
        ]
        columns[0] = self.key_values(partition, columns[0])
        return pa.Table.from_arrays(columns, ["partition", "rows", "hash"])
