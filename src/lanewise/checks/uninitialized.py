"""Finds reads of shared memory that no store can have preceded.

That no thread stores to an element is a statement about all threads, which one query cannot make. So the check works
in two steps. It first guesses, for each store, which thread would write the element that is read, by solving the
store's indices for the thread's coordinates and loop counters. A read that those guesses always cover is safe, which is
the usual case. Otherwise the solver gives a candidate: sizes, a thread and an element. With those fixed, one query for
each store tells whether any thread can write the element first. If none can, the candidate is a witness. If one can,
that thread joins the guesses, and the check tries again a few times.

Where integer arguments decide what is stored, the check is repeated for one sample of them, and gives a warning.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

from lanewise.checks.findings import PossibleUninitializedRead, UninitializedRead
from lanewise.checks.races.peers import fresh_copies
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.checks.witness import exact_values, size_measures, sizes_in, thread_in
from lanewise.ir import nodes as n
from lanewise.ir.effects import is_merge
from lanewise.ir.types import Field
from lanewise.ir.values import Buffer, Value
from lanewise.logic.formulas import FALSE, TRUE, Formula, all_of, any_of, at_least, at_most, equal, exact_part, less
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, Atom, Term, number, symbol, term_of

_MAX_ROUNDS = 4
_MAX_GUESSED_STORES = 16
_MAX_READS = 32
"""For one buffer, counting each distinct index and path once."""
_MAX_WRONG_CANDIDATES = 12
"""For the whole kernel."""
_SAMPLE = 8
"""A multiple of the usual widths of vector accesses. It is lowered so as not to fill a small tile."""


def find_uninitialized_reads(run: SymbolicExecutor) -> list[UninitializedRead]:
    """At most one for each shared array."""
    # A budget of its own, so that this check and the proofs take nothing from each other.
    accesses, search = _shared_accesses(run), _ReadSearch(run, Solver())
    found: dict[Buffer, UninitializedRead] = {}
    for (buffer, field), same_field in accesses.items():
        if buffer not in found:
            if read := next(search.reads(buffer, same_field), None) or search.in_sample(buffer, field, same_field):
                found[buffer] = read
    return list(found.values())


def _shared_accesses(run: SymbolicExecutor) -> dict[tuple[Buffer, Field], list[SymbolicAccess]]:
    accesses: dict[tuple[Buffer, Field], list[SymbolicAccess]] = {}
    for point in run.points:
        if isinstance(point, SymbolicAccess) and point.op.place.buffer.space == "shared" and not is_merge(point.op):
            accesses.setdefault((point.op.place.buffer, point.op.place.field), []).append(point)
    return accesses


def _overwrites(access: SymbolicAccess) -> bool:
    return isinstance(access.op, n.Store) or (isinstance(access.op, n.Atomic) and access.op.op in ("store", "exchange"))


def _first_writes(accesses: Sequence[SymbolicAccess]) -> list[SymbolicAccess]:
    """The stores that can be the first to write an element. One that always follows a read of its element cannot."""
    reads: dict[tuple[Term, ...], list[SymbolicAccess]] = {}
    stores = []
    for access in accesses:
        same_element = reads.setdefault(tuple(access.indices), [])
        if not _overwrites(access):
            same_element.append(access)
        elif not any(read.loops == access.loops and set(read.facts) <= set(access.facts) for read in same_element):
            stores.append(access)
    return stores


def _step_below(read: SymbolicAccess, arguments: Collection[Atom]) -> int:
    """The step by which the element nears one of `arguments`: 4 in `for j in range(0, d, 4): v += s[j + 3]`."""
    moving = frozenset().union(*(index.leaves for index in read.indices)).difference(arguments)
    limits = (fact.term for fact in read.facts if not fact.term.leaves.isdisjoint(arguments))
    factors = (factor for limit in limits for atoms, factor in limit.items.items() if not moving.isdisjoint(atoms))
    return math.gcd(*factors) or 1


def _solve_for(index: Term, target: Term, free: set[Atom], values: dict[Atom, Term]) -> None:
    """Guesses `values` for the `free` symbols that make `index` equal `target`, by reading it as digits.

    A quotient or a remainder counts as one digit, whose value is added to `values` too.
    """
    digits = [
        (factor, monomial[0])
        for monomial, factor in index.items.items()
        if len(monomial) == 1 and not free.isdisjoint(monomial[0].leaves) and monomial[0] not in values
    ]
    fixed = index - sum((term_of(atom) * factor for factor, atom in digits), ZERO)
    # A digit with a negative factor counts down from its highest value.
    highest = sum(factor * atom.bounds[1] for factor, atom in digits if factor < 0)
    left = target - Substitution(values).term(fixed) - highest
    for factor, atom in sorted(digits, key=lambda digit: -abs(digit[0])):
        digit, left = left // abs(factor), left % abs(factor)
        values[atom] = digit if factor > 0 else -digit + atom.bounds[1]


class _ReadSearch:
    def __init__(self, run: SymbolicExecutor, solver: Solver) -> None:
        self.run, self.launch = run, run.launch
        self.samples: dict[frozenset[tuple[Value, int]], _ReadSearch] = {}
        self.solver = solver
        self.sample_solver = Solver()
        self.copies = fresh_copies([*self.launch.thread, *run.counters.values()])
        self.writer = Substitution(self.copies)
        """Gives the terms of the thread that stores, which is any thread of the reader's block."""
        self.candidates_left = _MAX_WRONG_CANDIDATES

    def reads(self, buffer: Buffer, accesses: Sequence[SymbolicAccess]) -> Iterator[UninitializedRead]:
        stores = _first_writes(accesses)
        distinct: dict[tuple[tuple[Term, ...], tuple[Formula, ...]], SymbolicAccess] = {}
        for access in accesses:
            if not _overwrites(access) and FALSE not in map(exact_part, access.facts):
                distinct.setdefault((tuple(access.indices), tuple(access.facts)), access)
        reads = list(distinct.values())[:_MAX_READS]
        if reads and not self.is_filled(stores, reads[0]):
            yield from filter(None, (self.witness(read, stores) for read in reads if self.candidates_left > 0))

    def in_sample(self, buffer: Buffer, field: Field, accesses: Sequence[SymbolicAccess]) -> UninitializedRead | None:
        """Only the arguments of the stores get a number, so a read that others keep in range is not reported."""
        stores = _first_writes(accesses)
        parts: list[Term | Formula] = [index for store in stores for index in store.indices]
        parts += [fact for store in stores for fact in store.facts]
        if not (arguments := {atom for atom in self.launch.arguments if any(atom in part.leaves for part in parts)}):
            return None
        from lanewise.checks.symbolic.dependences import atoms_in
        from lanewise.checks.symbolic.samples import inputs_among, named_arguments, sample_run

        # A kernel that rounds an argument down, as in `d // 32`, or that reads up to it in steps, expects a multiple.
        quotients = (atom.args for atom in atoms_in(parts) if atom.kind == "quotient")
        divisors = (b.constant or 1 for a, b in quotients if a.leaves <= arguments and not a.offset)
        widths = (_step_below(read, arguments) for read in accesses if not _overwrites(read))
        sample = math.lcm(min(_SAMPLE, max(1, max(buffer.constant_shape, default=1) // 2)), *divisors, *widths)
        numbers = dict.fromkeys(inputs_among(self.run, arguments), sample)
        if (key := frozenset(numbers.items())) not in self.samples:
            self.samples[key] = _ReadSearch(sample_run(self.run, numbers), self.sample_solver)
        search = self.samples[key]
        if read := next(search.reads(buffer, _shared_accesses(search.run).get((buffer, field), ())), None):
            named = named_arguments(search.run)
            return PossibleUninitializedRead(read.span, read.op, read.sizes, read.thread, read.indices, named)
        return None

    def is_filled(self, stores: Sequence[SymbolicAccess], first_read: SymbolicAccess) -> bool:
        """Whether the stores before the first read may cover the whole array, so that no read needs a look."""
        element = [symbol("element", (0, extent - 1)) for extent in first_read.op.place.constant_shape]
        gaps = self.guessed_gaps(stores, first_read, element)
        return self.solver.impossible([*gaps, *self.launch.witness_facts()], quick=True)

    def guessed_gaps(
        self, stores: Sequence[SymbolicAccess], read: SymbolicAccess, element: Sequence[Term]
    ) -> list[Formula]:
        """That no earlier store writes `element`, in the thread that is the likeliest to."""
        earlier = [store for store in stores if store.serial < read.serial][:_MAX_GUESSED_STORES]
        return [self.misses(store, element, self.guess(store, read, element)) for store in earlier]

    def guess(self, store: SymbolicAccess, read: SymbolicAccess, element: Sequence[Term]) -> dict[Atom, Term]:
        counters = [loop.counter for loop in store.loops if loop not in read.loops]
        symbols = [atom for term in (*self.launch.thread, *counters) for atom in term.atoms]
        free, values = set(symbols), dict[Atom, Term]()
        for index, target in zip(store.indices, element, strict=True):
            _solve_for(index, target, free, values)
        dividends: dict[Term, Term] = {}
        for atom, value in values.items():
            if atom.kind in ("quotient", "remainder"):
                part = value * atom.args[1] if atom.kind == "quotient" else value
                dividends[atom.args[0]] = dividends.get(atom.args[0], ZERO) + part
        for dividend, target in dividends.items():
            _solve_for(dividend, target, free, values)
        return {atom: values.get(atom, ZERO) for atom in symbols}

    def misses(self, store: SymbolicAccess, element: Sequence[Term], writer: dict[Atom, Term]) -> Formula:
        """That `store` certainly does not write `element`, with these values for its coordinates and counters."""
        exists = [at_least(value, atom.bounds[0]) & at_most(value, atom.bounds[1]) for atom, value in writer.items()]
        other = Substitution(writer)
        hits = map(equal, map(other.term, store.indices), element)
        return exact_part(~all_of([*exists, *hits, *map(other.formula, store.facts)]))

    def may_write_first(self, store: SymbolicAccess, read: SymbolicAccess) -> Formula:
        """That some thread's `store` hits the element of `read`, and is earlier or has no barrier to keep it later."""
        other = self.writer
        earlier = TRUE if store.serial < read.serial else FALSE
        for loop in reversed([loop for loop in store.loops if loop in read.loops]):
            theirs = other.term(loop.counter)
            earlier = less(theirs, loop.counter) | (equal(theirs, loop.counter) & earlier)
        if store.state.since & read.state.since and (store.until or 1) & (read.until or 1):
            earlier |= any_of(~equal(axis, other.term(axis)) for axis in self.launch.thread)
        hits = map(equal, map(other.term, store.indices), read.indices)
        return all_of([*hits, earlier, *map(other.formula, store.facts)])

    def witness(self, read: SymbolicAccess, stores: Sequence[SymbolicAccess]) -> UninitializedRead | None:
        launch = self.launch
        query = [*self.guessed_gaps(stores, read, read.indices), *map(exact_part, read.facts), *launch.witness_facts()]
        counters = [loop.counter for loop in read.loops]
        measures = [*size_measures(launch), sum(launch.block, ZERO), *counters, launch.rank]
        symbols = [*launch.sizes.values(), *launch.block, *launch.thread, *counters]

        def first_write(model: Model) -> tuple[SymbolicAccess, Model | NoModel] | None:
            candidate = Substitution({term.atom: number(model.value(term)) for term in symbols if term.atoms})
            for store in stores:
                answer = self.solver.solve([candidate.formula(self.may_write_first(store, read))], quick=True)
                if answer is not NoModel.IMPOSSIBLE:
                    return store, answer
            return None

        for _ in range(_MAX_ROUNDS):
            if not isinstance(model := self.solver.solve(query, quick=True), Model):
                return None
            if (written := first_write(model)) is None:
                # Minimising takes most of the time, so it waits until a candidate has proved to be a witness.
                if first_write(smallest := self.solver.smallest(query, model, measures)) is None:
                    model = smallest
                assert not isinstance(read.op, n.Store)
                thread, indices = thread_in(launch, model.value), exact_values(read.indices, model.value)
                return UninitializedRead(read.op.span, read.op, sizes_in(launch, model), thread, indices)
            store, answer = written
            self.candidates_left -= 1
            if not isinstance(answer, Model):
                return None
            writer = {atom: number(answer.value(copy)) for atom, copy in self.copies.items()}
            query.append(self.misses(store, read.indices, writer))
        return None
