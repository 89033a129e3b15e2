"""Turns a loop over tiles, in which each thread tests its own element, into a loop over each thread's elements.

`for base in range(0, n, 256): if base + t < n: ...` and `for k in range(cdiv(n, 256)): if 256 * k + t < n: ...` both
become `for j in range(t, n, 256)`, which is the spelling that later passes know.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cache

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.analysis.intervals import Intervals, analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_from
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Value
from lanewise.ir.walk import constant_range, exits_in, operands_of, walk
from lanewise.logic import ranges

_NEAR = -(1 << 50), 1 << 50
_MAX_STEP = 1 << 12
_MAX_SHORT = 16
"""A loop with up to this many iterations is better unrolled."""


def stride_loops(kernel: Kernel) -> Kernel:
    """`kernel` must be simplified. It is returned itself if nothing changes."""
    intervals = cache(lambda: analyse(kernel))
    affine = cache(lambda: AffineAnalysis(walk(kernel.body), intervals().exact))
    chosen = {
        loop.label: pitch
        for loop in walk(kernel.body)
        if isinstance(loop, n.For) and isinstance(loop.step, Constant) and (test := _guard(loop))
        if (pitch := _pitch(loop, test, affine(), intervals())) * loop.step.value >= kernel.warp_size
    }
    if not chosen:
        return kernel

    def change(op: n.Op) -> Replacement | None:
        return _strided(op, chosen[op.label]) if isinstance(op, n.For) and op.label in chosen else None

    return replace(kernel, body=rewrite(kernel.body, change))


def _guard(loop: n.For) -> n.Prim | None:
    """The test `j < bound`, if the loop only computes `j`, and does nothing where the test fails."""
    match loop.body.ops, loop.step:
        case (*head, n.Prim(op="lt", args=(Value() as own, bound)) as test, n.If() as branch), Constant(value=step):
            indices, idle = constant_range(loop), branch.otherwise
        case _:
            return None
    computed = {op.result for op in head if isinstance(op, n.Prim)}
    if not 0 < step <= _MAX_STEP or (indices is not None and not indices[_MAX_SHORT:]) or own.type is not i64:
        return None
    if len(computed) < len(head) or own not in computed or bound in {*computed, loop.index, *loop.params}:
        return None
    if branch.condition is not test.result or jumps_from(loop.body) != [loop.body.exit] or idle.ops:
        return None
    if loop.body.exit != n.Continue(loop.body.exit.span, loop.label, branch.results):
        return None
    reads = Counter(value for reader in (*walk(branch.then), *exits_in(branch.then)) for value in operands_of(reader))
    is_alone = not any(reads[value] for value in (*computed, loop.index, test.result) if value is not own)
    is_known = not any(value in loop.params for op in head for value in operands_of(op))
    return test if is_alone and is_known and operands_of(idle.exit) == loop.params else None


def _pitch(loop: n.For, test: n.Prim, affine: AffineAnalysis, intervals: Intervals) -> int:
    """The `c` for which the thread's element is `c * index` plus less than one step of that, or 0."""
    assert isinstance(loop.step, Constant)
    form, low, high = affine.of(test.args[0]), 0, 0
    pitch = form.terms.get((loop.index,), 0)
    for atoms, factor in (form - Affine.of(loop.index) * pitch).terms.items():
        if len(atoms) > 1 or any(affine.depends_on(atom, [loop.index]) for atom in atoms):
            return 0
        ends = [factor * end for end in (intervals.of(atoms[0]) if atoms else (1, 1))]
        low, high = low + min(ends), high + max(ends)
    is_near = all(ranges.within(intervals.of(end), _NEAR) for end in (loop.start, loop.stop))
    return pitch if is_near and 0 < pitch <= _MAX_STEP and 0 <= low < high < pitch * loop.step.value else 0


def _strided(loop: n.For, pitch: int) -> Replacement:
    *head, test, branch = loop.body.ops
    assert isinstance(test, n.Prim) and isinstance(branch, n.If) and isinstance(loop.step, Constant)
    (own, bound), before, step = test.args, Builder(loop.span), int(loop.step.value)
    assert isinstance(own, Value)
    (start,) = before.splice(clone(n.Region(tuple(head), n.Yield(loop.span, (own,))), {loop.index: loop.start}))
    count = before.prim("floordiv", before.prim("add", before.prim("sub", loop.stop, loop.start), step - 1), step)
    end = before.prim("mul", before.prim("add", loop.start, before.prim("mul", count, step)), pitch)
    body = n.Region(branch.then.ops, n.Continue(loop.span, loop.label, operands_of(branch.then.exit)))
    stop = before.prim("min", bound, end)
    before.add(replace(loop, index=own, start=start, stop=stop, step=Constant(i64, pitch * step), body=body))
    return before.ops, loop.results
