"""The entry point: types a whole array function, from its parameters to its result."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import assert_never

from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose, in_source_order
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend.associativity import check_operators
from lanewise.frontend.python.arrays.combinators.views import zipped
from lanewise.frontend.python.arrays.core.context import NO_THREADS, NO_THREADS_HELP, ArrayDecisions
from lanewise.frontend.python.arrays.core.pull import PullArray
from lanewise.frontend.python.arrays.core.storage import array_in
from lanewise.frontend.python.arrays.launches import in_own_memory, packed
from lanewise.frontend.python.arrays.translator import ArrayTranslator
from lanewise.frontend.python.core.captures import Captures
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import POISON, FrontValue, RecordValue, Tuple
from lanewise.frontend.python.entries.kernel import KernelInputs
from lanewise.frontend.python.syntax import calls, statements
from lanewise.frontend.python.syntax.translator import until_stable
from lanewise.frontend.python.types.names import lift
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import ParallelLoop
from lanewise.ir.arrays.plan import ArrayProgram, HostValue, Packed
from lanewise.ir.effects import accesses_of
from lanewise.ir.types import i64, unbounded
from lanewise.ir.values import Buffer, Value
from lanewise.ir.walk import regions_of
from lanewise.language import signature as s
from lanewise.language.definition import Definition, Func
from lanewise.language.signature.flattening import flat_signature
from lanewise.language.signature.specialisation import Specialisation


def build_function(
    definition: Definition,
    signature: s.Signature,
    fixed: Specialisation,
    functions: Mapping[str, object],
    library: Mapping[str, Func],
) -> tuple[ArrayProgram, Captures]:
    """Types `definition` until no decision changes. Raises `CompileError`.

    `functions` holds the arguments that are functions, by their names in the flattened signature.
    """
    signature = s.with_absent(signature, fixed.absent)
    memory, flat = ArrayDecisions(), flat_signature(signature)

    def run(cx: TypingContext) -> ArrayProgram:
        assert isinstance(cx, ArrayTranslator)
        inputs = KernelInputs(cx, definition, flat, fixed)
        cx.naturals.update(inputs.sizes.values())
        leaves = iter([_argument(cx, inputs, parameter, functions) for parameter in flat.parameters])
        result = _body(cx, signature, [_assembled(cx, parameter.type, leaves) for parameter in signature.parameters])
        if not cx.region.ended:
            cx.end(n.Return(cx.span))
        naturals = frozenset(size for size in cx.naturals if isinstance(size, Value))
        return ArrayProgram(inputs.kernel(), cx.handles, naturals, result)

    cx, program = until_stable(lambda: ArrayTranslator(signature.span, memory, fixed, library), run)
    if program is None or cx.errors:
        raise CompileError(in_source_order(cx.errors))
    if errors := list(_kernel_only_errors(program.kernel.body, None))[:1] or check_operators(program.kernel):
        raise CompileError(in_source_order(errors))
    return program, memory.captures


def _argument(
    cx: ArrayTranslator, inputs: KernelInputs, parameter: s.Parameter, functions: Mapping[str, object]
) -> FrontValue:
    with cx.at(parameter.span):
        if parameter.name in functions:
            return lift(cx, functions[parameter.name])
        for name in sorted(s.size_names(parameter.type)):
            cx.origins.setdefault(name, Note(parameter.span, f"`{name}` comes from `{parameter.name}`"))
        value = inputs.argument(parameter)
        if not isinstance(value, ArrayView):
            return value
        (buffer,) = value.buffers
        if buffer.writable:
            message = f"an array function is pure, so `{parameter.name}` cannot be written"
            cx.report(cx.refuse("write-to-input", message, "declare it as `Array[...]`, and return a new array"))
        cx.handles[buffer] = Value(i64, parameter.name)
        cx.inputs.add(buffer)
        return array_in(cx, buffer, value.shape)


def _assembled(cx: ArrayTranslator, declared: s.ParameterType, leaves: Iterator[FrontValue]) -> FrontValue:
    """Rebuilds an argument of a compound type from the leaves that the flattened signature passes."""
    if not isinstance(declared, s.ZippedType | s.BundleType | s.TupleOf):
        return next(leaves)
    parts = [_assembled(cx, item, leaves) for item in declared.items]
    if POISON in parts:
        return POISON
    if isinstance(declared, s.BundleType):
        return RecordValue(unbounded(declared.struct._record), dict(zip(declared.names, parts, strict=True)))
    if isinstance(declared, s.TupleOf):
        return Tuple(tuple(parts))
    return zipped(cx, [part for part in parts if isinstance(part, PullArray)], declared.rank)


def _body(cx: ArrayTranslator, signature: s.Signature, arguments: list[FrontValue]) -> HostValue:
    cx.frame.result = signature.result
    with cx.reporting():
        if isinstance(cx.frame.source.node, ast.AsyncFunctionDef):
            raise cx.refuse("unsupported", "compiled code cannot be `async`", "write a plain `def`")
        for parameter, value in zip(signature.parameters, arguments, strict=True):
            with cx.at(parameter.span):
                calls.bind_parameter(cx, parameter, value)
        result = statements.run_to_result(cx, signature.name)
        if not cx.errors:
            return packed(cx, in_own_memory(cx, result))
    return Packed(None, ())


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
        case n.Prim() | n.Check() | n.Print() | n.If() | n.Loop() | n.For() | n.Scope() | n.DemandUniform():
            return False
        case n.Load() | n.Store() | n.Atomic() | n.Prefetch() | n.Clear() | n.Failed() | n.Service():
            return False
    assert_never(op)
