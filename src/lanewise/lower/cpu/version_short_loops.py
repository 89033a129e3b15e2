"""Versions a short loop over a thread's adjacent elements, so that the common case has no branch and no check.

In `for k in range(4): if 4 * i + k < n: ...`, only the thread at the array's end skips an iteration. But the branches
keep the accesses apart, and the code generator can merge only those in straight-line code. So the conditions of all
iterations are tested first. A thread that passes them runs the unrolled bodies, and any other runs the original loop.

A loop that is too long for this, or whose conditions depend on data, is left to `coalesce_loops.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

from lanewise.analysis.affine import AffineAnalysis
from lanewise.analysis.lockstep import Lockstep
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.effects import accesses_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Node, clone, map_operands, map_regions, with_buffers
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value
from lanewise.ir.walk import buffers_in, constant_range, operands_of, results_of, walk
from lanewise.lower.cpu.coalesce_loops import coalesced, may_coalesce

_MAX_ITERATIONS = 16
_MAX_UNROLLED_OPS = 320
_MAX_LOOPS = 8
"""The most loops that are versioned in one kernel, which bounds the time to compile it."""


def version_short_loops(kernel: Kernel) -> Kernel:
    affine, lockstep = cache(lambda: AffineAnalysis(walk(kernel.body))), cache(lambda: Lockstep(kernel))

    def is_adjacent(place: n.Place, loop: n.For, iterations: int) -> bool:
        """Whether the iterations touch neighbouring elements, and neighbouring threads do not touch the same ones."""
        if place.buffer.space == "local" or not place.indices:
            return False
        terms = affine().of_index(place.indices[-1]).terms
        if not 0 < abs(terms.get((loop.index,), 0)) <= 2 or lockstep().is_uniform(*place.indices):
            return False
        if (form := lockstep().form(place.indices[-1])) and abs(form.offsets[1] - form.offsets[0]) >= iterations:
            return True
        return all(abs(by) >= iterations or len(of) > 1 or lockstep().is_uniform(*of) for of, by in terms.items())

    def is_window(place: n.Place, loop: n.For) -> bool:
        """Whether an iteration touches what the next thread did in the one before. The schedule splits off borders."""
        terms = affine().of_index(place.indices[-1]).terms if place.indices else {}
        is_own = (abs(by) == 1 and len(of) == 1 and not lockstep().is_uniform(*of) for of, by in terms.items())
        return (loop.index,) in terms and any(is_own) and not is_adjacent(place, loop, len(constant_range(loop) or ()))

    def is_suitable(loop: n.For) -> bool:
        if (indices := constant_range(loop)) is None or indices[_MAX_ITERATIONS:] or abs(indices.step) != 1:
            return False
        if len(indices) < 2 or (path := _CommonPath.of(loop)) is None or not path.conditions:
            return False
        accesses = [op for op in walk(loop.body) if isinstance(op, n.Load | n.Store)]
        if any(is_window(op.place, loop) for op in accesses):
            return False
        is_small = len(indices) * len(path.ops) <= _MAX_UNROLLED_OPS
        return is_small and any(is_adjacent(op.place, loop, len(indices)) for op in accesses)

    loops = [op for op in walk(kernel.body) if isinstance(op, n.For) and constant_range(op) is not None]
    chosen = [loop.label for loop in loops if is_suitable(loop)][:_MAX_LOOPS]
    others = (loop for loop in loops if loop.label not in chosen and any(type(op) is n.Store for op in walk(loop.body)))
    dealt = [loop.label for loop in others if may_coalesce(kernel, loop, affine(), lockstep())][:_MAX_LOOPS]

    uses = cache(lambda: _uses_in(walk(kernel.body)))

    def visit(region: n.Region) -> n.Region:
        ops: list[n.Op] = []
        pending: _Versions | None = None
        cleared = {op.buffer for op in region.ops if isinstance(op, n.Clear)}
        for op in (map_regions(op, visit) for op in region.ops):
            is_chosen = isinstance(op, n.For) and op.label in chosen
            if pending and not (pending.is_independent(op) and (is_chosen or isinstance(op, n.Prim | n.Clear))):
                ops += pending.ops()
                pending = None
            if isinstance(op, n.For) and is_chosen:
                pending = pending or _Versions(op.span, cleared, uses)
                pending.add(op)
            else:
                ops += coalesced(kernel, op) if isinstance(op, n.For) and op.label in dealt else [op]
        return n.Region((*ops, *(pending.ops() if pending else ())), region.exit)

    return replace(kernel, body=visit(kernel.body)) if chosen or dealt else kernel


class _CommonPath:
    """A loop's body as straight-line code, and the conditions under which an iteration runs just that code."""

    def __init__(self, loop: n.For) -> None:
        self.ops: list[n.Op] = []
        self.carried: tuple[Operand, ...] = ()
        self.conditions: list[tuple[Operand, bool]] = []
        """Each with the outcome that it must have."""
        self.predictable: list[n.Prim] = []
        """The operations that depend on no load and no earlier iteration, and so can be computed before the loop."""
        self._unknown: set[Operand] = set(loop.params)
        self._replaced: dict[Value, Operand] = {}

    @staticmethod
    def of(loop: n.For) -> _CommonPath | None:
        path, exit = _CommonPath(loop), loop.body.exit
        if not (isinstance(exit, n.Continue) and exit.label is loop.label and path._follow(loop.body.ops)):
            return None
        path.carried = path._current(exit).values
        return None if any(condition in path._unknown for condition, _ in path.conditions) else path

    def _current(self, op: Node) -> Node:
        return map_operands(op, lambda value: self._replaced.get(value, value))

    def _follow(self, ops: Sequence[n.Op]) -> bool:
        for op in map(self._current, ops):
            match op:
                case n.Prim() if self._unknown.isdisjoint(op.args):
                    self.ops.append(op)
                    self.predictable.append(replace(op, exact=False))
                case n.Prim() | n.Load() | n.Store():
                    self.ops.append(op)
                    self._unknown.update(results_of(op))
                case n.Check():
                    self.conditions += [(condition, True) for condition in op.conditions]
                    self._replaced[op.result] = TRUE
                case n.If():
                    side = max(op.then, op.otherwise, key=lambda side: (isinstance(side.exit, n.Yield), len(side.ops)))
                    self.conditions.append((op.condition, side is op.then))
                    if not (isinstance(side.exit, n.Yield) and self._follow(side.ops)):
                        return False
                    self._replaced.update(zip(op.results, self._current(side.exit).values, strict=True))
                case _:
                    return False
        return True


