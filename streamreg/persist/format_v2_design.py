"""A design to its part of a saved file, and back. Nothing is parsed or bound on the way back."""

from typing import Any, get_args

from streamreg import limits
from streamreg.formula.declared import Declared
from streamreg.formula.design import Block, Design, Part, Role
from streamreg.formula.expr import YES, Call, Column, Expr, Literal
from streamreg.formula.kinds import Kind
from streamreg.formula.spec import DesignSpec
from streamreg.formula.transforms import TRANSFORMS
from streamreg.formula.transforms.dates import DATE_PARTS, DAY
from streamreg.moments.layout import KeySet
from streamreg.persist.tree_checks import ensure, position, registered, typed

Tree = dict[str, Any]

_KINDS = {kind.value: kind for kind in Kind}


def _write_expr(expr: Expr | None) -> Tree | None:
    if isinstance(expr, Column):
        return {"column": expr.name}
    if isinstance(expr, Literal):
        return {"constant": expr.value, "text": expr.text}
    return None if expr is None else {"call": expr.name, "args": list(map(_write_expr, expr.args))}


def _write_block(block: Block) -> Tree:
    parts = [
        {"label": part.label, "key": part.key, "contrasts": part.contrasts, "reference": part.reference}
        for part in block.parts
    ]
    return {"term": block.term, "role": block.role, "atom": block.atom, "parts": parts}


def write_design(design: Design) -> Tree:
    spec, declared = design.spec, design.declared or Declared()
    return {
        "formula": spec.formula,
        "options": {
            "weights": spec.weights,
            "frequency": spec.frequency,
            "offset": spec.offset,
            "partition": spec.partition,
            "cluster": spec.cluster,
            "by": spec.by,
        },
        "inputs": [
            {"name": name, "kind": kind.value, "zone": declared.zones.get(name), "order": declared.categories.get(name)}
            for name, kind in design.inputs.items()
        ],
        "reads_declarations": design.declared is not None,
        "atoms": [list(map(_write_expr, atom)) for atom in design.atoms],
        "keys": list(map(_write_expr, design.keys)),
        "blocks": list(map(_write_block, design.blocks)),
        "effects": design.effects,
        "clusters": design.clusters,
        "by": list(map(_write_expr, design.by)),
        "partition": _write_expr(design.partition),
        "weights": _write_expr(design.weights),
        "frequency": _write_expr(design.frequency),
        "offset_atom": design.offset_atom,
        "text_keys": sorted(design.unforced_text),
    }


def _texts(values: Any) -> list[str]:
    return [typed(each, str) for each in typed(values, list)]


def _read_expr(tree: Tree, inputs: dict[str, Kind]) -> Expr:
    if "column" in tree:
        ensure(tree["column"] in inputs)
        return Column(tree["column"])
    if "constant" in tree:
        return Literal(typed(tree["constant"], float, int, str), typed(tree["text"], str))
    name, count = tree["call"], len(typed(tree["args"], list))
    if name in (YES, DAY, *DATE_PARTS):
        ensure(count in (1, 2), "column" in tree["args"][0])
    else:
        ensure(count == registered(name, TRANSFORMS, "function").arity)
    return Call(name, tuple(_read_expr(arg, inputs) for arg in tree["args"]))


def _read_block(tree: Tree, atom_count: int, key_count: int) -> Block:
    parts = []
    for part in typed(tree["parts"], list):
        key = None if part["key"] is None else position(part["key"], key_count)
        contrasts, reference = typed(part["contrasts"], bool), typed(part["reference"], str, None)
        ensure(key is not None or not (contrasts or reference))
        parts.append(Part(typed(part["label"], str), key, contrasts, reference))
    ensure(tree["role"] in get_args(Role))
    return Block(typed(tree["term"], str), tree["role"], position(tree["atom"], atom_count), tuple(parts))


def _read_spec(tree: Tree, reads_yes_no: bool) -> DesignSpec:
    options = tree["options"]
    return DesignSpec(
        tree["formula"],
        weights=options["weights"],
        frequency=options["frequency"],
        offset=options["offset"],
        cluster=tuple(_texts(options["cluster"])),
        by=tuple(_texts(options["by"])),
        partition=options["partition"],
        reads_yes_no=reads_yes_no,
    )


def _read_declared(inputs: list[Tree]) -> Declared:
    zones = {each["name"]: typed(each["zone"], str) for each in inputs if each["zone"] is not None}
    return Declared(zones, {each["name"]: _texts(each["order"]) for each in inputs if each["order"] is not None})


def read_design(tree: Tree, reads_yes_no: bool) -> Design:
    inputs = {typed(each["name"], str): registered(each["kind"], _KINDS, "type") for each in tree["inputs"]}

    def read_all(trees: Any) -> list[Expr]:
        return [_read_expr(each, inputs) for each in typed(trees, list)]

    def read_optional(name: str) -> Expr | None:
        return None if tree[name] is None else _read_expr(tree[name], inputs)

    def read_keys(positions: Any) -> KeySet:
        return tuple(sorted({position(each, len(keys)) for each in typed(positions, list)}))

    atoms, keys = [tuple(read_all(atom)) for atom in tree["atoms"]], read_all(tree["keys"])
    design = Design(
        spec=_read_spec(tree, reads_yes_no),
        inputs=inputs,
        atoms=atoms,
        keys=keys,
        blocks=[_read_block(block, len(atoms), len(keys)) for block in tree["blocks"]],
        effects=list(map(read_keys, typed(tree["effects"], list))),
        clusters=list(map(read_keys, typed(tree["clusters"], list))),
        by=read_all(tree["by"]),
        partition=read_optional("partition"),
        fold_key=[],
        weights=read_optional("weights"),
        frequency=read_optional("frequency"),
        offset_atom=None if tree["offset_atom"] is None else position(tree["offset_atom"], len(atoms)),
        unforced_text=frozenset(read_keys(tree["text_keys"])),
        declared=_read_declared(tree["inputs"]) if typed(tree["reads_declarations"], bool) else None,
    )
    roles = [get_args(Role).index(block.role) for block in design.blocks]
    ensure(roles == sorted(roles), design.blocks[-1].role == "response", design.response, atoms[0] == ())
    ensure(len(atoms) <= 2 * limits.COLUMNS, *design.effects, *design.clusters)
    ensure(not any(isinstance(key, Literal) for key in keys))
    return design
