"""Follows unknowns back to what they are computed from, through loops, collectives, and local and shared memory."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from typing import TypeAlias

from lanewise.checks.findings import Unknown
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import LocalStore, SymbolicAccess
from lanewise.ir import nodes as n
from lanewise.ir.types import Field
from lanewise.ir.values import Buffer
from lanewise.logic.formulas import FALSE, Formula, all_of, at_least, at_most, condition_of, map_comparisons
from lanewise.logic.terms import Atom, Function, Inexactness, Term

Expression: TypeAlias = Term | Formula
_Store: TypeAlias = LocalStore | SymbolicAccess
_RANKING = ("ballot", "match_any", "inclusive_scan", "exclusive_scan")
"""The collectives that programs use to give each thread a place of its own."""
_ARITHMETIC, _OF_A_GROUP = {"float", "unmodelled"}, {"active-lanes", "vote", "collective"}


def atoms_in(expressions: Iterable[Expression]) -> list[Atom]:
    """Every atom, at any depth."""
    found: dict[Atom, None] = {}
    pending = list(expressions)
    while pending:
        expression = pending.pop()
        if isinstance(expression, Formula):
            pending += [comparison.term for comparison in expression.comparisons()]
            continue
        for atom in expression.atoms:
            if atom not in found:
                found[atom] = None
                pending += [*atom.args, condition_of(atom)] if atom.kind == "choice" else atom.args
    return list(found)


def no_overflow(expressions: Iterable[Expression]) -> list[Formula]:
    """That nothing in them wraps around."""
    wraps = [atom for atom in atoms_in(expressions) if atom.kind == "wrapped"]
    return [at_least(each.args[0], each.bounds[0]) & at_most(each.args[0], each.bounds[1]) for each in wraps]


def _may_overlap(a: Term, b: Term) -> bool:
    """Only their ranges are compared, since the two may belong to different threads or iterations."""
    return a.bounds[0] <= b.bounds[1] and b.bounds[0] <= a.bounds[1]


def _is_load(function: Function) -> bool:
    return isinstance(function.name, Unknown) and function.name.kind in ("load", "opaque")


class Dependences:
    def __init__(self, run: SymbolicExecutor) -> None:
        self.derivations = run.derivations
        self.inputs = cache(lambda function: list(dict.fromkeys(self._inputs(function))))
        self._order = {function: at for at, function in enumerate(run.derivations)}
        self._stores: dict[tuple[Buffer, Field], list[_Store]] = {}
        for point in run.points:
            if isinstance(point, LocalStore | SymbolicAccess) and isinstance(point.op, n.Store):
                self._stores.setdefault((point.op.place.buffer, point.op.place.field), []).append(point)

    def load_from(self, function: Function, *spaces: str) -> SymbolicAccess | None:
        """The load that gives `function`, if it reads written memory in one of these spaces."""
        access = self.derivations[function].access if function in self.derivations else None
        return access if access and isinstance(access.op, n.Load) and access.op.place.buffer.space in spaces else None

    def is_private(self, function: Function) -> bool:
        """Whether a thread's value of it is decided by that thread's values of `inputs(function)`."""
        derivation = self.derivations.get(function)
        return derivation is not None and (derivation.op is None or self.load_from(function, "local") is not None)

    def stores_before(self, load: SymbolicAccess) -> list[_Store]:
        """The stores whose values `load` may read, in source order."""
        return [
            store
            for store in self._stores.get((load.op.place.buffer, load.op.place.field), ())
            if store.may_precede(load) and all(map(_may_overlap, store.indices, load.indices))
        ]

    def _inputs(self, function: Function) -> Iterator[Expression]:
        """The terms that it is computed from, and the conditions that choose among them."""
        if function in self.derivations:
            yield from self.derivations[function].inputs
        if load := self.load_from(function, "local", "shared"):
            for store in self.stores_before(load):
                assert store.stored is not None
                yield from (store.stored, *store.indices)
                yield all_of([*store.state.path, store.guard])
                yield from (condition for loop in store.loops for condition in loop.control)

    def reached(
        self, expressions: Iterable[Expression], follow: Callable[[Function], bool], *, conditions: bool = True
    ) -> list[Function]:
        """The unknowns in `expressions`, and in the inputs of those that `follow` accepts, in the order of the run."""
        found: set[Function] = set()
        pending = list(expressions)
        while pending:
            for leaf in pending.pop().leaves:
                if isinstance(leaf, Function) and leaf not in found:
                    found.add(leaf)
                    inputs = self.inputs(leaf) if follow(leaf) else ()
                    pending += [each for each in inputs if conditions or isinstance(each, Term)]
        return sorted(found, key=lambda function: self._order.get(function, -1))

    def atomics(self, expressions: Iterable[Expression]) -> list[SymbolicAccess]:
        """The atomics whose results they depend on."""
        found = self.reached(expressions, lambda function: not isinstance(self._op_of(function), n.Atomic))
        accesses = (self.derivations[each].access for each in found if each in self.derivations)
        return [access for access in accesses if access and isinstance(access.op, n.Atomic)]

    def is_from_data(self, terms: Sequence[Expression]) -> bool:
        """Whether they are computed from the contents of a global array, other than by an atomic or a ranking."""

        def follow(function: Function) -> bool:
            op = self._op_of(function)
            return not (isinstance(op, n.Atomic) or (isinstance(op, n.Collective) and op.op in _RANKING))

        loads = filter(_is_load, self.reached(terms, follow, conditions=False))
        return any(not self.load_from(function, "local", "shared") for function in loads)

    def is_data_alone(self, terms: Sequence[Term], threads: Container[Atom | Function]) -> bool:
        """Whether they come from global arrays, and `threads` do no more than choose which elements are read."""
        pending, seen = list(terms), set[Atom]()
        while pending:
            for atom in set(pending.pop().atoms) - seen:
                seen.add(atom)
                if atom in threads:
                    return False
                if atom.kind != "apply":
                    pending += atom.args
                elif load := self.load_from(atom.function, "local", "shared"):
                    pending += [store.stored for store in self.stores_before(load) if store.stored is not None]
                elif atom.function in self.derivations:
                    inputs, op, _ = self.derivations[atom.function]
                    if isinstance(op, n.Collective) and op.op.startswith(("shuffle", "broadcast")):
                        pending += [each for each in inputs[:1] if isinstance(each, Term)]
                    elif not isinstance(op, n.Load):
                        return False
                elif not _is_load(atom.function):
                    pending += atom.args
        return self.is_from_data(terms)

    def data_part(self, formula: Formula) -> Formula:
        """As `exact_or_data_part`, but it also keeps the tests of active lanes, and of collectives over data."""
        return map_comparisons(formula, lambda part: part if self._data_can_decide(part) else FALSE, {})

    def _data_can_decide(self, comparison: Formula) -> bool:
        unknowns = [leaf for leaf in comparison.leaves if leaf.inexactness is Inexactness.APPROXIMATE]
        names = (leaf.name if isinstance(leaf, Function) else leaf.head for leaf in unknowns)
        kinds = {name.kind if isinstance(name, Unknown) else "" for name in names}
        if not kinds:
            return True
        if not kinds - _ARITHMETIC or not kinds <= _ARITHMETIC | _OF_A_GROUP or self.atomics([comparison]):
            return False
        functions = (leaf for leaf in unknowns if isinstance(leaf, Function))
        collectives = (each for each in functions if isinstance(self._op_of(each), n.Collective | n.Barrier))
        return all(self.is_from_data(list(self.inputs(each))) for each in collectives)

    def _op_of(self, function: Function) -> n.Op | None:
        return self.derivations[function].op if function in self.derivations else None
