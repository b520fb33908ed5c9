"""Writes formula expressions as SQL."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from streamreg import limits
from streamreg.errors import LimitError
from streamreg.formula.design import Atom
from streamreg.formula.expr import NO_WORDS, YES, YES_WORDS, Call, Column, Expr, Literal, label
from streamreg.formula.kinds import Kind
from streamreg.formula.transforms import TRANSFORMS
from streamreg.formula.transforms.dates import DATE_PARTS, DAY
from streamreg.formula.values import compared_text, zone_of
from streamreg.sql.dialects import Dialect

SOURCE = "src"  # the alias of the user's table in every query


def chain_sql(operator: str, operands: list[str]) -> str:
    """Join operands in nested groups, since engines limit the depth of an expression."""
    if len(operands) <= 16:
        return f"({f' {operator} '.join(operands)})"
    return chain_sql(
        operator, [chain_sql(operator, operands[first : first + 16]) for first in range(0, len(operands), 16)]
    )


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

    def misfit_tests(self, names: Iterable[str]) -> dict[str, str]:
        """Write a test for each column that can hold what is no number or date, which SQL would read as 0 or NULL."""
        dialect = self.dialect

        def template(kind: Kind) -> str | None:
            for_dates = dialect.not_a_date if kind == Kind.DATE else dialect.not_a_timestamp
            return dialect.not_a_number if kind.is_number else for_dates if kind.is_date else None

        return {name: test.format(self.column(name)) for name in names if (test := template(self.kind(name)))}

    def number(self, expr: Expr) -> str:
        """Write an expression as a float64, cast before any arithmetic."""
        dialect = self.dialect
        if isinstance(expr, Literal):
            return dialect.to_double(dialect.number(float(expr.value)))
        if isinstance(expr, Column):
            return self._column_number(expr.name)
        if expr.name in DATE_PARTS:
            return dialect.to_double(self._date_part(expr))
        if expr.name == YES:
            return self._yes_or_no(expr.args[0])
        if compared := compared_text(expr):
            args = [self.key(Column(compared[0])), dialect.literal(compared[1])]
        else:
            args = [self.number(arg) for arg in expr.args]
        sql = self.call(expr.name, *args)
        if len(sql) > limits.SQL_CHARACTERS:
            raise LimitError(f"{label(expr)[:60]} nests too deeply to be written as SQL. Use strategy='stream'.")
        return sql

    def call(self, function: str, *args: str) -> str:
        dialect = self.dialect
        one, zero = dialect.to_double("1"), dialect.to_double("0")
        positive = dialect.positive.format(args[0])
        return TRANSFORMS[function].sql.format(*args, one=one, zero=zero, ln=dialect.ln, positive=positive)

    def atom(self, atom: Atom) -> str:
        parts = [self.number(expr) for expr in atom] or [self.dialect.to_double("1")]
        return parts[0] if len(parts) == 1 else f"({' * '.join(parts)})"

    def key(self, expr: Expr) -> str:
        """Write a value that is equal in SQL exactly when it is equal in a stream."""
        dialect = self.dialect
        if isinstance(expr, Call) and expr.name == "I":
            return self.key(expr.args[0])
        if isinstance(expr, Call) and (expr.name in DATE_PARTS or expr.name == DAY):
            return self._date_part(expr)
        if not isinstance(expr, Column):
            return self.number(expr)
        column, kind = self.column(expr.name), self.kind(expr.name)
        if kind == Kind.DECIMAL and dialect.is_nan:
            return f"CASE WHEN NOT {self.missing(expr.name)} THEN {column} END"
        if kind.is_float:
            double = dialect.to_double(column)
            return f"CASE WHEN NOT {self.missing(expr.name)} THEN {double} END" if dialect.is_nan else double
        templates = {
            Kind.TEXT: dialect.exact_text,
            Kind.INTEGER: dialect.exact_integer,
            Kind.ZONED: dialect.utc,
            Kind.DATE: dialect.exact_date,
            Kind.TIMESTAMP: dialect.exact_timestamp,
        }
        return templates.get(kind, "{0}").format(column)

    def key_literal(self, expr: Expr, value: Any) -> str:
        """Write a literal to compare with `key(expr)`."""
        is_comparison = isinstance(value, bool) and not isinstance(expr, Column)
        return self.dialect.literal(int(value) if is_comparison else value)

    def _column_number(self, name: str) -> str:
        dialect, column, kind = self.dialect, self.column(name), self.kind(name)
        if kind == Kind.BOOLEAN and dialect.truth:
            truth = dialect.truth.format(column)
            return dialect.to_double(f"CASE WHEN {truth} THEN 1 WHEN NOT {truth} THEN 0 END")
        if kind == Kind.DURATION and dialect.duration_days:
            return dialect.duration_days.format(column)
        if kind.is_date or kind == Kind.DURATION:
            return dialect.days.format(dialect.plain_timestamp(column, kind))
        return column if name in self.doubles else dialect.to_double(column)

    def _date_part(self, call: Call) -> str:
        column, zone = call.args[0], zone_of(call)
        assert isinstance(column, Column)
        kind = self.kind(column.name)
        moment = self.dialect.plain_timestamp(self.column(column.name), kind, zone if kind == Kind.ZONED else None)
        return self.dialect.date_parts[call.name].format(moment)

    def _yes_or_no(self, column: Expr) -> str:
        assert isinstance(column, Column)
        if self.kind(column.name) != Kind.TEXT:
            return self.number(column)
        word = f"LOWER(TRIM({self.key(column)}))"
        yes, no = (", ".join(map(self.dialect.literal, words)) for words in (YES_WORDS, NO_WORDS))
        return self.dialect.to_double(f"CASE WHEN {word} IN ({yes}) THEN 1 WHEN {word} IN ({no}) THEN 0 END")
