"""Follows a kernel's control flow on symbols.

Each loop gets a trial run, with a symbol for each variable, to find the recurrences. It is then run again with their
closed forms, or unrolled if it is short and they would be imprecise. Nothing is concluded from why a long loop ended,
since it may have been cut.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from lanewise.analysis.intervals import Intervals, max_iterations
from lanewise.checks.findings import Unknown
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.loops import Iteration, Recurrence, cycles, stride_of
from lanewise.checks.symbolic.records import (
    Arrival,
    Derivation,
    PathState,
    PhaseEnd,
    SymbolicAccess,
    SymbolicLoop,
    TracePoint,
    UnsolvedLoop,
    UnsolvedVariable,
    merged,
)
from lanewise.ir import nodes as n
from lanewise.ir.exits import ExitTarget, jumps_from, target_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.prim_ranges import full_range
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import exits_in
from lanewise.logic.formulas import FALSE, TRUE, Formula, all_of, at_least, indicator, less, truth
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, Function, Inexactness, Node, Term, number, symbol

_MAX_UNROLLED_ITERATIONS = 64
_FUEL, _FUEL_PER_OPERATION = 8_000, 20
_ANY_ITERATIONS = 1 << 64

_Arrivals: TypeAlias = dict[ExitTarget, list[Arrival]]
_Loop: TypeAlias = n.Loop | n.For
_Recurrences: TypeAlias = dict[Value, Recurrence]


def trace(kernel: Kernel, intervals: Intervals, fixed: Mapping[Value, int] | None = None) -> SymbolicExecutor:
    """With `fixed`, the run holds only for calls with those sizes and arguments."""
    tracer = _Tracer(kernel, intervals, fixed or {})
    tracer.region(kernel.body, PathState((), (ZERO,) * len(tracer.sync_scopes), since=1, pending=0))
    accesses = {point.serial: point for point in tracer.points if isinstance(point, SymbolicAccess)}
    for stop in (point for point in tracer.points if isinstance(point, PhaseEnd)):
        pending = stop.state.pending
        while pending:
            pending ^= 1 << (serial := pending.bit_length() - 1)
            if serial in accesses:
                accesses[serial].until |= stop.bit
    return tracer


@dataclass(eq=False, repr=False)
class _BodyRun:
    """One run through a loop's body."""

    iterations: SymbolicLoop
    head: PathState
    back: Arrival | None
    exits: _Arrivals
    iteration: Iteration

    @property
    def leaving(self) -> list[Arrival]:
        return [arrival for arrivals in self.exits.values() for arrival in arrivals]

    @property
    def ends(self) -> list[Arrival]:
        """Every way in which the iteration may end."""
        return [*self.leaving, self.back] if self.back else self.leaving

    def path_to(self, end: Arrival) -> tuple[Formula, ...]:
        return end.state.path[len(self.head.path) :]


