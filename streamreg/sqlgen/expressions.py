"""Formula expressions as SQL."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from streamreg import limits
from streamreg.errors import LimitError
from streamreg.formula.design import Atom
from streamreg.formula.expr import Call, Column, Expr, Literal, label
from streamreg.formula.functions import DATE_PARTS, DAY, FUNCTIONS
from streamreg.formula.kinds import Kind
from streamreg.formula.values import compared_text
from streamreg.sqlgen.dialects import SQLITE, Dialect

SOURCE = "src"  # the alias of the user's table in every query


def chained(operator: str, operands: list[str]) -> str:
    """Nested in groups, since engines limit the depth of an expression."""
    if len(operands) <= 16:
        return f"({f' {operator} '.join(operands)})"
    return chained(operator, [chained(operator, operands[first : first + 16]) for first in range(0, len(operands), 16)])


@dataclass(frozen=True)
class Compiler:
    dialect: Dialect
    columns: Mapping[str, tuple[str, Kind]]  # the design's name, to the source's name and kind
    doubles: frozenset[str] = frozenset()  # known to need no cast

    def column(self, name: str) -> str:
        # Qualified, because SQLite reads an unknown bare "name" as text.
        return f"{SOURCE}.{self.dialect.quote(self.columns[name][0])}"

    def kind(self, name: str) -> Kind:
        return self.columns[name][1]

    def missing(self, name: str) -> str:
        column, is_nan = self.column(name), self.dialect.is_nan
        if self.kind(name) == Kind.DECIMAL and is_nan:
            return f"({column} IS NULL OR {is_nan.format(self.dialect.to_double(column))})"
        return (
            f"({column} IS NULL OR {is_nan.format(column)})"
            if is_nan and self.kind(name).is_float
            else f"{column} IS NULL"
        )

    def text_tests(self, names: Iterable[str]) -> dict[str, str]:
        """Where a numeric column can hold text, which a cast would read as 0: for each, the test for it."""
        template = self.dialect.not_a_number
        return {name: template.format(self.column(name)) for name in names if template and self.kind(name).is_number}

    def number(self, expr: Expr) -> str:
        """A float64, cast before any arithmetic."""
        dialect = self.dialect
        if isinstance(expr, Literal):
            return dialect.to_double(dialect.number(float(expr.value)))
        if isinstance(expr, Column):
            return self._column_number(expr.name)
        if expr.name in DATE_PARTS:
            return dialect.to_double(self._date_part(expr))
        if compared := compared_text(expr):
            args = [self.key(Column(compared[0])), dialect.text(compared[1])]
        else:
            args = [self.number(arg) for arg in expr.args]
        sql = self.call(expr.name, *args)
        if len(sql) > limits.SQL_CHARACTERS:
            raise LimitError(f"{label(expr)[:60]} nests too deeply to be written as SQL. Use strategy='stream'.")
        return sql

    def call(self, function: str, *args: str) -> str:
        dialect = self.dialect
        one, zero = dialect.to_double("1"), dialect.to_double("0")
        return FUNCTIONS[function].sql.format(*args, one=one, zero=zero, ln=dialect.ln, greatest=dialect.greatest)

    def atom(self, atom: Atom) -> str:
        parts = [self.number(expr) for expr in atom] or [self.dialect.to_double("1")]
        return parts[0] if len(parts) == 1 else f"({' * '.join(parts)})"

    def key(self, expr: Expr) -> str:
        """A value that is equal in SQL exactly when it is equal in a stream."""
        dialect = self.dialect
        if isinstance(expr, Call) and expr.name == "I":
            return self.key(expr.args[0])
        if isinstance(expr, Call) and (expr.name in DATE_PARTS or expr.name == DAY):
            return self._date_part(expr)
        if not isinstance(expr, Column):
            return self.number(expr)
        column, kind = self.column(expr.name), self.kind(expr.name)
        if kind.is_float:
            double = dialect.to_double(column)
            return f"CASE WHEN NOT {self.missing(expr.name)} THEN {double} END" if dialect.is_nan else double
        templates = {
            Kind.TEXT: dialect.exact_text,
            Kind.ZONED: dialect.utc,
            Kind.DATE: dialect.exact_date,
            Kind.TIMESTAMP: dialect.exact_timestamp,
        }
        return templates.get(kind, "{0}").format(column)

    def key_literal(self, expr: Expr, value: Any) -> str:
        """A literal to compare with `key(expr)`."""
        is_comparison = isinstance(value, bool) and not isinstance(expr, Column)
        return self.dialect.literal(int(value) if is_comparison else value)

    def _column_number(self, name: str) -> str:
        dialect, column, kind = self.dialect, self.column(name), self.kind(name)
        if kind == Kind.BOOLEAN and dialect is not SQLITE:
            truth = dialect.truth.format(column)
            return dialect.to_double(f"CASE WHEN {truth} THEN 1 WHEN NOT {truth} THEN 0 END")
        if kind.is_date or kind == Kind.DURATION:
            return dialect.days.format(dialect.plain_timestamp(column, kind))
        return column if name in self.doubles else dialect.to_double(column)

    def _date_part(self, call: Call) -> str:
        (column,) = call.args
        assert isinstance(column, Column)
        moment = self.dialect.plain_timestamp(self.column(column.name), self.kind(column.name))
        return self.dialect.date_parts[call.name].format(moment)
