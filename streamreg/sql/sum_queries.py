"""The queries that compute the statistics inside a database."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

from streamreg.formula.design import Design
from streamreg.formula.expr import Column, Expr
from streamreg.formula.kinds import Kind
from streamreg.sql.expressions import Compiler, chain_sql

Tag = tuple[str | int, ...]  # what an output column holds
CHECKSUM: Tag = ("checksum",)


@dataclass(frozen=True)
class Query:
    """The result has the keys, then a float64 column for each tag."""

    sql: str
    keys: list[Expr]
    tags: list[Tag]


@dataclass(frozen=True)
class SumQueries:
    """Atoms in `discrete` become keys, so their products need no sums. The others are summed less their shift."""

    design: Design
    compiler: Compiler
    from_clause: Callable[..., str]  # given conditions
    groups: list[Expr]
    shift: Sequence[float]
    discrete: tuple[int, ...] = ()
    filter_nulls: bool = True  # filter incomplete rows, rather than only find out that there are some
    shift_by_group: bool = False
    has_second_pass: bool = False
    checksum: str | None = None  # `row_checksum`, where two queries might see different rows

    @cached_property
    def continuous(self) -> list[int]:
        return [atom for atom in range(1, len(self.design.atoms)) if atom not in self.discrete]

    @cached_property
    def cell_keys(self) -> list[Expr]:
        design = self.design
        return [
            *self.groups,
            *(design.keys[key] for key in design.layout.keys),
            *(design.atoms[atom][0] for atom in self.discrete),
        ]

    @cached_property
    def _incomplete(self) -> str:
        return chain_sql("OR", [self.compiler.missing(name) for name in self.design.required])

    @cached_property
    def _counts_somewhere(self) -> str | None:
        weights = [
            self.compiler.number(expr) for expr in (self.design.weights, self.design.frequency) if expr is not None
        ]
        return " AND ".join(f"COALESCE({weight}, 1) <> 0" for weight in weights) or None

    def _aggregate(
        self, keys: list[Expr], inner: dict[str, str], outputs: dict[Tag, str], *conditions: str | None
    ) -> Query:
        names = [f"k{position}" for position in range(len(keys))]
        inner = {**dict(zip(names, map(self.compiler.key, keys), strict=True)), **inner}
        rows = ",\n         ".join(f"{sql} AS {name}" for name, sql in inner.items()) or "1 AS one"
        sql = (
            f"SELECT {', '.join([*names, *outputs.values()])}\nFROM (\n  SELECT {rows}\n  FROM "
            f"{self.from_clause(*conditions)}\n) AS r"
        )
        return Query(sql + (f"\nGROUP BY {', '.join(names)}" if names else ""), keys, list(outputs))

    def _sum_complete_rows(
        self, keys: list[Expr], inner: dict[str, str], outputs: dict[Tag, str], is_only_query: bool = False
    ) -> Query:
        if self.checksum and not is_only_query:
            inner, outputs = {**inner, "c": self.checksum}, {**outputs, CHECKSUM: "SUM(c)"}
        return self._aggregate(keys, inner, outputs, *self._complete())

    def _complete(self) -> list[str | None]:
        return [f"NOT {self._incomplete}", self._counts_somewhere] if self.filter_nulls else []

    def _weights(self) -> dict[str, str]:
        named = {"w": self.design.weights, "f": self.design.frequency}
        return {name: self.compiler.number(expr) for name, expr in named.items() if expr is not None}

    def _less(self, sql: str, shift: float) -> str:
        return f"{sql} - {self.compiler.dialect.number(shift)}" if shift else sql

    def _count(self, what: str = "*") -> str:
        dialect = self.compiler.dialect
        return dialect.to_double(f"{dialect.count}({what})")

    def _checks(self, weights: dict[str, str]) -> Iterator[tuple[Tag, str, list[int]]]:
        """Yield each check with the atoms that it uses."""
        design = self.design
        for name in weights:
            yield ("defined", name), self._count(name), []
            yield ("least", name), f"MIN({name})", []
        if "f" in weights:
            yield ("fraction",), "MAX(f - FLOOR(f))", []
            yield ("count",), "SUM(f)", []
        if "w" in weights:
            yield ("log_weight",), f"SUM({'f * ' * ('f' in weights)}{self.compiler.call('log', 'w')})", []
        if not self.filter_nulls and self.continuous:
            yield ("complete",), self._count(" + ".join(f"z{atom}" for atom in self.continuous)), self.continuous
        for atom in self.continuous if self.filter_nulls else ():
            (first, *more) = design.atoms[atom]
            if more or not isinstance(first, Column) or not self.compiler.kind(first.name).is_number:
                yield ("defined", atom), self._count(f"z{atom}"), [atom]

    def products(self, residual: str | None = None) -> list[Query]:
        """Sums of products of atoms, over as many queries as the select list's limit needs.

        With a `residual`, each row is also weighted by its squared score, which gives the meat of a robust covariance.
        """
        weights = self._weights()
        factors = list(weights)
        wanted = list(self._checks(weights))
        if residual is not None:
            weights["e2"] = f"POWER(({residual}){' * ' + weights['w'] if 'w' in weights else ''}, 2)"
            factors = ["e2", *(["f"] if "f" in weights else [])]
        for a, b in combinations_with_replacement([0, *self.continuous], 2):
            used = [atom for atom in (a, b) if atom]
            if product := " * ".join([*factors, *(f"z{atom}" for atom in used)]):
                wanted.append((("product", a, b), f"SUM({product})", used))
        room = (self.compiler.dialect.select_limit - len(self.cell_keys) - 4) // (3 if self.shift_by_group else 1)
        is_only_query = len(wanted) <= room and not (self.filter_nulls or self.has_second_pass)
        starts = range(0, max(len(wanted), 1), room)
        return [self._products(wanted[first : first + room], weights, is_only_query) for first in starts]

    def _products(
        self, wanted: list[tuple[Tag, str, list[int]]], weights: dict[str, str], is_only_query: bool
    ) -> Query:
        inner, outputs = dict(weights), {("rows",): self._count(), **{tag: sql for tag, sql, _ in wanted}}
        for atom in self.continuous if self.shift_by_group else sorted({atom for *_, used in wanted for atom in used}):
            value = self.compiler.atom(self.design.atoms[atom])
            inner[f"z{atom}"] = self._less(value, self.shift[atom])
            if self.shift_by_group:
                inner[f"s{atom}"] = f"MIN({value}) OVER (PARTITION BY {', '.join(map(self.compiler.key, self.groups))})"
                inner[f"z{atom}"], outputs["shift", atom] = f"{value} - {inner[f's{atom}']}", f"MIN(s{atom})"
        return self._sum_complete_rows(self.cell_keys, inner, outputs, is_only_query)

    def dropped(self) -> Query:
        """Return the rows that are incomplete, in all and by input column."""
        design, compiler = self.design, self.compiler
        inner = {"n": compiler.dialect.to_double("1")}
        if design.frequency is not None:
            frequency = compiler.number(design.frequency)
            inner["n"] = f"CASE WHEN {frequency} > 0 AND {frequency} < 1e300 THEN {frequency} ELSE 1 END"
        outputs: dict[Tag, str] = {("dropped", 0): "SUM(n)"}
        for position, name in enumerate(design.inputs, 1):
            if name in design.required:
                inner[f"m{position}"] = f"CASE WHEN {compiler.missing(name)} THEN 1 ELSE 0 END"
                outputs["dropped", position] = f"SUM(n * m{position})"
        if self.checksum is None:
            return self._aggregate(self.groups, inner, outputs, self._incomplete, self._counts_somewhere)
        inner["n"] = f"CASE WHEN {self._incomplete} THEN {inner['n']} END"
        inner["c"], outputs[CHECKSUM] = f"CASE WHEN NOT {self._incomplete} THEN {self.checksum} END", "SUM(c)"
        return self._aggregate(self.groups, inner, outputs, self._counts_somewhere)

    def scores(self, residual: str, center: Sequence[float]) -> list[Query]:
        """Return sums of weight x residual x centred atom, for each cell of the clusters and the categories."""
        design, weights = self.design, self._weights()
        keys = [*design.keys]
        atoms = [atom for atom in range(len(design.atoms)) if atom != design.response_atom]
        queries = []
        for first in range(0, len(atoms), room := self.compiler.dialect.select_limit - len(keys) - 2):
            inner = {"e": " * ".join([f"({residual})", *weights.values()])}
            inner |= {
                f"z{atom}": self._less(self.compiler.atom(design.atoms[atom]), center[atom])
                for atom in atoms[first : first + room]
            }
            outputs: dict[Tag, str] = {("score", atom): f"SUM(e * z{atom})" for atom in atoms[first : first + room]}
            queries.append(self._sum_complete_rows(keys, inner, outputs))
        return queries


def row_checksum(design: Design, compiler: Compiler, shift: Sequence[float], spread: Sequence[float]) -> str:
    """Write a whole number that any change in a row's numbers scrambles. Sums of them are exact, in any order.

    It takes a fraction of the time of a hash, which some databases lack. ATAN keeps an infinity from SIN.
    """
    number = compiler.dialect.number
    terms = [
        f"({compiler.atom(atom)} - {number(shift[at])}) * {number(math.sqrt(at + 0.1) / spread[at])}"
        for at, atom in enumerate(design.atoms)
        if atom
    ]
    terms += [f"ATAN({compiler.number(expr)})" for expr in (design.weights, design.frequency) if expr is not None]
    return f"FLOOR((2 + SIN(ATAN({chain_sql('+', terms)}) * 1e6)) * 262144e0)"


def misfit_probe(queries: SumQueries) -> tuple[str, list[str]] | None:
    """Return a query for a row that has something else in a column of numbers or dates, and its result's columns."""
    compiler, dialect = queries.compiler, queries.compiler.dialect
    if not (tests := compiler.misfit_tests(queries.design.inputs)):
        return None
    shown = [
        f"CASE WHEN {test} THEN {dialect.exact_text.format(compiler.column(name))} END" for name, test in tests.items()
    ]
    return dialect.first_rows(", ".join(shown), queries.from_clause(chain_sql("OR", list(tests.values()))), 1), list(
        tests
    )


def fingerprint(design: Design, compiler: Compiler, from_clause: str, partition: Expr) -> str:
    """Write the query for each partition's count and sum of row hashes. In an XOR, duplicates would cancel."""
    dialect = compiler.dialect
    assert dialect.row_hash is not None
    values = []
    for name in design.inputs:
        kind, column = compiler.kind(name), Column(name)
        if kind == Kind.TEXT:
            values.append((compiler.key(column), True))
        elif dialect.hashes_stored_values:
            values.append((compiler.column(name), False))
        elif name in design.key_inputs and not kind.is_float and dialect.hashes_keys_as_text and not kind.is_date:
            values.append((dialect.exact_text.format(compiler.column(name)), True))
        elif name in design.key_inputs and not kind.is_float:
            values.append((compiler.column(name), kind == Kind.CODED))
        else:
            values.append((compiler.number(column), False))
    rows = f"SELECT {compiler.key(partition)} AS k, {dialect.row_hash(values)} AS h FROM {from_clause}"
    totals = f"{dialect.to_double(dialect.count + '(*)')}, {dialect.exact_text.format('SUM(h)')}"
    return f"SELECT k, {totals} FROM ({rows}) AS r GROUP BY k"
