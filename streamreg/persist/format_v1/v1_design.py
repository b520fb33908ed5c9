"""Version 1 numbered atoms and keys in the order in which it met them. This module meets them in the same order."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from .v1_formula import COMPARISONS, RANKS, Tree, V1Leaf, V1Parser, require
from .v1_terms import ABSENT, CONTRASTS, V1Algebra

_TIMESTAMPS = ("timestamp", "zoned")
_TIGHTEST = 6
_CHARACTERS_PER_STEP = 32


@dataclass(frozen=True)
class V1Factor:
    """This is a bound expression. Two are equal if they differ only in how a constant is spelt."""

    identity: int
    tree: Tree = field(compare=False)
    text: str = field(compare=False)
    label: str = field(compare=False)
    rank: int = field(compare=False)
    kind: str = field(compare=False)
    forced: bool = False
    reference: str | None = None

    def inside(self, rank: int) -> str:
        return f"({self.text})" if self.rank < rank else self.text


class V1Binder:
    """It binds a saved request to the saved inputs, once."""

    def __init__(self, spec: Tree, inputs: list[tuple[str, str]]) -> None:
        self._spec, self._kinds = spec, dict(inputs)
        self._similar: dict[str, list[str]] = {}
        for name in self._kinds:
            self._similar.setdefault(name.strip().casefold(), []).append(name)
        self._spellings: dict[str, str] = {}  # An input goes by the first spelling that is met.
        self._named: set[str] = set()
        self._others: list[str] = []
        self._identities: dict[object, int] = {}
        self._atoms: dict[frozenset[int], tuple[int, list[Tree]]] = {frozenset(): (0, [])}
        self._keys: dict[int, tuple[int, Tree]] = {}
        self._text_keys: set[int] = set()
        self._algebra = V1Algebra(self._factors)

    def design(self) -> tuple[Tree, list[int]]:
        """Return the design with its partition, and the positions of the inputs that the model itself names."""
        spec, terms = self._spec, self._algebra.terms
        written, *nodes = V1Parser(spec["formula"]).formula()
        response = self._bound(written)
        weights, frequency, offset = (
            None if spec[name] is None else self._option(spec[name]) for name in ("weights", "frequency", "offset")
        )
        clusters = [[self._key(self._option(each))] for each in spec["cluster"]]
        by = [self._option(each).tree for each in spec["by"]]
        named = set(self._named)
        for each in spec["fold_key"]:
            self._option(each)
        partition = self._option(spec["partition"]) if spec["partition"] else None
        if partition and partition.kind in _TIMESTAMPS:
            partition = self._call("date", [partition])
        self._named = named
        absorbed, endogenous, instruments = ([term for term in terms(node) if term] for node in nodes[1:])
        effects = dict.fromkeys(tuple(sorted(set(map(self._key, term)))) for term in absorbed)
        self._others = [name for name in self._kinds if name not in self._spellings and name.strip()]
        regressors = [term for term in terms(nodes[0], intercept=True) if term or not effects]
        spanned: set[frozenset[V1Factor]] = {frozenset()} if effects else set()
        blocks = self._blocks(regressors, "exogenous", spanned)
        blocks += self._blocks(endogenous, "endogenous", set(spanned))
        blocks += self._blocks(instruments, "instrument", spanned)
        part = {"label": response.label, "key": None, "contrasts": False, "reference": None}
        blocks.append({"term": response.label, "role": "response", "atom": self._atom([response]), "parts": [part]})
        offset_atom = offset and self._atom([offset])
        options = {name: spec[name] for name in ("weights", "frequency", "offset", "partition")}
        design = {
            "formula": spec["formula"],
            "options": options | {"cluster": list(spec["cluster"]), "by": list(spec["by"])},
            "inputs": [
                {"name": self._spellings[name], "kind": kind, "zone": None, "order": None}
                for name, kind in self._kinds.items()
            ],
            "reads_declarations": False,
            "atoms": [atom for _, atom in self._atoms.values()],
            "keys": [key for _, key in self._keys.values()],
            "blocks": blocks,
            "effects": [list(keys) for keys in effects],
            "clusters": clusters,
            "by": by,
            "partition": partition and partition.tree,
            "weights": weights and weights.tree,
            "frequency": frequency and frequency.tree,
            "offset_atom": offset_atom,
            "text_keys": sorted(self._text_keys),
        }
        return design, [at for at, name in enumerate(self._kinds) if name in self._named]

    def _find(self, name: str) -> str | None:
        """Return the input of this exact name, or else the only one that differs in case and outer spaces."""
        matches = [name] if name in self._kinds else self._similar.get(name.strip().casefold(), [])
        require(len(matches) < 2)
        return matches[0] if matches else None

    def _option(self, written: str) -> V1Factor:
        is_column = self._find(written) is not None or not any(mark in written for mark in "(`/*+")
        return self._bound({"column": written} if is_column else V1Parser(written).option())

    def _made(self, meaning: object, tree: Tree, text: str, rank: int = _TIGHTEST, kind: str = "") -> V1Factor:
        self._algebra.spend(1 + len(text) // _CHARACTERS_PER_STEP)
        identity = self._identities.setdefault(meaning, len(self._identities))
        return V1Factor(identity, tree, text, tree.get("column", text), rank, kind)

    def _bound(self, tree: Tree) -> V1Factor:
        if "constant" in tree:
            return self._made(("constant", tree["constant"]), tree, tree["text"])
        if "call" in tree:
            return self._call(tree["call"], [self._bound(arg) for arg in tree["args"]])
        if (actual := self._find(tree["column"])) is None:
            raise KeyError(tree["column"])
        self._named.add(actual)
        name = self._spellings.setdefault(actual, tree["column"])
        text = name if name.replace(".", "_").isidentifier() else f"`{name.replace('`', '``')}`"
        return self._made(name, {"column": name}, text, kind=self._kinds[actual])

    def _call(self, name: str, args: list[V1Factor]) -> V1Factor:
        if name in COMPARISONS and any(arg.kind in ("date", *_TIMESTAMPS) for arg in args):
            args = [self._in_days(arg) if isinstance(arg.tree.get("constant"), str) else arg for arg in args]
        rank = RANKS.get(name, _TIGHTEST)
        if len(args) == 1:
            text = f"-{args[0].inside(rank)}" if name == "neg" else f"{name}({args[0].text})"
        else:
            left, right = rank + (name in ("**", *COMPARISONS)), rank + (name != "**")
            text = f"{args[0].inside(left)} {name} {args[1].inside(right)}"
        meaning = ("call", name, *(arg.identity for arg in args))
        return self._made(meaning, {"call": name, "args": [arg.tree for arg in args]}, text, rank)

    def _in_days(self, date: V1Factor) -> V1Factor:
        moment = datetime.fromisoformat(date.tree["constant"])
        days = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
        return self._bound({"constant": days, "text": date.text})

    def _factors(self, leaf: V1Leaf | str) -> list[V1Factor]:
        """Return a leaf's one factor, or those that `.` stands for, which lose their outer spaces where they can."""
        if isinstance(leaf, str):
            names = [name.strip() if self._find(name.strip()) == name else name for name in self._others]
            return [self._factors(V1Leaf({"column": name}))[0] for name in names]
        factor, level = self._bound(leaf.expression), leaf.reference
        changes: dict[str, Any] = {"label": "`Intercept`"} if factor.text == "Intercept" else {}
        if leaf.forced:
            option = f", ref={level}".replace('"', "'") if level else ""
            if level and level[-1] in "\"'":
                level = level.replace(level[-1], "")
            changes = {"label": f"C({factor.text}{option})", "forced": True, "reference": level}
        return [replace(factor, **changes)]

    def _atom(self, factors: list[V1Factor]) -> int:
        identities = frozenset(factor.identity for factor in factors)
        return self._atoms.setdefault(identities, (len(self._atoms), [factor.tree for factor in factors]))[0]

    def _key(self, factor: V1Factor) -> int:
        return self._keys.setdefault(factor.identity, (len(self._keys), factor.tree))[0]

    def _blocks(self, terms: list[tuple[V1Factor, ...]], role: str, spanned: set[frozenset[V1Factor]]) -> list[Tree]:
        blocks = []
        for term in terms:
            name = ":".join(factor.label for factor in term) or "Intercept"
            self._algebra.spend(len(name) // _CHARACTERS_PER_STEP)
            keys = [self._key(each) if each.forced or each.kind in ("text", "coded") else None for each in term]
            atom = self._atom([factor for factor, key in zip(term, keys, strict=True) if key is None])
            self._text_keys.update(self._key(each) for each in term if each.kind == "text" and not each.forced)
            for coding in self._algebra.codings(term, keys, spanned):
                parts = [
                    {"label": factor.label, "key": key, "contrasts": code == CONTRASTS, "reference": factor.reference}
                    for factor, key, code in zip(term, keys, coding, strict=True)
                    if code != ABSENT
                ]
                blocks.append({"term": name, "role": role, "atom": atom, "parts": parts})
        return blocks
