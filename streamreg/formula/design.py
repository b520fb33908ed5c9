"""A spec bound to a source's columns: the atoms, keys and blocks of columns that it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal as Choice

from streamreg.errors import DataError
from streamreg.formula.declared import Declared
from streamreg.formula.expr import Column, Expr, column_names, label
from streamreg.formula.kinds import Kind
from streamreg.formula.spec import DesignSpec
from streamreg.moments.layout import KeySet, Layout, union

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


@dataclass(frozen=True, kw_only=True)
class Design:
    spec: DesignSpec
    inputs: dict[str, Kind]  # batches bring these columns, in this order
    atoms: list[Atom]
    keys: list[Expr]
    blocks: list[Block]  # by role, in the order above
    effects: list[KeySet]
    clusters: list[KeySet]
    by: list[Expr]
    partition: Expr | None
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
    def groups(self) -> list[Expr]:
        """The rows' group columns are the partition, if there is one, and then `by`."""
        return self.by if self.partition is None else [self.partition, *self.by]

    def has_sums_of(self, other: "Design") -> bool:
        """Whether the same rows would give both designs the same statistics, however those are numbered."""

        def meaning(design: Design) -> tuple[object, ...]:
            return set(map(frozenset, design.atoms)), set(design.keys), design.groups, design.weights, design.frequency

        return meaning(self) == meaning(other)

    def is_numbered_as(self, other: "Design") -> bool:
        return (self.atoms, self.keys) == (other.atoms, other.keys)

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
    def used_keys(self) -> dict[int, Expr]:
        key_sets = [*(block.keys for block in self.blocks), *self.effects, *self.clusters]
        return {key: self.keys[key] for key in union(*key_sets)}

    @cached_property
    def beside_atoms(self) -> frozenset[str]:
        """The inputs of keys and weights."""
        return frozenset(column_names(*self.used_keys.values(), self.weights, self.frequency))

    @cached_property
    def required(self) -> dict[str, Kind]:
        """The inputs in which a missing value drops the row. In a group column it is a group."""
        used = self.beside_atoms.union(name for atom in self.atoms for name in column_names(*atom))
        return {name: kind for name, kind in self.inputs.items() if name in used}

    @cached_property
    def key_inputs(self) -> frozenset[str]:
        """The inputs whose exact values matter, as opposed to their values as float64."""
        exprs = [*self.used_keys.values(), *self.groups, *self.fold_key]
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
        """Return the design with these reference levels, whatever the formula says. Other keys use their first."""

        def set_reference(part: Part) -> Part:
            if part.key is None or not (part.contrasts or part.reference):
                return part
            return replace(part, reference=levels.get(part.key))

        blocks = [replace(block, parts=tuple(map(set_reference, block.parts))) for block in self.blocks]
        # It is for parts of the data, and only the whole can show that a text column holds numbers.
        return replace(self, blocks=blocks, unforced_text=frozenset())

    def without_splits(self) -> "Design":
        """Return the design without its partition and fold key, and the inputs that only they use."""
        spec = replace(self.spec, partition=None, fold_key=())
        return replace(self, spec=spec, partition=None, fold_key=[])._drop_inputs([self.partition, *self.fold_key])

    def without_clusters(self) -> "Design":
        """Return the design without its clusters, and the inputs that only they use. Keys keep their numbers."""
        keys = [self.keys[key] for key in union(*self.clusters)]
        return replace(self, spec=replace(self.spec, cluster=()), clusters=[])._drop_inputs(keys)

    def _drop_inputs(self, exprs: Sequence[Expr | None]) -> "Design":
        unused = set(column_names(*exprs)).difference(self.required, column_names(*self.groups))
        return replace(self, inputs={name: kind for name, kind in self.inputs.items() if name not in unused})

    def with_raw_inputs(self) -> "Design":
        """Return the design with an atom for each numeric input, so that a row can be shown as the source has it."""
        numbers = [name for name, kind in self.required.items() if kind.is_number and name not in self.key_inputs]
        raw = [(Column(name),) for name in numbers]
        return replace(self, atoms=[*self.atoms, *(atom for atom in raw if atom not in self.atoms)])

    def atom_label(self, atom: int) -> str:
        return ":".join(map(label, self.atoms[atom]))

    def key_label(self, keys: KeySet) -> str:
        return ":".join(label(self.keys[key]) for key in keys)
