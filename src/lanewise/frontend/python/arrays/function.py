"""The entry point: types a whole array function, from its parameters to its result."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from lanewise.diagnostics.diagnostic import Note, in_source_order
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend.python.arrays.combinators.views import zipped
from lanewise.frontend.python.arrays.core.values import ArrayValue, array_in
from lanewise.frontend.python.arrays.derivatives import call_derivative
from lanewise.frontend.python.arrays.launches import as_result, packed
from lanewise.frontend.python.arrays.translator import ArrayTranslator
from lanewise.frontend.python.core.captures import Captures
from lanewise.frontend.python.core.context import Inferred, TypingContext
from lanewise.frontend.python.core.values import POISON, FrontValue, RecordValue, Tuple
from lanewise.frontend.python.entries.kernel import KernelInputs
from lanewise.frontend.python.syntax import calls, statements
from lanewise.frontend.python.syntax.translator import until_stable
from lanewise.frontend.python.types.names import lift
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.plan import HostValue, Packed, contents
from lanewise.ir.types import unbounded
from lanewise.ir.values import Buffer, Value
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
) -> tuple[a.ArrayFunction, Captures]:
    """Types `definition` into the array IR. Raises `CompileError`.

    `functions` holds the arguments that are functions, by their names in the flattened signature.
    """
    signature = s.with_absent(signature, fixed.absent)
    memory, flat = Inferred(), flat_signature(signature)

    def run(cx: TypingContext) -> a.ArrayFunction:
        assert isinstance(cx, ArrayTranslator)
        inputs = KernelInputs(cx, definition, flat, fixed)
        cx.naturals.update(inputs.sizes.values())
        arrays: dict[Buffer, Value] = {}
        leaves = iter([_argument(cx, inputs, parameter, functions, arrays) for parameter in flat.parameters])
        result = _body(cx, signature, [_assembled(cx, parameter.type, leaves) for parameter in signature.parameters])
        if not cx.region.ended:
            cx.end(n.Yield(cx.span, contents(result)))
        # Python floats are narrowed after fusion, which brings each next to the conversion that reads it.
        cx.rounds_python_floats = False
        kernel = inputs.kernel()
        return a.ArrayFunction(kernel, tuple(arrays[buffer] for buffer in kernel.arrays if buffer in arrays), result)

    cx, program = until_stable(lambda: ArrayTranslator(signature.span, memory, fixed, library), run)
    if program is None or cx.errors:
        raise CompileError(in_source_order(cx.errors))
    if isinstance(cx, ArrayTranslator) and cx.has_derivatives:
        from lanewise.ir.arrays.derivatives.expansion import with_derivatives

        program = with_derivatives(program)
    return program, memory.captures


def _argument(
    cx: ArrayTranslator,
    inputs: KernelInputs,
    parameter: s.Parameter,
    functions: Mapping[str, object],
    arrays: dict[Buffer, Value],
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
        arrays[buffer] = a.new_array(unbounded(buffer.element), value.shape, parameter.name)
        cx.argument_bases.add(arrays[buffer])
        return array_in(cx, arrays[buffer], buffer.trusted_bounds)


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
    return zipped(cx, [part for part in parts if isinstance(part, ArrayValue)], declared.rank)


def _body(cx: ArrayTranslator, signature: s.Signature, arguments: list[FrontValue]) -> HostValue:
    cx.frame.result = signature.result
    with cx.reporting():
        if isinstance(cx.frame.source.node, ast.AsyncFunctionDef):
            raise cx.refuse("unsupported", "compiled code cannot be `async`", "write a plain `def`")
        for parameter, value in zip(signature.parameters, arguments, strict=True):
            with cx.at(parameter.span):
                calls.bind_parameter(cx, parameter, value)
        if (definition := cx.frame.definition).derivative:
            named = {parameter.name: value for parameter, value in zip(signature.parameters, arguments, strict=True)}
            result = call_derivative(cx, definition, [], named)
        else:
            result = statements.run_to_result(cx, signature.name)
        if not cx.errors:
            return packed(cx, as_result(cx, result))
    return Packed(None, ())
