"""Splits a query into one case for each value of a stride that doubles or halves, as in a sort, a scan or an FFT.

Such a variable has no closed form, but only a few dozen values, however long its loop runs. With a number in its
place, `t & (stride - 1)` and `stride * (2 * t + 1)` are linear.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from lanewise.checks.races.lookups import unwrapped
from lanewise.checks.races.peers import RaceQuery
from lanewise.checks.symbolic.dependences import atoms_in, no_overflow
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.prims import unwrapped_term
from lanewise.checks.symbolic.records import SymbolicAccess, UnsolvedVariable
from lanewise.ir import nodes as n
from lanewise.ir.prim_ranges import full_range
from lanewise.logic.formulas import Formula, any_of, at_most, condition_of, equal, indicator, truth
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import Atom, Term, number, term_of, wrapped

_MAX_VALUES = 130
_NO_CHANGE = Substitution({})


def _powers_of_two(atom: Atom) -> set[int]:
    return {1 << bit for bit in range(atom.bounds[1].bit_length()) if 1 << bit >= atom.bounds[0]}


class _Case(Substitution):
    """It also works out the operations that had no term while a stride was unknown."""

    def __init__(self, atoms: Iterable[Atom], value: int, unmodelled: Mapping[Hashable, n.Prim]) -> None:
        super().__init__(dict.fromkeys(atoms, number(value)))
        self.unmodelled = unmodelled

    def rebuilt(self, atom: Atom) -> Term:
        op = self.unmodelled.get(atom.head)
        if op and (term := unwrapped_term(op, [*map(self.term, atom.args)])) is not None:
            return wrapped(term, full_range(op.result.type))
        term = super().rebuilt(atom)
        # A bit of `a & b` is a choice between 1 and 0. Once one side is a number, it is just the other's bit.
        if term.atoms and term == term_of(choice := term.atoms[0]) and choice.kind == "choice":
            bits = (term_of(each) for each in atoms_in([condition_of(choice)]) if each.bounds == (0, 1))
            return next((bit for bit in bits if indicator(truth(bit)) == term), term)
        return term


class Strides:
    def __init__(self, run: SymbolicExecutor, solver: Solver) -> None:
        self.run, self.solver = run, solver
        self.variables: dict[Hashable, UnsolvedVariable] = {
            term.atom.function: variable
            for loop in run.unsolved_loops
            for variable in loop.values
            for term in (variable.head, variable.result)
            if term is not None and term.atoms and variable.head.atoms
        }
        sizes = (unwrapped(mask) + 1 for mask in run.masks)
        self.masking = {size.atom.head for size in sizes if len(size.items) == 1 == size.degree} & self.variables.keys()
        self._orbits: dict[UnsolvedVariable, set[int] | None] = {}

    def rule_out(self, query: RaceQuery, assumed: Sequence[Formula] = (), *, degenerate: bool = True) -> bool:
        """Whether no value of the stride allows the race.

        Without `degenerate` it is no proof. It leaves out the values that take the thread out of an index, as a stride
        of 0 does, and takes a stride that makes a mask, as in `t & (stride - 1)`, to be a power of two.
        """
        atoms = atoms_in(query.meet)
        strides = {atom: values for atom in atoms if (values := self.values_of(atom))}
        if not degenerate:
            strides = {atom: _powers_of_two(atom) for atom in atoms if atom.head in self.masking} | strides
        if not strides:
            return False
        last = max(strides, key=lambda atom: atom.serial)
        alike, peer = [atom for atom in strides if (atom.head, strides[atom]) == (last.head, strides[last])], query.peer
        if (variable := self.variables.get(last.head)) and variable.head.atom.head is last.head:
            # A thread may only test the stride, and not use it in its index.
            current = variable.head.atom, peer.terms.term(variable.head).atom
            alike += [atom for atom in atoms_in(query.paths) if atom in current]
        formulas = [*query.meet, *assumed, *query.paths]
        differ = any_of(~equal(term_of(atom), term_of(last)) for atom in alike)
        # The indices are no help in showing that both threads have one stride.
        if not self.solver.impossible(peer.with_facts([differ, *query.paths])):
            return False
        threads = self.run.launch.rank.leaves
        varying = [index for index in query.first.indices if not threads.isdisjoint(index.leaves)]
        for value in sorted(strides[last], key=abs):
            case = _Case(alike, value, self.run.unmodelled)
            if not degenerate and any(threads.isdisjoint(case.term(index).leaves) for index in varying):
                continue
            meet, known = (
                [part for x in each for part in case.formula(x).conjuncts] for each in (query.meet, formulas)
            )
            # What is known of the indices alone mostly settles it, and the rest of the paths have many cases.
            leaves = frozenset().union(*(part.leaves for part in meet))
            near = [part for part in known if part.leaves <= leaves]
            if not any(self.solver.impossible(peer.with_facts(each), quick=True) for each in (near, known)):
                return False
        return True

    def rule_out_without_overflow(self, query: RaceQuery, *assumed: Formula) -> bool:
        assumed = (*assumed, *no_overflow(query.meet))
        if limits := [*self._limits(query.first, _NO_CHANGE), *self._limits(query.second, query.peer.terms)]:
            if self.solver.impossible(query.peer.with_facts([*query.meet, *assumed, *limits, *query.paths])):
                return True
        return self.rule_out(query, assumed, degenerate=False)

    def _limits(self, access: SymbolicAccess, thread: Substitution) -> Iterator[Formula]:
        """That each variable of its indices which only halves is no larger than it began."""
        for atom in atoms_in(access.indices):
            if (variable := self.variables.get(atom.head)) and variable.head.atom is atom and atom.bounds[0] >= 0:
                if variable.renewed == variable.head // 2:
                    yield thread.formula(at_most(variable.head, variable.init))

    def values_of(self, atom: Atom) -> set[int] | None:
        """All that it can be, if they are few."""
        if atom.kind != "apply":
            return None
        op, found = self.run.unmodelled.get(atom.function), None
        if op and op.op == "shl" and not atom.args[0].atoms:
            shifted = (atom.args[0] * (1 << by) for by in range(op.result.type.bits + 1))
            found = {wrapped(term, full_range(op.result.type)).offset for term in shifted}
        elif variable := self.variables.get(atom.function):
            if variable not in self._orbits:
                self._orbits[variable] = None
                self._orbits[variable] = self._orbit(variable)
            found = self._orbits[variable]
        return found and {value for value in found if atom.bounds[0] <= value <= atom.bounds[1]}

    def _orbit(self, variable: UnsolvedVariable) -> set[int] | None:
        found, head = self._first_values(variable.init), variable.head.atom
        pending = list(found or ())
        while found and pending:
            if not head.bounds[0] <= (value := pending.pop()) <= head.bounds[1]:
                continue
            following = _Case([head], value, self.run.unmodelled).term(variable.renewed).constant
            if following is None or len(found) > _MAX_VALUES:
                return None
            pending += {following} - found
            found.add(following)
        return found

    def _first_values(self, init: Term) -> set[int] | None:
        if not init.atoms:
            return {init.offset}
        for atom in atoms_in([init]):
            if values := self.values_of(atom):
                terms = [_Case([atom], value, self.run.unmodelled).term(init) for value in values]
                return None if any(term.atoms for term in terms) else {term.offset for term in terms}
        return None
