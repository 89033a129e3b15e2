"""Calls of kernels and stencils from an array function, and what else passes between a plan and Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend import calls
from lanewise.frontend.annotations import bind_generics, conform
from lanewise.frontend.context import Context
from lanewise.frontend.conversions import settle
from lanewise.frontend.data import as_untyped_as
from lanewise.frontend.names import bound_type
from lanewise.frontend.parallel.conformance import generic_frame
from lanewise.frontend.parallel.context import SWEEP_COST, ArrayContext
from lanewise.frontend.parallel.lazy import is_function
from lanewise.frontend.parallel.lengths import as_size
from lanewise.frontend.parallel.pull import Pull, recast, reformed
from lanewise.frontend.parallel.storage import allocate, array_in, owned, stored
from lanewise.frontend.problems import Refusal
from lanewise.frontend.shapes import parts_of
from lanewise.frontend.sizes import compute_size
from lanewise.frontend.values import NONE, Function, Numeric, RecordValue, Thing, Tuple
from lanewise.ir.plan import Call, Packed, Parcel
from lanewise.ir.values import Value
from lanewise.language import signature as s
from lanewise.language.definition import Launchable
from lanewise.records import dataclass


@dataclass(frozen=True, eq=False)
class ShapedKernel(Function):
    """`kernel[grid, block]`."""

    kernel: Launchable
    shape: Thing

    def describe(self) -> str:
        return f"`{self.kernel.name}[grid, block]`"

    def call(self, cx: Context, args: Sequence[Thing], keywords: Mapping[str, Thing]) -> Thing:
        assert isinstance(cx, ArrayContext)
        return launch(cx, self.kernel, args, keywords, self.shape)


def launch(
    cx: ArrayContext,
    callee: Launchable,
    args: Sequence[Thing],
    keywords: Mapping[str, Thing],
    given_shape: Thing = NONE,
) -> Thing:
    """Gives the `Out`s, as a call from Python does."""
    message = f"`{callee.name}` launches threads of its own, so an operator cannot call it"
    cx.needs_host(cx.refuse("unsupported", message, "call it in a `for` loop, or give it all the rows at once"))
    cx.cost += SWEEP_COST
    try:
        parameters = callee.call_signature().parameters
    except CompileError as error:
        for found in error.diagnostics:
            cx.report(Refusal(found))
        raise Refusal from None
    outs = {p.name: p.type for p in parameters if isinstance(p.type, s.ArrayType) and p.type.mode == "Out"}
    optional = [replace(p, default=None) if p.name in outs else p for p in parameters]
    matched = calls.match_arguments(cx, callee.name, optional, args, keywords)
    given = [(parameter, thing) for parameter, thing in matched if parameter.name not in outs or thing != NONE]
    for parameter, _ in given:
        if isinstance(parameter.type, s.ArrayType) and parameter.type.mode != "Array":
            message = f"`{callee.name}` writes `{parameter.name}`, but the arrays of an array function never change"
            help = "make it an `Out` and leave it out: the call then returns it"
            raise cx.refuse("write-to-input", message, help, [Note(parameter.span, "declared here")])
    arguments: list[tuple[str, Parcel]] = []
    results: list[Thing] = []
    written: list[Value] = []
    with generic_frame(cx):
        bind_generics(cx, given)
        for parameter, thing in given:
            thing = conform(
                cx, thing, parameter.type, f"`{parameter.name}` of `{callee.name}`", parameter.span, parameter.name
            )
            thing = stored(cx, thing) if isinstance(thing, Pull) else thing
            if not cx.nest:
                arguments.append((parameter.name, packed(cx, thing)))
        for name, declared in outs.items():
            sizes = [compute_size(cx, extent, cx.frame.sizes) for extent in declared.shape]
            shape = [as_size(cx, size, f"a size of `{name}`") for size in sizes]
            element = bound_type(cx, declared.element) if isinstance(declared.element, TypeVar) else declared.element
            buffer = allocate(cx, element, shape, zeroed=True)
            written.append(cx.handles[buffer])
            arguments.append((name, cx.handles[buffer]))
            array, example = array_in(cx, buffer, shape), cx.frame.examples.get(declared.element, NONE)
            results.append(
                array if example == NONE else recast(cx, array, reformed(array, partial(as_untyped_as, example)))
            )
    # Within a nest, the code is only tried and then thrown away.
    if not cx.nest:
        in_order = tuple((parameter.name, dict(arguments)[parameter.name]) for parameter in parameters)
        by_position = not any(parameter.keyword_only for parameter in parameters)
        grid_and_block = None if given_shape == NONE else packed(cx, given_shape)
        cx.errand(Call(cx.span, callee, in_order, by_position=by_position, shape=grid_and_block), written)
    return NONE if not results else results[0] if len(results) == 1 else Tuple(tuple(results))


def in_own_memory(cx: ArrayContext, thing: Thing) -> Thing:
    if isinstance(thing, RecordValue):
        return RecordValue(thing.record, {name: in_own_memory(cx, part) for name, part in thing.fields.items()})
    if isinstance(thing, Tuple):
        return Tuple(tuple(in_own_memory(cx, item) for item in thing.items))
    return owned(cx, thing) if isinstance(thing, Pull) else thing


def packed(cx: ArrayContext, thing: Thing) -> Parcel:
    """Its arrays are stored. One of tuples becomes a tuple of arrays."""
    if isinstance(thing, Numeric):
        return settle(cx, thing).operand
    if isinstance(thing, Pull):
        handles = (cx.handles[column] for column in thing.columns or ())

        def columns(like: Thing) -> Parcel:
            if isinstance(like, Pull):
                return columns(like.like)
            return Packed(None, tuple(map(columns, like.items))) if isinstance(like, Tuple) else next(handles)

        return columns(thing)
    if isinstance(thing, Tuple | RecordValue):
        kind = None if isinstance(thing, Tuple) else cx.bundles.get(thing.record, thing.record)
        return Packed(kind, tuple(packed(cx, part) for part in parts_of(thing)))
    if thing == NONE:
        return Packed(type(None), ())
    code = "function-value" if is_function(thing) else "type-mismatch"
    raise cx.refuse(code, f"{thing.describe()} exists only while compiling, so it cannot pass to Python")
