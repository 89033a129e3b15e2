"""Gives a loop that changes the sizes of its arrays one that does not, so that a tape can have a row for each step.

The loop first runs only to find each size's largest value. It then carries its arrays padded to those, with zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.code import Code, Indices, inline, repeatable
from lanewise.ir.arrays.derivatives.nodes import shape_of
from lanewise.ir.arrays.derivatives.tape_bounds import PADDED
from lanewise.ir.types import i64, scalars_of
from lanewise.ir.values import TRUE, Operand, Value, constant
from lanewise.ir.walk import operands_of


def add_with_fixed_sizes(code: Code, loop: n.For) -> None:
    """Adds `loop`, whose only exit is the `Continue` at its end."""
    sizes = [param for param in loop.params if any(param in shape_of(other) for other in loop.params)]
    if not sizes:
        return code.add(loop)
    largest: dict[Operand, Operand] = dict(zip(sizes, _largest(code, loop, sizes), strict=True))
    head, tail, after = Code(loop.span), Code(loop.span), Code(loop.span)
    rows = list(zip(loop.results, loop.params, loop.inits, operands_of(loop.body.exit), strict=True))
    for k, (result, param, init, following) in enumerate(rows):
        if param in largest:
            rows[k] = Value(i64), Value(i64), init, following
            head.add(a.Size(loop.span, param, rows[k][1], largest[param]))
            after.add(a.Size(loop.span, result, rows[k][0], largest[param]))
    for k, (result, param, init, following) in enumerate(rows):
        if not largest.keys().isdisjoint(shape_of(param)):
            shape = [largest.get(extent, extent) for extent in shape_of(param)]
            last, carried, first, padded = (a.new_array(a.type_of(param).element, shape) for _ in range(4))
            rows[k] = last, carried, first, padded
            _resize(code, first, init, pads=True)
            _resize(head, param, carried, pads=False)
            _resize(tail, padded, following, pads=True)
            _resize(after, result, last, pads=False)
    results, params, inits, passed = zip(*rows, strict=True)
    body = n.Region((*head.ops, *loop.body.ops, *tail.ops), n.Continue(loop.span, loop.label, passed))
    code.ops += [replace(loop, results=results, params=params, inits=inits, body=body), *after.ops]
    return None


def _largest(code: Code, loop: n.For, sizes: Sequence[Value]) -> list[Value]:
    places, passed = [loop.params.index(size) for size in sizes], operands_of(loop.body.exit)
    params, results, step = [Value(i64) for _ in sizes], [Value(i64) for _ in sizes], Code(loop.span)
    following = [step.prim("max", param, passed[k]) for param, k in zip(params, places, strict=True)]
    body = n.Region((*loop.body.ops, *step.ops), n.Continue(loop.span, loop.label, (*passed, *following)))
    inits = (*loop.inits, *(loop.inits[k] for k in places))
    measuring = replace(loop, results=(*loop.results, *results), params=(*loop.params, *params), inits=inits, body=body)
    found = inline(code, code.yielding(repeatable([measuring]), results), {})
    largest = [Value(i64, PADDED) for _ in found]
    code.ops += [a.Size(loop.span, size, most, most) for size, most in zip(largest, found, strict=True)]  # type: ignore[misc]
    return largest


def _resize(code: Code, result: Value, source: Operand, *, pads: bool, at: Indices = ()) -> None:
    """Defines `result` as the start of `source`, or as all of it with zeros around."""
    element, (length, *rest), index = a.type_of(result).element, shape_of(result), Value(i64, "i")
    *outer, _ = at = (*at, index)
    with code.nested() as ops:
        if rest:
            yielded: Sequence[Operand] = [row := a.new_array(element, rest)]
            _resize(code, row, source, pads=pads, at=at)
        else:
            with code.nested() as reading:
                yielded = code.element(code.read(source, outer), index)
            if pads:
                inside = code.fold(
                    "and", TRUE, *(code.prim("lt", *it) for it in zip(at, shape_of(source), strict=True))
                )
                zeros = [constant(field.type, 0) for field, _ in scalars_of(element)]
                sides = code.yielding(reading, yielded), code.yielding((), zeros)
                code.add(n.If(code.span, chosen := tuple(Value(zero.type) for zero in zeros), inside, *sides))
                yielded = chosen
            else:
                code.ops += reading
    code.add(a.Map(code.span, (result,), length, index, code.yielding(ops, yielded)))
