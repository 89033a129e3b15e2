"""Makes a loop over a window count from zero, so that all lanes of a warp take the same iterations.

In `range(max(x - 1, 0), min(x + 2, n))`, each lane has its own range, and the clamped index is no longer known to be
contiguous. But the window from `x - 1` to `x + 2` has the same length in all lanes. So the loop becomes `for k in
range(3)`, with the index `x - 1 + k`, and the clamps become a branch around its body.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.analysis.intervals import analyse
from lanewise.analysis.lockstep import Lockstep
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Constant, Operand, Value, constant
from lanewise.ir.walk import operands_of, walk
from lanewise.logic import ranges

_MAX_CLAMPED_LENGTH = 32
"""A longer window may lie mostly outside its clamps, and the iterations there would be wasted."""
_MAX_VERSIONED_OPS = 60
_NEAR = 1 - (1 << 62), 1 << 62
"""The distance between two numbers in this range fits an i64."""
_PER_THREAD = (n.Prim, n.Check, n.Load, n.Store, n.Clear, n.If, n.For, n.Scope)


class _Window(NamedTuple):
    first: Operand
    end: Operand
    length: Affine
    low: Operand | None
    high: Operand | None

    @property
    def is_clamped(self) -> bool:
        return self.low is not None or self.high is not None


def align_windows(kernel: Kernel) -> Kernel:
    """`kernel` must be simplified. It is returned itself if nothing changes."""
    ops, arguments = list(walk(kernel.body)), {*kernel.sizes.values(), *kernel.scalars}
    loops = [op for op in ops if isinstance(op, n.For) and isinstance(op.start, Value) and op.step == Constant(i64, 1)]
    if not loops:
        return kernel
    affine, lockstep = AffineAnalysis(ops), cache(lambda: Lockstep(kernel))
    intervals = cache(lambda: analyse(kernel))
    exact = cache(lambda: AffineAnalysis(ops, intervals().exact))

    def is_suitable(loop: n.For, window: _Window) -> bool:
        length, body = window.length.constant, list(walk(loop.body))
        if not arguments.issuperset(window.length.atoms) or not all(isinstance(op, _PER_THREAD) for op in body):
            return False
        if window.is_clamped and length is None:
            if len(body) > _MAX_VERSIONED_OPS or any(isinstance(op, n.For) for op in body):
                return False
        elif window.is_clamped and length is not None and length > _MAX_CLAMPED_LENGTH:
            return False
        if lockstep().is_uniform(loop.start, loop.stop):
            return False
        if exact().of(window.end) - exact().of(window.first) != window.length:
            return False
        return all(ranges.within(intervals().of(end), _NEAR) for end in (window.first, window.end))

    chosen = {loop.label: window for loop in loops for window in _windows(loop, affine) if is_suitable(loop, window)}
    if not chosen:
        return kernel

    def change(op: n.Op) -> Replacement | None:
        return _aligned(op, chosen[op.label]) if isinstance(op, n.For) and op.label in chosen else None

    return replace(kernel, body=rewrite(kernel.body, change))


def _windows(loop: n.For, affine: AffineAnalysis) -> Iterator[_Window]:
    """Each way to read the range as a window and its clamps. The one without clamps comes last."""

    def readings(bound: Operand, clamp: str) -> list[tuple[Operand, Operand | None]]:
        if (op := affine.definitions.get(bound)) is None or op.op != clamp:
            return [(bound, None)]
        return [(op.args[0], op.args[1]), (op.args[1], op.args[0]), (bound, None)]

    for (first, low), (end, high) in product(readings(loop.start, "max"), readings(loop.stop, "min")):
        if affine.depends_on(first, affine.coordinates("thread_idx")):
            yield _Window(first, end, affine.of_index(end) - affine.of_index(first), low, high)


def _aligned(loop: n.For, window: _Window) -> Replacement:
    before, head, span, count = Builder(loop.span), Builder(loop.span), loop.span, Value(i64)
    length: Operand = Constant(i64, 0)
    for atoms, coefficient in window.length.terms.items():
        factors = [before.convert(atom, i64) for atom in sorted(atoms, key=lambda atom: atom.name)]
        length = before.prim("add", length, before.fold("mul", *factors, constant(i64, coefficient)))
    head.add(n.Prim(span, loop.index, "add", (window.first, count), exact=True))
    above = TRUE if window.low is None else head.prim("le", window.low, loop.index)
    below = TRUE if window.high is None else head.prim("lt", loop.index, window.high)
    following, exit = tuple(Value(param.type, param.name) for param in loop.params), loop.body.exit
    if isinstance(exit, n.Continue) and exit.label is loop.label:
        exit = n.Yield(span, operands_of(exit))
    inside, outside = n.Region(loop.body.ops, exit), n.Region((), n.Yield(span, loop.params))
    head.add(n.If(span, following, head.prim("and", above, below), inside, outside))
    body = n.Region(tuple(head.ops), n.Continue(span, loop.label, following))
    aligned = replace(loop, body=body, index=count, start=Constant(i64, 0), stop=length)
    if isinstance(length, Constant) or not window.is_clamped:
        return [*before.ops, aligned], loop.results
    is_short = before.prim("le", length, _MAX_CLAMPED_LENGTH)
    versions = (clone(n.Region((version,), n.Yield(span, loop.results)), {}) for version in (aligned, loop))
    return [*before.ops, n.If(span, loop.results, is_short, *versions)], loop.results
