"""Versions a short loop over a thread's adjacent elements, so that the common case has no branch and no check.

In `for k in range(4): if 4 * i + k < n: ...`, only the thread at the array's end skips an iteration. But the branches
keep the accesses apart, and the code generator can merge only those in straight-line code. So the conditions of all
iterations are tested first. A thread that passes them runs the unrolled bodies, and any other runs the original loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce

from lanewise.analysis.affine import AffineAnalysis
from lanewise.analysis.lockstep import Lockstep
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Node, Replacement, clone, map_operands, rewrite
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import constant_range, operands_of, results_of, walk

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
        return all(abs(by) >= iterations or len(of) > 1 or lockstep().is_uniform(*of) for of, by in terms.items())

    def is_suitable(loop: n.For) -> bool:
        if (indices := constant_range(loop)) is None or indices[_MAX_ITERATIONS:] or abs(indices.step) != 1:
            return False
        if len(indices) < 2 or (path := _CommonPath.of(loop)) is None or not path.conditions:
            return False
        accesses = (op for op in walk(loop.body) if isinstance(op, n.Load | n.Store))
        is_small = len(indices) * len(path.ops) <= _MAX_UNROLLED_OPS
        return is_small and any(is_adjacent(op.place, loop, len(indices)) for op in accesses)

    chosen = [op.label for op in walk(kernel.body) if isinstance(op, n.For) and is_suitable(op)][:_MAX_LOOPS]
    if not chosen:
        return kernel
    body = rewrite(kernel.body, lambda op: _versioned(op) if isinstance(op, n.For) and op.label in chosen else None)
    return replace(kernel, body=body)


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


def _versioned(loop: n.For) -> Replacement:
    path, span = _CommonPath.of(loop), loop.span
    assert path is not None
    test, truths, carried = Builder(span), [], loop.inits
    ops: list[n.Op] = []
    conditions = n.Region(tuple(path.predictable), n.Yield(span, tuple(condition for condition, _ in path.conditions)))
    body = n.Region(tuple(path.ops), n.Yield(span, path.carried))
    for number in constant_range(loop) or ():
        index = {loop.index: Constant(loop.index.type, number)}
        copy = clone(conditions, index)
        test.ops += copy.ops
        for condition, (_, outcome) in zip(operands_of(copy.exit), path.conditions, strict=True):
            truths.append(condition if outcome else test.prim("not", condition))
        copy = clone(body, {**index, **dict(zip(loop.params, carried, strict=True))})
        ops += copy.ops
        carried = operands_of(copy.exit)
    is_common = reduce(lambda a, b: test.prim("and", a, b), truths)
    results = tuple(Value(result.type, result.name) for result in loop.results)
    common, general = n.Region(tuple(ops), n.Yield(span, carried)), n.Region((loop,), n.Yield(span, loop.results))
    return [*test.ops, n.If(span, results, is_common, common, general)], results