class _Tracer(SymbolicExecutor):
    def __init__(self, kernel: Kernel, intervals: Intervals, fixed: Mapping[Value, int]) -> None:
        super().__init__(kernel, intervals, fixed)
        self.arrivals: _Arrivals = {}
        self.targets: dict[ExitTarget, Sequence[Value]] = {(n.Return, None): ()}
        self.fuel = _FUEL + _FUEL_PER_OPERATION * self.operations
        self.is_trial_run = False
        self.unknowns: list[Function] = []

    def instance(self, function: Function, *threads: Term) -> Term:
        self.unknowns.append(function)
        return super().instance(function, *threads)

    def region(self, region: n.Region, start: PathState) -> Arrival | None:
        """Runs `region`, and gives the state and values at its `Yield`, or None if no thread gets there."""
        state: PathState | None = None if start.path[-1:] == (FALSE,) else start
        for op in region.ops:
            if state is None:
                break
            self.fuel -= 1
            state = self.op(op, state)
        exit = region.exit
        if state is None or isinstance(exit, n.Unreachable):
            return None
        arrival = Arrival(state, [self.term(value) for value in getattr(exit, "values", ())])
        if isinstance(exit, n.Yield):
            return arrival
        if isinstance(exit, n.Return):
            self.points.append(PhaseEnd(self.serial, state, self.loops, 1))
        self.arrivals.setdefault(target_of(exit), []).append(arrival)
        return None

    def op(self, op: n.Op, state: PathState) -> PathState | None:
        match op:
            case n.If():
                condition = truth(self.term(op.condition))
                then = self.region(op.then, state.where(condition))
                otherwise = self.region(op.otherwise, state.where(~condition))
                return self.joined([side for side in (then, otherwise) if side], op.results)
            case n.Scope():
                self.targets[n.Leave, op.label] = op.results
                self.region(op.body, state)
                return self.joined(self.arrivals.pop((n.Leave, op.label), []), op.results)
            case n.Loop() | n.For():
                return self.loop(op, state)
            case n.Collective(operator=n.Operator(params, body)):
                for param in params:
                    self.terms[param] = symbol(Unknown("operator"), self.bounds_of(param), Inexactness.APPROXIMATE)
                self.region(body, state.where(self.unknown_condition()))
        return self.step(op, state)

    def joined(self, arrivals: Sequence[Arrival], results: Sequence[Value]) -> PathState | None:
        if not arrivals:
            return None
        state, terms = merged(arrivals)
        for value, term in zip(results, terms, strict=True):
            self.bind(value, term)
        return state

    def loop(self, op: _Loop, state: PathState) -> PathState | None:
        self.targets[n.Break, op.label], self.targets[n.Continue, op.label] = op.results, op.params
        mark, is_trial_run, self.is_trial_run = len(self.points), self.is_trial_run, True
        run, recurrences, is_imprecise = self.find_recurrences(op, state)
        del self.points[mark:]
        self.is_trial_run = is_trial_run
        is_grid_uniform = self.is_grid_uniform(op, run)
        if is_trial_run:
            return self.after(op, state, run, recurrences, is_grid_uniform)
        if is_imprecise and (exits := self.unrolled(op, state)) is not None:
            return self.joined(exits, op.results)
        entry = TracePoint(self.next_serial(), state, self.loops)
        run = self.run_body(op, state, recurrences)
        for point in self.points[mark:]:
            point.state = _across_back_edge(point.state, run)
        body_unknowns = len(self.unknowns)
        following = self.after(op, state, run, recurrences, is_grid_uniform)
        self.record_derivations(op, run, recurrences, self.unknowns[body_unknowns:])
        if run.back is not None:
            back_edge = TracePoint(self.next_serial(), run.back.state, (*self.loops, run.iterations))
            kept = dict(zip(_sources(op), map(self.term, op.results), strict=True)) if following else {}
            carried = [
                UnsolvedVariable(self.terms[param], self.term(init), renewed, kept.get(param))
                for param, init, renewed in zip(op.params, op.inits, run.back.values, strict=True)
                if param.type.is_integer and param not in recurrences
            ]
            self.unsolved_loops += [UnsolvedLoop(entry, back_edge, carried)] if carried else []
            for variable in carried:
                if _is_computed(variable, carried):
                    parts: list[Node] = [variable.init, variable.renewed, *run.iterations.control]
                    self.hard_symbols.update(*(part.leaves for part in parts))
        return following

    def record_derivations(self, op: _Loop, run: _BodyRun, recurrences: _Recurrences, later: list[Function]) -> None:
        """Records what the loop's unknown variables depend on. `later` are the unknowns made for what follows it."""
        taken = [all_of(run.path_to(arrival)) for arrival in run.leaving]
        control = run.iterations.control = [run.iteration.in_range, run.iteration.continues, *taken]
        renewed = run.back.values if run.back else [ZERO] * len(op.params)
        variables = [[self.term(init), value] for init, value in zip(op.inits, renewed, strict=True)]
        for param, terms in zip(op.params, variables, strict=True):
            if param not in recurrences:
                self.derived(self.terms[param], Derivation([*terms, *control]))
        given = [value for arrival in run.leaving for value in arrival.values]
        self.derivations.update(dict.fromkeys(later, Derivation([*given, *control])))
        for slot, result in enumerate(op.results):
            terms = [arrival.values[slot] for arrival in run.exits.get((n.Break, op.label), ())]
            terms += variables[slot] if isinstance(op, n.For) else []
            for function in self.terms.get(result, ZERO).leaves.intersection(later):
                assert isinstance(function, Function)
                # Where a search ends is its result, so here the conditions count as values.
                self.derivations[function] = Derivation([*terms, *map(indicator, control)])

    def is_grid_uniform(self, op: _Loop, run: _BodyRun) -> bool:
        """Whether the loop does the same in every thread of the grid."""
        parts: list[Node] = [run.iteration.in_range, *map(self.term, op.inits)]
        for end in run.ends:
            parts += [*run.path_to(end), *end.values]
        own = {atom for axis in (*self.launch.thread, *self.launch.block) for atom in axis.atoms}
        return all(own.isdisjoint(part.leaves) for part in parts)

    def constant_range(self, op: _Loop) -> range | None:
        if isinstance(op, n.Loop) or any(self.term(bound).atoms for bound in (op.start, op.stop, op.step)):
            return None
        start, stop, step = (self.term(bound).offset for bound in (op.start, op.stop, op.step))
        return range(start, stop, step) if step else range(0)

    def find_recurrences(self, op: _Loop, state: PathState) -> tuple[_BodyRun, _Recurrences, bool]:
        """Makes the trial run. Gives it, the recurrences that it shows, and whether unrolling would be more exact."""
        mark = len(self.unknowns)
        params = [symbol("a carried value", (-_ANY_ITERATIONS, _ANY_ITERATIONS)) for _ in op.params]
        inits = {param.atom: self.term(init) for param, init in zip(params, op.inits, strict=True)}
        values = dict(zip(op.params, params, strict=True))
        run = self.run_body(op, state, {value: Recurrence([param]) for value, param in values.items()})
        if run.back is None:
            return run, {value: Recurrence([inits[param.atom]]) for value, param in values.items()}, False
        renewed = dict(zip(inits, run.back.values, strict=True))
        moving = {param.atom: renewed[param.atom] for param in params if renewed[param.atom] != param}
        own = frozenset([run.iterations.counter.atom, *moving])
        varying = own.union(self.unknowns[mark:])
        fixed = Substitution({atom: init for atom, init in inits.items() if atom not in moving})
        exact = {atom: fixed.term(term) for atom, term in moving.items() if not term.inexactness}
        cyclic = cycles(inits, exact, varying)
        recurrences: _Recurrences = {}
        is_imprecise = not own.isdisjoint(self.nonlinear) or any(count.atoms for count in run.back.state.counts)
        for value, param in values.items():
            init, limits = inits[param.atom], full_range(value.type)
            if stride := stride_of(param, renewed[param.atom], varying, limits):
                recurrences[value] = Recurrence([init], fixed.term(stride[0]), limits if stride[1] else None)
            elif param.atom in cyclic:
                recurrences[value] = cyclic[param.atom]
            elif not value.type.is_float and param.atom in exact:
                is_imprecise = True
                self.nonlinear.update(init.leaves)
        escapes = any(label is not op.label for _, label in run.exits)
        is_imprecise |= not run.iteration.continues.inexactness and (escapes or not run.iteration.between[1])
        return run, recurrences, is_imprecise

    def run_body(self, op: _Loop, state: PathState, recurrences: _Recurrences) -> _BodyRun:
        outer_loops, outer_arrivals, in_range = self.loops, self.arrivals, TRUE
        if isinstance(op, n.For):
            spans = self.intervals.arguments[op.index]
            counter = self.counter(max_iterations(*spans))
            stop, step = self.term(op.stop), self.term(op.step)
            self.hard_symbols.update(step.leaves)
            index = self.terms[op.index] = self.term(op.start) + counter * step
            rising = _sign(step, spans[2][0] > 0, spans[2][1] <= 0) & less(index, stop)
            in_range = rising | (_sign(-step, spans[2][1] < 0, spans[2][0] >= 0) & less(stop, index))
        else:
            counter = self.counter(_ANY_ITERATIONS)
        iterations = SymbolicLoop(counter, state.counts, self.next_serial())
        self.loops, self.arrivals = (*outer_loops, iterations), {}
        for param in op.params:
            self.terms[param] = recurrences[param].at(counter) if param in recurrences else self.unknown_carried(param)
        self.nonlinear.discard(counter.atom)
        since = state.since | 1 << iterations.serial
        head = replace(state, counts=(ZERO,) * len(state.counts), since=since).where(in_range)
        self.region(op.body, head)
        exits, self.loops, self.arrivals = self.arrivals, outer_loops, outer_arrivals
        back = merged(edges) if (edges := exits.pop((n.Continue, op.label), None)) else None
        continues = all_of(back.state.path[len(head.path) :]) if back else FALSE
        return _BodyRun(iterations, head, back, exits, Iteration(counter, continues, in_range))

    def unknown_carried(self, value: Value, is_grid_uniform: bool = False) -> Term:
        name = Unknown("loop-variable", value.name)
        if is_grid_uniform:
            return self.instance(Function(name, self.bounds_of(value), Inexactness.APPROXIMATE))
        return self.unknown(value, name)

    def unrolled(self, op: _Loop, state: PathState) -> list[Arrival] | None:
        """Runs each iteration in full, and gives the loop's exits. None if constants do not end the loop soon."""
        indices = self.constant_range(op)
        if isinstance(op, n.For) and (indices is None or indices[_MAX_UNROLLED_ITERATIONS:]):
            return None
        mark, unsolved_loops, outer, self.arrivals = len(self.points), len(self.unsolved_loops), self.arrivals, {}
        back: Arrival | None = Arrival(state, [self.term(init) for init in op.inits])
        for iteration in range(_MAX_UNROLLED_ITERATIONS + 1 if indices is None else len(indices)):
            if back is None or self.fuel < 0 or (iteration and indices is None and not self.moves_a_constant(op, back)):
                break
            self.joined([back], op.params)
            if isinstance(op, n.For) and indices is not None:
                self.terms[op.index] = number(indices[iteration])
            self.region(op.body, back.state)
            back = merged(edges) if (edges := self.arrivals.pop((n.Continue, op.label), None)) else None
            if back and indices is None and self.tests_a_variable(op):
                break
        else:
            if back and indices is not None:
                self.arrivals.setdefault((n.Break, op.label), []).append(back)
                back = None
        found, self.arrivals = self.arrivals, outer
        if back is not None:
            del self.points[mark:], self.unsolved_loops[unsolved_loops:]
            return None
        exits = found.pop((n.Break, op.label), [])
        for key, arrivals in found.items():
            outer.setdefault(key, []).extend(arrivals)
        return exits

    def moves_a_constant(self, op: _Loop, back: Arrival) -> bool:
        pairs = zip(op.params, back.values, strict=True)
        return any(not term.atoms and term != self.terms[param] for param, term in pairs)

    def tests_a_variable(self, op: _Loop) -> bool:
        """Whether the `while` condition, in the iteration that just ran, was more than constants."""
        test = next((inner for inner in op.body.ops if isinstance(inner, n.If) and not inner.results), None)
        if test is None or test.otherwise.ops or not isinstance(test.otherwise.exit, n.Break):
            return False
        return self.term(test.condition).constant is None

    def after(
        self, op: _Loop, state: PathState, run: _BodyRun, recurrences: _Recurrences, is_grid_uniform: bool
    ) -> PathState | None:
        """Passes on the exits that leave more than this loop, and gives the state that follows it."""
        if not self.is_trial_run:
            run.iterations.reached = run.iteration.reached()
            state = self.with_syncs(state, run)
        inexact_exits = [(key, all_of(run.path_to(end)).inexactness) for key, ends in run.exits.items() for end in ends]
        if isinstance(op, n.Loop):
            # A loop that is cut may take any exit in its text, even one whose condition never holds.
            inexact_exits += [(key, Inexactness.NONE) for key in _exit_targets(op) if key not in run.exits]
        for key, inexactness in inexact_exits:
            if key != (n.Break, op.label):
                leaves = self.unknown_condition(inexactness or Inexactness.APPROXIMATE)
                terms = [self.unknown_carried(value) for value in self.targets[key]]
                self.arrivals.setdefault(key, []).append(Arrival(state.where(leaves), terms))
                state = state.where(~leaves)
        if isinstance(op, n.Loop) and (n.Break, op.label) not in run.exits:
            if (n.Break, op.label) not in dict(inexact_exits):
                return None
            state = state.where(self.unknown_condition())
        self.terms.update(zip(op.results, self.results(op, run.iteration, recurrences, is_grid_uniform), strict=True))
        return state

    def with_syncs(self, state: PathState, run: _BodyRun) -> PathState:
        ends = run.ends
        lengths = merged([Arrival(end.state) for end in ends]).state.counts if ends else run.head.counts
        steps = run.back.state.counts if run.back else run.head.counts
        run.iterations.syncs = [
            run.iteration.syncs(length, step, self.unknown_condition) if length.items else None
            for length, step in zip(lengths, steps, strict=True)
        ]
        counts = zip(state.counts, run.iterations.syncs, strict=True)
        since, pending = state.since, state.pending
        for end in ends:
            since, pending = since | end.state.since, pending | end.state.pending
        return PathState(state.path, tuple(n + syncs.total if syncs else n for n, syncs in counts), since, pending)

    def results(
        self, op: _Loop, iteration: Iteration, recurrences: _Recurrences, is_grid_uniform: bool
    ) -> Iterator[Term]:
        """The terms for the loop's results. They must also hold if the loop is cut after a failed check."""
        indices = None if (n.Break, op.label) in _exit_targets(op) else self.constant_range(op)
        iterations = None if indices is None or indices[n.LOOP_CUT_PERIOD - 1 :] else number(len(indices))
        if isinstance(op, n.Loop) and op.results and (last := iteration.last(n.LOOP_CUT_PERIOD - 1)) is not None:
            iterations = number(last)
        for result, source in zip(op.results, _sources(op), strict=True):
            recurrence = recurrences.get(source) if isinstance(source, Value) else None
            if recurrence and (iterations is not None or recurrence.is_constant):
                yield recurrence.at(iterations or ZERO)
            elif recurrence and result.type.is_integer:
                yield iteration.at_some_head(recurrence, self.unknown_carried(result, is_grid_uniform))
            else:
                yield self.unknown_carried(result, is_grid_uniform)


