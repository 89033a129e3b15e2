"""Notes for the `f64` arithmetic of a definition whose signature has no `f64`.

Two forms of the program are compared. The typed IR tells which of the user's expressions compute in `f64`. The IR that
is lowered for a GPU tells which of them still do after constants are folded and dead code is removed. Neither is enough
alone: lowering inlines library code that has `f64`s of its own, and it replaces some of the user's operations.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from lanewise.definitions.actors.handler import Handler
from lanewise.definitions.arrays.typed import KernelCompiler
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.driver.variants import Specialisable
from lanewise.definitions.parallel import Parallel
from lanewise.devices.registry import CUDA
from lanewise.diagnostics.diagnostic import Diagnostic, diagnose
from lanewise.diagnostics.span import Span
from lanewise.ir import kernel as ir
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import ParallelLabel
from lanewise.ir.arrays.plan import kernels_in
from lanewise.ir.types import f64
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import exits_in, operands_of, params_of, results_of, walk
from lanewise.language import signature as s
from lanewise.language.signature.flattening import flat_types
from lanewise.language.signature.reading import read_signature
from lanewise.language.signature.specialisation import Specialisation
from lanewise.runtime.targets import chosen

_MOVES = ("convert", "bitcast", "select")
_COMBINING_ATOMICS = ("add", "sub", "min", "max")


def f64_arithmetic(definition: Specialisable[Any]) -> Iterator[Diagnostic]:
    """The notes for every choice of the definition's `TypeVar`s. It must pass `lw.check` without arguments."""
    signature = read_signature(definition, allow_optional=isinstance(definition, Handler))
    declared = [*(parameter.type for parameter in signature.parameters), signature.result]
    leaves = [each for whole in declared if whole for _, part in flat_types("", whole) for each in s.types_within(part)]
    for special in definition.variants().without_arguments(chosen().warp_size, CUDA):
        if not any((special.types.get(each) if isinstance(each, TypeVar) else each) is f64 for each in leaves):
            with compiling(definition.name):
                notes = _notes(*_typed_and_lowered(definition, special))
            yield from notes


def _typed_and_lowered(
    definition: Specialisable[Any], special: Specialisation
) -> tuple[ir.Kernel, Iterable[ir.Kernel]]:
    """The lowered kernels are made only when they are read, since most definitions have no `f64` to look for."""
    if isinstance(definition, Parallel):
        function, compiler = definition.variants().function(definition, special, {}), KernelCompiler(definition.name)
        compilations = map(compiler.compilation, kernels_in(function.plan(CUDA).steps))
        return function.program.kernel, (compilation.lowered(CUDA, ir.Layout()) for compilation in compilations)
    only = definition.variants().typed(definition, special).compilation
    return only.kernel, (compilation.lowered(CUDA, ir.Layout()) for compilation in [only])


def _notes(typed: ir.Kernel, lowered: Iterable[ir.Kernel]) -> list[Diagnostic]:
    written = [op for op in walk(typed.body) if _computes_in_f64(op) and not op.span.is_in_library]
    if not written:
        return []
    surviving = {op.span.in_user_code() for kernel in lowered for op in _run_time_ops(kernel) if _computes_in_f64(op)}
    # Inlining repeats a helper's expression for each call. Only the first copy is reported.
    by_place = {replace(op.span, caller=None): op for op in reversed(written) if op.span in surviving}
    producers = {value: op for op in walk(typed.body) for value in (*results_of(op), *params_of(op))}
    return [_note(by_place[span], producers) for span in _outermost(by_place)]


def _run_time_ops(kernel: ir.Kernel) -> Iterator[n.Op]:
    """The kernel's operations, except those on constants, which the GPU's own compiler will fold."""
    folded: set[Value] = set()
    for op in walk(kernel.body):
        if isinstance(op, n.Prim) and all(arg in folded for arg in op.args if isinstance(arg, Value)):
            folded.add(op.result)
        else:
            yield op


def _computes_in_f64(op: n.Op) -> bool:
    match op:
        case n.Prim():
            is_arithmetic = op.op not in _MOVES
        case n.Atomic():
            # With no `f64` parameter, a global `f64` can only be a bin of `lw.hist`, which the user did not ask for.
            is_arithmetic = op.op in _COMBINING_ATOMICS and op.place.buffer.space != "global"
        case n.Collective():
            # A user's operator has a body of its own, in which the walk finds the `f64` operations.
            is_arithmetic = isinstance(op.operator, str) or op.op == "sort"
        case _:
            is_arithmetic = False
    return is_arithmetic and any(operand.type is f64 for operand in operands_of(op))


def _outermost(spans: Iterable[Span]) -> Iterator[Span]:
    """Leaves out each span that lies within another."""
    file, end = None, (0, 0)
    for span in sorted(spans, key=lambda each: (each.file, each.line, each.column, -each.end_line, -each.end_column)):
        if file != span.file or end < (span.end_line, span.end_column):
            file, end = span.file, (span.end_line, span.end_column)
            yield span


def _note(op: n.Op, producers: Mapping[Value, n.Op]) -> Diagnostic:
    message = "this computes in `f64`, though the signature has no `f64`"
    label = "many GPUs do this at 1/32 or 1/64 of their `f32` speed"
    help = f"if `f32` is precise enough, {_repair(op, producers)}"
    return diagnose("f64-arithmetic", op.span, message, label=label, help=help, severity="note")


def _repair(op: n.Op, producers: Mapping[Value, n.Op]) -> str:
    """Follows the operands back to where an `f64` first appears, since that is the place to change."""
    pending: list[Operand] = list(operands_of(op))
    seen: set[Operand] = set()
    while pending:
        value = pending.pop()
        if not isinstance(value, Value) or value.type is not f64 or value in seen:
            continue
        seen.add(value)
        match producer := producers.get(value):
            case n.Prim(op="convert", args=(source,)) if source.type.is_float:
                return "leave out the conversion to `f64`, or the `f64` annotation, that widens the value"
            case n.Prim(op="convert"):
                return "convert the integer with `lw.f32(...)` before it is divided, or meets a float or a function"
            case n.Prim(args=args):
                pending += args
            case n.Scope(body=body):
                pending += (operand for exit in exits_in(body) for operand in operands_of(exit))
            case n.Load(place=place) if place.buffer.space != "global":
                return f"make `{place.buffer.name}` an array of `f32`"
            case n.For(label=ParallelLabel(), body=body):
                pending += (result for inner in body.ops for result in results_of(inner))
            case n.Loop() | n.For() | n.If() if value.name.isidentifier() and not producer.span.is_in_library:
                return f"give `{value.name}` that type where it is first assigned: `{value.name} = lw.f32(...)`"
    return "convert the values that go into it with `lw.f32(...)`"
