"""Small arrays in a collective's value. They travel as tuples of their elements, and are arrays again on arrival."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, Tuple, have_same_parts
from lanewise.frontend.python.types.small.arrays import KernelArray, from_elements, objects, spread


def carries_arrays(value: FrontValue) -> bool:
    """Those of a record do not count, since its type tells their shapes."""
    return isinstance(value, KernelArray) or (isinstance(value, Tuple) and any(map(carries_arrays, value.items)))


def packed(cx: TypingContext, example: FrontValue, value: FrontValue) -> FrontValue:
    """`value` with a tuple wherever `example` has an array."""
    if isinstance(example, KernelArray):
        return Tuple(tuple(spread(cx, value, example.extents(cx), "the value").flat))
    return _by_items(packed, cx, example, value)


def unpacked(cx: TypingContext, example: FrontValue, value: FrontValue) -> FrontValue:
    if isinstance(example, KernelArray):
        return from_elements(cx, objects(value.parts, example.extents(cx)))
    return _by_items(unpacked, cx, example, value)


def on_packed(example: FrontValue, op: FrontValue) -> Builtin:
    """The user's operator still gets whole arrays."""

    def call(cx: TypingContext, a: FrontValue, b: FrontValue) -> FrontValue:
        return packed(cx, example, cx.call(op, [unpacked(cx, example, a), unpacked(cx, example, b)]))

    return Builtin("operator", call)


def _by_items(
    change: Callable[..., FrontValue], cx: TypingContext, example: FrontValue, value: FrontValue
) -> FrontValue:
    if not (carries_arrays(example) and have_same_parts(example, value)):
        return value
    return Tuple(tuple(change(cx, *pair) for pair in zip(example.parts, value.parts, strict=True)))