def _uses_in(ops: Iterable[n.Op]) -> Counter[Buffer]:
    return Counter(access.buffer for op in ops if not isinstance(op, n.Clear) for access in accesses_of(op))


class _Versions:
    """Consecutive loops share one test, so that what one leaves in a local array reaches the next as values."""

    def __init__(self, span: Span, cleared: set[Buffer], uses: Callable[[], Counter[Buffer]]) -> None:
        """`cleared` has the local arrays of the loops' own region, and `uses` counts the whole kernel's accesses."""
        self.span, self.test, self.cleared, self.uses = span, Builder(span), cleared, uses
        self.truths: list[Operand] = []
        self.common: list[n.Op] = []
        self.carried: list[Operand] = []
        self.loops: list[n.For] = []

    def is_independent(self, op: n.Op) -> bool:
        """Whether `op` needs no result of the loops so far, and clears no array of theirs."""
        if isinstance(op, n.Clear):
            return all(op.buffer not in buffers_in(loop.body) for loop in self.loops)
        return not any(loop.results for loop in self.loops)

    def add(self, loop: n.For) -> None:
        path, span, carried = _CommonPath.of(loop), loop.span, loop.inits
        assert path is not None
        conditions = n.Region(
            tuple(path.predictable), n.Yield(span, tuple(condition for condition, _ in path.conditions))
        )
        body = n.Region(tuple(path.ops), n.Yield(span, path.carried))
        for number in constant_range(loop) or ():
            index = {loop.index: Constant(loop.index.type, number)}
            tested = self.test.splice(clone(conditions, index))
            for condition, (_, outcome) in zip(tested, path.conditions, strict=True):
                self.truths.append(condition if outcome else self.test.prim("not", condition))
            copy = clone(body, {**index, **dict(zip(loop.params, carried, strict=True))})
            self.common += copy.ops
            carried = operands_of(copy.exit)
        self.carried += carried
        self.loops.append(loop)

    def _with_own_arrays(self, region: n.Region) -> n.Region:
        """Replaces the local arrays that only these loops use, so that LLVM sees their stores to be dead."""
        inside = _uses_in(op for loop in self.loops for op in walk(loop.body))
        own = {old: replace(old) for old, count in inside.items() if old in self.cleared and count == self.uses()[old]}
        clears = (n.Clear(self.span, buffer) for buffer in own.values())
        return with_buffers(n.Region((*clears, *region.ops), region.exit), own)

    def ops(self) -> list[n.Op]:
        is_common = self.test.fold("and", *self.truths)
        results = tuple(result for loop in self.loops for result in loop.results)
        common = self._with_own_arrays(n.Region(tuple(self.common), n.Yield(self.span, tuple(self.carried))))
        general = clone(n.Region(tuple(self.loops), n.Yield(self.span, results)), {})
        return [*self.test.ops, n.If(self.span, results, is_common, common, general)]