def _is_computed(variable: UnsolvedVariable, carried: Sequence[UnsolvedVariable]) -> bool:
    """Whether its next value needs no unknown but the loop's own variables, so that unrolling can give it."""
    own = frozenset().union(*(each.head.leaves for each in carried))
    return all(leaf in own for leaf in variable.renewed.leaves if isinstance(leaf, Function))


def _exit_targets(op: _Loop) -> list[ExitTarget]:
    """Every exit in the loop's text that leaves it for somewhere in the kernel."""
    keys = dict.fromkeys(target_of(jump) for jump in jumps_from(op.body) if not isinstance(jump, n.Return))
    return [key for key in keys if key != (n.Continue, op.label)]


def _sources(op: _Loop) -> list[Operand | None]:
    """For each result, what every exit gives, if they agree."""
    given = [exit.values for exit in exits_in(op.body) if isinstance(exit, n.Break) and exit.label is op.label]
    given += [op.params] if isinstance(op, n.For) else []
    columns = ({values[slot] for values in given} for slot in range(len(op.results)))
    return [column.pop() if len(column) == 1 else None for column in columns]


def _sign(step: Term, certain: bool, impossible: bool) -> Formula:
    return TRUE if certain else FALSE if impossible else at_least(step, 1)


def _across_back_edge(state: PathState, run: _BodyRun) -> PathState:
    """Adds what the back edges bring to a state that can be reached from the loop's head with no barrier."""
    if run.back is None or not state.since >> run.iterations.serial & 1:
        return state
    return replace(state, since=state.since | run.back.state.since, pending=state.pending | run.back.state.pending)
