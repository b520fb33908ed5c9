"""Binds a spec to a source's columns."""

from collections.abc import Sequence
from datetime import datetime

from streamreg.errors import DataError, FormulaError
from streamreg.formula.declared import Declared
from streamreg.formula.design import INTERCEPT, Atom, Block, Design, Part, Role
from streamreg.formula.expr import COMPARISONS, YES, Call, Column, Expr, Literal, label, text
from streamreg.formula.keys import PAIR
from streamreg.formula.kinds import Kind
from streamreg.formula.parse import Factor, Node, parse_option
from streamreg.formula.spec import DesignSpec, refuse_dot
from streamreg.formula.terms import ABSENT, CONTRASTS, Expander, codings
from streamreg.formula.text_check import TextAsNumberError
from streamreg.formula.transforms.dates import DATE_PARTS, DAY, time_zone
from streamreg.moments.layout import KeySet
from streamreg.names import Names, split_list


def bind(spec: DesignSpec, columns: Sequence[tuple[str, Kind]], declared: Declared | None) -> Design:
    """Return the design that the spec gives on these columns."""
    return _Binder(spec, columns, declared).design()


class _Binder:
    def __init__(self, spec: DesignSpec, columns: Sequence[tuple[str, Kind]], declared: Declared | None) -> None:
        self._spec, self._declared = spec, declared
        self._zones: dict[str, str] = {}  # of the inputs whose zone matters
        self._categories: dict[str, Sequence[str]] = {}
        self._names, self._kinds = Names([name for name, _ in columns]), dict(columns)
        self._spelling: dict[str, str] = {}  # the source's name, to the user's first spelling of it
        self._inputs: dict[str, Kind] = {}
        self._atoms: dict[frozenset[Expr], tuple[int, Atom]] = {frozenset(): (0, ())}
        self._keys: dict[Expr, int] = {}
        self._unforced_text: set[int] = set()

    def design(self) -> Design:
        spec, formula = self._spec, self._spec.parsed
        response = self._response(formula.response)
        weights, frequency, offset = (
            None if each is None else self._number(self._option(each))
            for each in (spec.weights, spec.frequency, spec.offset)
        )
        clusters = list(dict.fromkeys(map(self._cluster, spec.cluster)))
        by = [self._expression(self._option(each)) for each in spec.by]
        fold_key = [self._expression(self._option(each)) for each in spec.fold_key]
        partition = self._partition(spec.partition) if spec.partition else None
        effects = self._effects(formula.effects)
        endogenous, instruments = self._side_terms(formula.endogenous), self._side_terms(formula.instruments)
        taken = set(self._spelling)
        expander = Expander(self._factor, lambda: self._others(taken))
        regressors = [term for term in expander.terms(formula.regressors, intercept=True) if term or not effects]
        if not (regressors or endogenous or effects):
            raise FormulaError("The formula has no terms. For the mean alone, write 'y ~ 1'.")
        self._check_distinct(response, regressors, endogenous, instruments)
        spanned: set[frozenset[Factor]] = {frozenset()} if effects else set()
        blocks = self._blocks(regressors, "exogenous", spanned)
        blocks += self._blocks(endogenous, "endogenous", set(spanned))
        blocks += self._blocks(instruments, "instrument", spanned)
        if instruments and not {"endogenous", "instrument"} <= {block.role for block in blocks}:
            raise FormulaError("The endogenous terms and the instruments must each add something to the regressors.")
        blocks.append(Block(label(response), "response", self._atom((response,)), (Part(label(response)),)))
        offset_atom = None if offset is None else self._atom((offset,))
        return Design(
            spec=spec,
            # In the source's order, so that `.` expands in the same order in a submodel.
            inputs={self._spelling[name]: kind for name, kind in self._kinds.items() if name in self._spelling},
            atoms=[atom for _, atom in self._atoms.values()],
            keys=list(self._keys),
            blocks=blocks,
            effects=effects,
            clusters=clusters,
            by=by,
            partition=partition,
            fold_key=fold_key,
            weights=weights,
            frequency=frequency,
            offset_atom=offset_atom,
            unforced_text=frozenset(self._unforced_text),
            declared=None if self._declared is None else Declared(self._zones, self._categories),
        )

    def _response(self, expr: Expr) -> Expr:
        expr = self._expression(expr)
        if self._spec.reads_yes_no and isinstance(expr, Column) and self._kind(expr) == Kind.TEXT:
            return Call(YES, (expr,))
        return self._require_number(expr)

    def _zone(self, expr: Expr) -> str | None:
        """Return the time zone that a column's type names, and record that the model depends on it."""
        if not (isinstance(expr, Column) and self._declared):
            return None
        if zone := self._declared.zones.get(self._names.resolve(expr.name)):
            self._zones[expr.name] = zone
        if zone and " and " in zone:
            raise DataError(
                f"The files have column {expr.name!r} in the time zones {zone}. Choose one in a `query`, as in "
                f"SELECT * REPLACE (timezone('{zone.partition(' and ')[0]}', {text(expr)}) AS {text(expr)}) FROM data."
            )
        return zone

    def _option(self, written: str) -> Expr:
        return Column(written) if self._names.find(written) is not None else parse_option(written)

    def _cluster(self, written: str) -> KeySet:
        parts = [written] if self._names.find(written) is not None else split_list(written, PAIR)
        return tuple(sorted({self._key(self._expression(self._option(part))) for part in parts}))

    def _partition(self, written: str) -> Expr:
        expr = self._expression(self._option(written))
        return self._date_part(DAY, expr) if self._kind(expr) in (Kind.TIMESTAMP, Kind.ZONED) else expr

    def _date_part(self, name: str, moment: Expr) -> Call:
        return Call(name, (moment, Literal(zone, "")) if (zone := self._zone(moment)) else (moment,))

    def _others(self, taken: set[str]) -> list[Factor]:
        """Return what `.` stands for. A column with no name is a row index that was saved by accident."""
        names = [name for name in self._kinds if name not in taken and name.strip()]
        return [self._factor(Factor(self._column(name, name.strip()))) for name in names]

    def _column(self, name: str, spelling: str) -> Column:
        actual = self._names.resolve(name)
        if spelling != actual and self._names.find(spelling) != actual:
            spelling = actual
        spelling = self._spelling.setdefault(actual, spelling)
        self._inputs[spelling] = self._kinds[actual]
        if self._declared and actual in self._declared.categories:
            self._categories[spelling] = self._declared.categories[actual]
        if self._inputs[spelling] == Kind.OTHER:
            raise DataError(
                f"Column {spelling!r} holds lists, records or intervals. Leave it out, or convert it in a query."
            )
        return Column(spelling)

    def _kind(self, expr: Expr) -> Kind:
        if isinstance(expr, Literal):
            return Kind.TEXT if isinstance(expr.value, str) else Kind.FLOAT
        return self._inputs[expr.name] if isinstance(expr, Column) else Kind.FLOAT

    def _expression(self, expr: Expr) -> Expr:
        if isinstance(expr, Column):
            return self._column(expr.name, expr.name)
        if isinstance(expr, Literal):
            return expr
        args = [self._expression(arg) for arg in expr.args]
        kinds = [self._kind(arg) for arg in args]
        if expr.name in DATE_PARTS:
            if not kinds[0].is_date and kinds[0] != Kind.NULL:
                raise DataError(
                    f"{text(expr)} needs a date or timestamp column; {label(args[0])} holds {kinds[0]} values. "
                    "Cast it in a query."
                )
            return self._date_part(expr.name, args[0])
        if expr.name in COMPARISONS and any(kind.is_date for kind in kinds):
            args = [
                self._require_number(self._as_days(arg, other)) for arg, other in zip(args, args[::-1], strict=True)
            ]
        elif not (expr.name in ("==", "!=") and kinds == [Kind.TEXT] * 2 and type(args[0]) is not type(args[1])):
            args = [self._require_number(arg) for arg in args]
        return Call(expr.name, tuple(args))

    def _as_days(self, expr: Expr, compared_with: Expr) -> Expr:
        """A date that is written with no zone is in the zone of the column that it is compared with."""
        if not (isinstance(expr, Literal) and isinstance(expr.value, str)):
            return expr
        try:
            moment = datetime.fromisoformat(expr.value)
        except ValueError:
            raise FormulaError(f'{expr.text} is not a date. Write it as "2024-01-31" or "2024-01-31 13:00".') from None
        zone = moment.tzinfo or time_zone(self._zone(compared_with) or "+00:00")
        return Literal(moment.replace(tzinfo=zone).timestamp() / 86400, expr.text)

    def _require_number(self, expr: Expr) -> Expr:
        if isinstance(expr, Literal) and isinstance(expr.value, str):
            raise FormulaError(
                f"The text {expr.text} can only be compared with a text or date column. Column names go in backticks."
            )
        if isinstance(expr, Column) and self._kind(expr) == Kind.TEXT:
            raise TextAsNumberError(expr.name)
        return expr

    def _number(self, expr: Expr) -> Expr:
        return self._require_number(self._expression(expr))

    def _factor(self, factor: Factor) -> Factor:
        return Factor(self._expression(factor.expr), factor.forced, factor.reference)

    def _side_terms(self, node: Node | None) -> list[tuple[Factor, ...]]:
        terms = [term for term in Expander(self._factor, refuse_dot).terms(node) if term] if node else []
        if node and not terms:
            raise FormulaError("A part of the formula after '|' names no column. Remove it.")
        return terms

    def _effects(self, node: Node | None) -> list[KeySet]:
        keys = [tuple(sorted({self._key(factor.expr) for factor in term})) for term in self._side_terms(node)]
        return list(dict.fromkeys(keys))

    def _check_distinct(self, response: Expr, *sides: list[tuple[Factor, ...]]) -> None:
        seen = {frozenset([Factor(response)])}
        for term in (term for side in sides for term in side):
            if frozenset(term) in seen:
                raise FormulaError(f"{_term_label(term)} stands in two parts of the formula. Keep it in one.")
            seen.add(frozenset(term))

    def _atom(self, atom: Atom) -> int:
        return self._atoms.setdefault(frozenset(atom), (len(self._atoms), atom))[0]

    def _key(self, expr: Expr) -> int:
        if isinstance(expr, Literal):
            raise FormulaError(f"A category needs a column; {expr.text} is a constant. Column names go in backticks.")
        return self._keys.setdefault(expr, len(self._keys))

    def _blocks(self, terms: list[tuple[Factor, ...]], role: Role, spanned: set[frozenset[Factor]]) -> list[Block]:
        blocks = []
        for term in terms:
            categorical = [factor.forced or self._kind(factor.expr).is_categorical for factor in term]
            pairs = list(zip(term, categorical, strict=True))
            atom = self._atom(tuple(factor.expr for factor, is_category in pairs if not is_category))
            keys = [self._key(factor.expr) if is_category else None for factor, is_category in pairs]
            if len({key for key in keys if key is not None}) < sum(categorical):
                raise FormulaError(f"{_term_label(term)} crosses a category with itself. Write it once.")
            self._unforced_text.update(
                key for factor, key in zip(term, keys, strict=True)
                if key is not None and not factor.forced and self._kind(factor.expr) == Kind.TEXT
                and label(factor.expr) not in self._categories
            )  # fmt: skip
            for coding in codings(term, categorical, spanned):
                parts = tuple(
                    Part(_factor_label(factor), key, code == CONTRASTS, _reference(factor))
                    for factor, key, code in zip(term, keys, coding, strict=True)
                    if code != ABSENT
                )
                blocks.append(Block(_term_label(term), role, atom, parts))
        return blocks


def _reference(factor: Factor) -> str | None:
    return None if factor.reference is None else str(factor.reference.value)


def _factor_label(factor: Factor) -> str:
    if not factor.forced:
        return f"`{INTERCEPT}`" if factor.expr == Column(INTERCEPT) else label(factor.expr)
    reference = f", ref={factor.reference.text}".replace('"', "'") if factor.reference else ""
    return f"C({text(factor.expr)}{reference})"


def _term_label(term: tuple[Factor, ...]) -> str:
    return ":".join(map(_factor_label, term)) or INTERCEPT
