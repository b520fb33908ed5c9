"""A weighted sum of a design's columns, such as a residual, which a database can compute for each row."""

from dataclasses import dataclass

from streamreg.arrays import Array, take
from streamreg.formula.columns import Columns
from streamreg.formula.design import Block
from streamreg.sql.expressions import Compiler, chain_sql


@dataclass(frozen=True)
class LinearForm:
    """Its SQL is for a fit with no groups or effects."""

    columns: Columns
    center: Array  # (groups, atoms)
    weights: Array  # (groups, columns), with the response last

    def to_sql(self, compiler: Compiler) -> str:
        design, number = self.columns.design, compiler.dialect.number
        terms = []
        for start, block in zip(self.columns.starts, design.blocks, strict=False):
            value, center = compiler.atom(design.atoms[block.atom]), self.center[0, block.atom]
            weights = self.weights[0, start:]
            weight = self._by_level(compiler, block, weights) if block.keys else number(weights[0])
            terms.append(f"{weight} * ({value} - {number(center)})" if center else f"{weight} * {value}")
        return chain_sql("+", terms)

    def _by_level(self, compiler: Compiler, block: Block, weights: Array) -> str:
        tests = []
        for key, codes in self.columns.level_codes(block).items():
            expr, levels = self.columns.design.keys[key], take(self.columns.levels[key], codes).to_pylist()
            tests.append([f"{compiler.key(expr)} = {compiler.key_literal(expr, level)}" for level in levels])
        cases = [
            f"WHEN {' AND '.join(cell)} THEN {compiler.dialect.number(weight)}"
            for *cell, weight in zip(*tests, weights, strict=False)
        ]
        return f"CASE {' '.join(cases)} END"
