"""A request bound to a source's columns: the atoms, keys and blocks of columns that it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal as Choice

from streamreg.errors import DataError
from streamreg.formula.declared import Declared
from streamreg.formula.expr import Column, Expr, column_names, label
from streamreg.formula.kinds import Kind
from streamreg.formula.spec import Spec
from streamreg.moments.layout import KeySet, Layout

Role = Choice["exogenous", "endogenous", "instrument", "response"]
Atom = tuple[Expr, ...]  # a product; empty for the constant
INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Part:
    """One factor of a block: a number, or a category whose values are `Design.keys[key]`."""

    label: str
    key: int | None = None
    contrasts: bool = False
    reference: str | None = None


@dataclass(frozen=True)
class Block:
    """Columns that are one atom times the indicators of the cells of its categories."""

    term: str
    role: Role
    atom: int
    parts: tuple[Part, ...] = ()

    @cached_property
    def keys(self) -> KeySet:
        return tuple(sorted({part.key for part in self.parts if part.key is not None}))


@dataclass(frozen=True)
class Design:
    spec: Spec
    inputs: dict[str, Kind]  # batches bring these columns, in this order
    atoms: list[Atom]
    keys: list[Expr]
    blocks: list[Block]  # by role, in the order above
    effects: list[KeySet]
    clusters: list[KeySet]
    groups: list[Expr]  # the partition, if any, then `by`
    fold_key: list[Expr]
    weights: Expr | None
    frequency: Expr | None
    offset_atom: int | None
    unforced_text: frozenset[int]  # keys that are categories only because they hold text
    declared: Declared | None  # None in a model of format version 1, for which types declared nothing

    @property
    def response_atom(self) -> int:
        return self.blocks[-1].atom

    @property
    def response(self) -> Expr:
        return self.atoms[self.response_atom][0]

    @property
    def has_intercept(self) -> bool:
        return self.blocks[0].atom == 0 and not self.blocks[0].parts

    @property
    def has_instruments(self) -> bool:
        return any(block.role == "instrument" for block in self.blocks)

    @property
    def by(self) -> list[Expr]:
        return self.groups[len(self.groups) - len(self.spec.by) :]

    def has_sums_of(self, other: "Design") -> bool:
        """Whether the same rows would give both designs the same statistics."""
        parts = ("atoms", "keys", "groups", "weights", "frequency")
        return all(getattr(self, part) == getattr(other, part) for part in parts)

    def order_of(self, key: Expr) -> Sequence[str]:
        """Return the levels of a key in the order that its column's type declares, if it declares one."""
        return self.declared.categories.get(key.name, ()) if self.declared and isinstance(key, Column) else ()

    @property
    def group_orders(self) -> list[Sequence[str]]:
        return list(map(self.order_of, self.by))

    @cached_property
    def regressors(self) -> list[Block]:
        return [block for block in self.blocks if block.role in ("exogenous", "endogenous")]

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(len(self.atoms), [(block.keys, block.atom) for block in self.blocks], self.effects)

    @cached_property
    def beside_atoms(self) -> frozenset[str]:
        """The inputs of keys and weights."""
        exprs = [*self.keys, self.weights, self.frequency]
        return frozenset(name for expr in exprs if expr is not None for name in column_names(expr))

    @cached_property
    def required(self) -> dict[str, Kind]:
        """The inputs in which a missing value drops the row. In a group column it is a group."""
        used = self.beside_atoms.union(name for atom in self.atoms for expr in atom for name in column_names(expr))
        return {name: kind for name, kind in self.inputs.items() if name in used}

    @cached_property
    def key_inputs(self) -> frozenset[str]:
        """The inputs whose exact values matter, as opposed to their values as float64."""
        exprs = [*self.keys, *self.groups, *self.fold_key]
        return frozenset(expr.name for expr in exprs if isinstance(expr, Column))

    def check_kinds(self, kinds: Mapping[str, Kind]) -> None:
        """Dates and numbers both become float64, so one in place of the other would pass unseen."""
        for name, kind in kinds.items():
            if {kind.is_date, self.inputs[name].is_date} == {True, False} and (
                kind.is_number or self.inputs[name].is_number
            ):
                raise DataError(
                    f"Column {name!r} holds {kind} values here, and {self.inputs[name]} values in the model. "
                    "Convert it."
                )
            if kind == Kind.TIMESTAMP and self.declared and (zone := self.declared.zones.get(name)):
                raise DataError(
                    f"Column {name!r} has no time zone here, and the model reads it in {zone}. "
                    "Say which zone these times are in: with tz_localize in pandas, or AT TIME ZONE in a `query`."
                )

    def with_references(self, levels: Mapping[int, str]) -> "Design":
        """With these keys' reference levels, whatever the formula says; the other keys use their first level."""

        def moved(part: Part) -> Part:
            if part.key is None or not (part.contrasts or part.reference):
                return part
            return replace(part, reference=levels.get(part.key))

        blocks = [replace(block, parts=tuple(map(moved, block.parts))) for block in self.blocks]
        # It is for parts of the data, and only the whole can show that a text column holds numbers.
        return replace(self, blocks=blocks, unforced_text=frozenset())

    def atom_label(self, atom: int) -> str:
        return ":".join(map(label, self.atoms[atom]))

    def key_label(self, keys: KeySet) -> str:
        return ":".join(label(self.keys[key]) for key in keys)
