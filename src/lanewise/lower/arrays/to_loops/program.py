"""The entry point: lowers a whole array function, and reports the faults that show only once it is fused."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from lanewise.diagnostics.diagnostic import Diagnostic, diagnose, in_source_order
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend.associativity import check_operators
from lanewise.frontend.python.arrays.core.context import NO_THREADS, NO_THREADS_HELP
from lanewise.frontend.roundings import narrow_roundings
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.loops import ParallelLoop
from lanewise.ir.arrays.plan import ArrayProgram, Packed, with_contents
from lanewise.ir.effects import accesses_of
from lanewise.ir.types import i64
from lanewise.ir.values import Buffer, Value
from lanewise.ir.walk import operands_of, regions_of, results_of, walk
from lanewise.lower.arrays.to_loops.builder import LoopBuilder, NeedsHost
from lanewise.lower.arrays.to_loops.environment import Environment
from lanewise.lower.arrays.to_loops.in_place import Reuse
from lanewise.lower.arrays.to_loops.pull import Stored
from lanewise.lower.arrays.to_loops.storage import choose_storage
from lanewise.lower.arrays.to_loops.translate import Translation


def lower_function(function: a.ArrayFunction) -> ArrayProgram:
    """Raises `CompileError`."""
    kernel = function.kernel
    storage = choose_storage(kernel.body)
    cx, env = LoopBuilder(kernel), Environment()
    translation = Translation(cx, storage, Reuse(kernel.body, storage.stored))
    ops, exit, result = kernel.body.ops, kernel.body.exit, function.result
    extents = {extent for array in function.arrays for extent in a.type_of(array).shape}
    prologue = max((k for k, op in enumerate(ops, 1) if not extents.isdisjoint(results_of(op))), default=0)
    translation.body(n.Region(ops[:prologue], n.Yield(kernel.span)), env)
    for buffer, array in zip(kernel.arrays, function.arrays, strict=True):
        shape = cx.shapes[buffer] = env.shape_of(array)
        cx.handles[buffer] = Value(i64, array.name)
        cx.naturals.update(shape)
        env[array] = Stored(a.type_of(array).element, shape, buffer, is_owner=False)
    try:
        translation.body(n.Region(ops[prologue:], exit), env)
        cx.span = exit.span
        passed = translation.on_the_host(operands_of(exit), env, may_be_arguments=False)
    except NeedsHost as refusal:
        raise CompileError([refusal.diagnostic]) from None
    result = with_contents(result, iter(passed)) if isinstance(exit, n.Yield) else Packed(None, ())
    body = n.Region(cx.region.finish_ops(), n.Return(exit.span))
    if any(isinstance(op, n.Prim) and op.relaxed for op in walk(body)):
        body = narrow_roundings(body)
    lowered = replace(kernel, body=body)
    if errors := list(_kernel_only_errors(body, None))[:1] or check_operators(lowered):
        raise CompileError(in_source_order(errors))
    naturals = frozenset(size for size in cx.naturals if isinstance(size, Value))
    return ArrayProgram(lowered, cx.handles, naturals, result, frozenset(translation.overwritten))


def _kernel_only_errors(region: n.Region, own: set[Buffer] | None) -> Iterator[Diagnostic]:
    """Reports the operations that have a meaning only in a kernel.

    `own` collects the local arrays of the innermost parallel loop, and is None outside any.
    """
    for op in region.ops:
        if isinstance(op, n.Clear) and own is not None:
            own.add(op.buffer)
        elif any(buffer.space != "global" and buffer not in (own or ()) for _, buffer, _ in accesses_of(op)):
            message = "here `lw.shared` has no meaning, and `lw.local` serves only the one element that declares it"
            yield diagnose("unsupported", op.span, message, help="make an array with `lw.replicate` or `lw.map`")
        elif _needs_threads(op):
            yield diagnose("unsupported", op.span, NO_THREADS, help=NO_THREADS_HELP)
        for inner in regions_of(op):
            yield from _kernel_only_errors(inner, set() if ParallelLoop.of(op) else own)


def _needs_threads(op: n.Op) -> bool:
    match op:
        case n.Coordinate() | n.Barrier() | n.Collective() | n.ActiveLanes() | n.Fence() | n.Clock() | n.Sleep():
            return True
        case n.CommitCopies() | n.WaitCopies() | n.CopyAsync():
            return True
        case n.Prim() | n.Check() | n.Print() | n.If() | n.Loop() | n.For() | n.Scope() | n.DemandUniform():
            return False
        case n.Load() | n.Store() | n.Atomic() | n.Prefetch() | n.Clear() | n.Failed() | n.Service():
            return False
        case n.WideAccess():
            return False
    assert_never(op)
