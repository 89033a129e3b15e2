"""Executes the operations that hold no control flow, and makes an unknown for each result that it cannot model.

A float is an unknown integer that stands for its bits. An unknown is a function of the thread's group and of the
iterations of the loops around it, so two threads agree on it exactly where the uniformity analysis says that they do.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, assert_never

from lanewise.analysis.aliasing import global_writes
from lanewise.analysis.intervals import Intervals
from lanewise.checks.findings import Unknown
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.checks.symbolic.prims import unwrapped_term
from lanewise.checks.symbolic.records import (
    CopyEvent,
    Derivation,
    GroupCall,
    InputLoad,
    LocalStore,
    Obligation,
    OrderingPoint,
    PathState,
    PhaseEnd,
    SymbolicAccess,
    SymbolicLoop,
    SyncScope,
    TracePoint,
    UnsolvedLoop,
)
from lanewise.ir import nodes as n
from lanewise.ir.effects import effects_of, is_async
from lanewise.ir.kernel import Kernel
from lanewise.ir.prim_ranges import full_range
from lanewise.ir.values import TRUE as TRUE_OPERAND
from lanewise.ir.values import Block, Buffer, Constant, Group, Operand, Subset, TileGroup, Value
from lanewise.ir.walk import message_values, results_of, walk
from lanewise.logic.formulas import Formula, all_of, indicator, truth
from lanewise.logic.ranges import Range
from lanewise.logic.terms import Atom, Function, Inexactness, Term, apply, number, symbol, wrapped

if TYPE_CHECKING:
    from lanewise.analysis.uniformity import Uniformity

_MAX_DEPTH = 30
_MAX_ITEMS = 40
_FLOAT_BITS: Range = (0, (1 << 64) - 1)


def _sync_scope_of(group: Group) -> SyncScope:
    if isinstance(group, Subset) and isinstance(group.members, Constant):
        return Subset(group.width, group.members, TRUE_OPERAND, None)
    return group if isinstance(group, TileGroup) else "untracked"


class SymbolicExecutor:
    def __init__(self, kernel: Kernel, intervals: Intervals, fixed: Mapping[Value, int]) -> None:
        self.kernel, self.intervals = kernel, intervals
        self.launch = LaunchFacts(kernel, intervals, fixed)
        self.terms: dict[Value, Term] = dict(self.launch.inputs)
        self.points: list[TracePoint] = []
        self.serial = 0
        self.loops: tuple[SymbolicLoop, ...] = ()
        self.functions: dict[Hashable, Function] = {}
        self.counters: dict[tuple[int, int], Term] = {}
        self.nonlinear: set[Atom | Function] = set()
        """The symbols that occur in a non-linear or unmodelled term. Unrolling a loop may make constants of them."""
        self.hard_symbols: set[Atom | Function] = set()
        """Those in factors, in divisors, in unmodelled integers, and in loops that have no closed form."""
        self.unsolved_loops: list[UnsolvedLoop] = []
        self.unmodelled: dict[Hashable, n.Prim] = {}
        """An operation for each function that stands for one on integers."""
        self.masks: set[Term] = set()
        """The operands of each `&` of integers."""
        self.derivations: dict[Function, Derivation] = {}
        ops = list(walk(kernel.body))
        self.operations = len(ops)
        self.has_copies = any(map(is_async, ops))
        self.written = global_writes(kernel, atomic_loads=True)
        syncs = (op for op in ops if isinstance(op, n.Collective) and op.op == "sync")
        groups = dict.fromkeys(_sync_scope_of(op.group) for op in syncs)
        # Tiles nest, but other groups can overlap and pass an order on from one to the next, which no count shows.
        self.overlapping = len(groups) > 1 and any(isinstance(group, Subset) for group in groups)
        self.sync_scopes: list[SyncScope] = [Block(), *({**groups, "untracked": None} if self.overlapping else groups)]
        if any(isinstance(op, n.GridBarrier) for op in ops):
            self.sync_scopes.append("grid")

    @cached_property
    def uniformity(self) -> Uniformity:
        from lanewise.analysis.uniformity import analyse

        return analyse(self.kernel)

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def term(self, operand: Operand) -> Term:
        if isinstance(operand, Value):
            return self.terms[operand]
        if operand.type.is_float:
            return number(int.from_bytes(struct.pack("<d", operand.value), "little"))
        return number(int(operand.value))

    def bounds_of(self, value: Value) -> Range:
        return _FLOAT_BITS if value.type.is_float else self.intervals.of(value)

    def counter(self, iterations: int) -> Term:
        """Loops at one depth never run at once, so they share a symbol, and their proofs are shared too."""
        key = len(self.loops), max(1, iterations - 1)
        if key not in self.counters:
            self.counters[key] = symbol("iteration", (0, key[1]))
        return self.counters[key]

    def unknown(self, value: Value, name: Unknown, inexactness: Inexactness = Inexactness.APPROXIMATE) -> Term:
        function = Function(name, self.bounds_of(value), inexactness)
        if self.uniformity.block_uniform(value):
            return self.instance(function, *self.launch.block)
        return self.instance(function, *self.launch.block, self.launch.rank // self.uniformity.width(value))

    def unknown_condition(self, inexactness: Inexactness = Inexactness.APPROXIMATE) -> Formula:
        function = Function(Unknown("loop-exit"), (0, 1), inexactness)
        return truth(self.instance(function, *self.launch.block, self.launch.rank))

    def instance(self, function: Function, *threads: Term) -> Term:
        """The value of `function` for these threads, in the current iteration of each loop."""
        return apply(function, (*threads, *(loop.counter for loop in self.loops)))

    def bind(self, value: Value, term: Term) -> None:
        if term.depth > _MAX_DEPTH or len(term.items) > _MAX_ITEMS:
            term = self.derived(self.unknown(value, Unknown("too-long")), Derivation([term]))
        self.terms[value] = term

    def derived(self, unknown: Term, derivation: Derivation) -> Term:
        """Records where `unknown` comes from, and returns it. It is a constant if its range has only one value."""
        self.derivations.update((atom.function, derivation) for atom in unknown.atoms)
        return unknown

    def function(
        self, key: Hashable, name: Unknown, bounds: Range, inexactness: Inexactness, bound: Term | None = None
    ) -> Function:
        if (key, bounds) not in self.functions:
            self.functions[key, bounds] = Function(name, bounds, inexactness, bound)
        return self.functions[key, bounds]

    def step(self, op: n.Leaf | n.Collective, state: PathState) -> PathState:
        if (effects := effects_of(op)).releases or effects.acquires:
            point = OrderingPoint(self.serial + 1, state, self.loops, op, effects.releases, effects.acquires)
            self.points.append(point)
        if self.kernel.settings.returns_leave and isinstance(op, n.Barrier | n.Collective):
            lane = self.term(op.lane) if isinstance(op, n.Collective) and op.lane else None
            self.points.append(GroupCall(self.next_serial(), state, self.loops, op, lane))
        match op:
            case n.Prim():
                self.bind(op.result, self.prim(op))
            case n.Coordinate():
                axes = {"thread_idx": self.launch.thread, "block_idx": self.launch.block, "grid_dim": self.launch.grid}
                self.terms[op.result] = axes[op.kind][op.axis]
            case n.Check():
                goals = [truth(self.term(condition)) for condition in op.conditions]
                shown = [self.term(value) for value in message_values(op.message)]
                self.points.append(Obligation(self.next_serial(), state, self.loops, op, goals, shown))
                self.bind(op.result, indicator(all_of(goals)))
            case n.Load() | n.Store() | n.Atomic():
                return self.access(op, state)
            case n.Fence():
                self.next_serial()
            case n.CommitCopies() | n.WaitCopies() | n.CopyAsync():
                self.copy_event(op, state)
            case n.Barrier():
                self.unknown_results(op, Unknown("vote"), [op.predicate])
                self.copy_event(op, state, "grid" if isinstance(op, n.GridBarrier) else Block())
                bit = 1 << self.next_serial()
                self.points.append(PhaseEnd(self.serial, state, self.loops, bit))
                state = self.after_sync(state, Block(), "grid" if isinstance(op, n.GridBarrier) else Block())
                return replace(state, since=bit, pending=0)
            case n.Collective(op="sync"):
                scope = _sync_scope_of(op.group)
                self.copy_event(op, state, "untracked" if self.overlapping else scope)
                return self.after_sync(state, scope, "untracked" if self.overlapping else scope)
            case n.Service():
                self.unknown_results(op, Unknown("service", op.op))
            case n.Collective():
                self.unknown_results(op, Unknown("collective", op.spelling or op.op), op.args)
            case n.ActiveLanes() | n.Clock() | n.Failed():
                self.unknown_results(op, Unknown("active-lanes" if isinstance(op, n.ActiveLanes) else "clock"))
            case n.Prefetch() | n.Clear() | n.DemandUniform() | n.Print() | n.Sleep():
                pass
            case n.WideAccess():
                raise AssertionError(f"only a GPU's last pass makes this: {op}")
            case _:
                assert_never(op)
        return state

    def copy_event(self, op: n.Op, state: PathState, scope: SyncScope | None = None) -> None:
        if self.has_copies:
            self.points.append(CopyEvent(self.next_serial(), state, self.loops, op, scope))

    def unknown_results(self, op: n.Op, name: Unknown, operands: Sequence[Operand] = ()) -> None:
        derivation = Derivation([self.term(operand) for operand in operands], op)
        self.terms.update((value, self.derived(self.unknown(value, name), derivation)) for value in results_of(op))

    def after_sync(self, state: PathState, *sync_scopes: SyncScope) -> PathState:
        pairs = zip(self.sync_scopes, state.counts, strict=True)
        return replace(state, counts=tuple(count + 1 if scope in sync_scopes else count for scope, count in pairs))

    def prim(self, op: n.Prim) -> Term:
        result, span = op.result, self.bounds_of(op.result)
        if span[0] == span[1]:
            return number(span[0])
        args = [self.term(arg) for arg in op.args]
        term = unwrapped_term(op, args)
        if result.type.is_integer and op.args[0].type.is_integer:
            self.masks.update(args if op.op == "and" else ())
            if term is None or (op.op == "mul" and all(arg.atoms for arg in args)):
                self.hard_symbols.update(*(arg.leaves for arg in args))
            elif op.op in ("floordiv", "mod"):
                self.hard_symbols.update(args[1].leaves)
        is_nonlinear = op.op in ("floordiv", "mod", "and", "or", "xor") and args[1].atoms
        if term is not None and (is_nonlinear or term.degree > 1) and result.type.is_integer and not term.inexactness:
            self.nonlinear.update(term.leaves)
        if term is None:
            floats = result.type.is_float or op.args[0].type.is_float
            on_data = max(arg.inexactness for arg in args) is Inexactness.DATA
            name = Unknown("float" if floats else "unmodelled", op.op)
            inexactness = Inexactness.DATA if on_data else Inexactness.APPROXIMATE
            key = op.op, op.args[0].type, result.type, inexactness
            term = apply(function := self.function(key, name, span, inexactness), args)
            self.unmodelled.update({} if floats else {function: op})
            self.nonlinear.update(() if floats or on_data else term.leaves)
        elif result.type.is_integer and result not in self.intervals.exact:
            term = wrapped(term, full_range(result.type))
        return term

    def access(self, op: n.Load | n.Store | n.Atomic, state: PathState) -> PathState:
        place, buffer = op.place, op.place.buffer
        indices, guard = [self.term(index) for index in place.indices], self.term(place.guard)
        is_constant = buffer.space == "global" and buffer.name not in self.written
        serial = self.next_serial()
        if isinstance(op, n.Load) and is_constant:
            self.bind(op.result, apply(self.contents(buffer, op), (*indices, guard)))
            self.points.append(InputLoad(serial, state, self.loops, op, indices, truth(guard)))
            return state
        if isinstance(op, n.Store) and buffer.space == "local":
            self.points.append(LocalStore(serial, state, self.loops, op, indices, truth(guard), self.term(op.value)))
            return state
        stored = self.term(op.value) if isinstance(op, n.Store) else None
        point = SymbolicAccess(serial, state, self.loops, op, indices, truth(guard), stored)
        if not isinstance(op, n.Store):
            if isinstance(op, n.Atomic):
                result = self.unknown(op.result, Unknown("atomic", buffer.name))
            elif op.result.type.is_float and self.is_own_element(indices):
                # No two threads need agree on it, which spares an elementwise kernel the uniformity analysis.
                function = Function(Unknown("load", buffer.name), _FLOAT_BITS, Inexactness.DATA)
                result = self.instance(function, *self.launch.block, self.launch.rank)
            else:
                result = self.unknown(op.result, Unknown("load", buffer.name), Inexactness.DATA)
            self.terms[op.result] = self.derived(result, Derivation([*indices, guard], op, point))
        if buffer.space == "local":
            return state
        self.points.append(point)
        return replace(state, pending=state.pending | 1 << serial)

    def is_own_element(self, indices: Sequence[Term]) -> bool:
        """Whether some index is the thread's rank plus an offset that the whole block shares."""
        rank = self.launch.rank
        return bool(rank.leaves) and any(rank.leaves.isdisjoint((index - rank).leaves) for index in indices)

    def contents(self, buffer: Buffer, op: n.Load) -> Function:
        bound = None if op.place.index_bound is None else self.launch.term(op.place.index_bound)
        name = Unknown("opaque" if buffer.is_opaque else "load", buffer.name)
        return self.function((buffer, op.place.field), name, self.bounds_of(op.result), Inexactness.DATA, bound)
