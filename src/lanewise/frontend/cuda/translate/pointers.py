"""Pointer arithmetic, comparisons, and conversions to and from integers.

A pointer has no address until a cast asks for one. Each object then gets a range of its own, far from the others, so
that the constant in a computed address tells which object it came from.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.values import NULL, Pointer, Storage
from lanewise.ir.types import boolean, i32, i64, u64
from lanewise.ir.values import Constant, Operand, Value

_RANGE_BITS = 44
_MIDDLE = 1 << (_RANGE_BITS - 1)
_MAX_SEARCH = 64


def advanced(cx: Context, pointer: Pointer, index: Operand, size: int) -> Pointer:
    """`pointer + index`, for elements of `size` bytes. `index` is an i64."""
    if isinstance(index, Constant):
        return pointer.moved(int(index.value) * size)
    # A count of bytes such as `n * sizeof(float)` is a count of floats.
    while size < 16 and (prim := cx.definitions.get(index)) and prim.result.type.bits == 64:
        factors = [arg for arg in prim.args if isinstance(arg, Constant) and 0 < arg.value <= 1 << 20]
        if prim.op == "mul" and factors:
            size, index = size * int(factors[0].value), prim.args[prim.args[0] is factors[0]]
        elif prim.op == "convert" and prim.args[0].type is u64:
            index = prim.args[0]
        else:
            break
    index, terms = cx.convert(index, i64), dict(pointer.terms)
    terms[size] = cx.prim("add", terms[size], index) if size in terms else index
    return replace(pointer, terms=tuple(terms.items()))


def stride_of(pointers: Iterable[Pointer], offset: int) -> int:
    """The most bytes of which each pointer is a whole number from `offset`. It is 0 if they are all just there."""
    return math.gcd(*(size for p in pointers if p.targets for size in (p.offset - offset, *dict(p.terms))))


def steps(cx: Context, pointer: Pointer, stride: int, offset: int = 0) -> Operand:
    """How many times `stride` bytes the pointer is from `offset`, rounded down."""
    whole: Operand = Constant(i64, 0)
    count, left = divmod(pointer.offset - offset, stride)
    rest: Operand = Constant(i64, left)
    for size, index in pointer.terms:
        if size % stride:
            rest = cx.prim("add", cx.prim("mul", index, size), rest)
        else:
            whole = cx.prim("add", whole, cx.prim("mul", index, size // stride))
    return cx.prim("add", cx.prim("add", whole, cx.prim("floordiv", rest, stride)), count)


def is_null(cx: Context, pointer: Pointer) -> Operand:
    found: Operand = cx.prim("eq", pointer.which, 0) if pointer.may_be_null else Constant(boolean, False)
    for target in pointer.targets:
        if target.is_argument and target.space == "global" and not cx.running:
            if target not in cx.null_flags:
                cx.null_flags[target] = Value(boolean, f"{target.name} == nullptr")
            is_it = cx.prim("eq", pointer.which, target.number)
            found = cx.prim("or", found, cx.prim("and", is_it, cx.null_flags[target]))
    return found


def compared(cx: Context, name: str, a: Pointer, b: Pointer) -> Operand:
    if name in ("eq", "ne") and not (a.targets and b.targets):
        same = is_null(cx, a if a.targets else b)
        return same if name == "eq" else cx.prim("not", same)
    if a.which != b.which:
        return cx.prim(name, address_of(cx, a), address_of(cx, b))
    stride = stride_of([a, b], b.offset) or 1
    return cx.prim(name, steps(cx, a, stride, b.offset), steps(cx, b, stride, b.offset))


def distance(cx: Context, a: Pointer, b: Pointer, size: int) -> Operand:
    if a.which != b.which:
        return cx.prim("floordiv", cx.prim("sub", address_of(cx, a), address_of(cx, b)), size)
    return cx.prim("sub", steps(cx, a, size, b.offset), steps(cx, b, size, b.offset))


def address_of(cx: Context, pointer: Pointer) -> Operand:
    """An i64."""
    start = cx.prim("add", cx.prim("mul", cx.convert(pointer.which, i64), 1 << _RANGE_BITS), _MIDDLE)
    if pointer.may_be_null:
        start = cx.prim("select", cx.prim("eq", pointer.which, 0), 0, start)
    return cx.prim("add", start, steps(cx, pointer, 1))


def from_address(cx: Context, address: Operand, among: Iterable[Storage] = ()) -> Pointer:
    address = cx.convert(address, i64)
    if address == Constant(i64, 0):
        return NULL
    if targets := tuple(among):
        which = cx.convert(cx.prim("shr", address, _RANGE_BITS), i32)
        offset = cx.prim("sub", cx.prim("and", address, 2 * _MIDDLE - 1), _MIDDLE)
        return Pointer(targets, which, 0, ((1, offset),), True)
    if (origin := _origin(cx, address)) is not None:
        return advanced(cx, Pointer.to(origin), cx.prim("sub", address, address_of(cx, Pointer.to(origin))), 1)
    return unknown_pointer(cx, address, "an address", cx.node, "a pointer that is made from an integer")


def unknown_pointer(cx: Context, address: Operand, name: str, key: object, construct: str) -> Pointer:
    """Equal addresses give equal pointers, and the rest is data. It is taken not to alias any other pointer."""
    if cx.running:
        raise Unsupported(construct)
    storage = cx.storage(("unknown", key), name, "global", cx.node.type, None)
    storage.is_argument = True
    return advanced(cx, Pointer.to(storage), cx.convert(address, i64), 256)


def _origin(cx: Context, address: Operand) -> Storage | None:
    pending, found = [address], set()
    for _ in range(_MAX_SEARCH):
        if not pending:
            break
        operand = pending.pop()
        if isinstance(operand, Constant) and operand.type.is_integer:
            number, offset = divmod(int(operand.value), 2 * _MIDDLE)
            if abs(offset - _MIDDLE) < 1 << 32 and str(number) in cx.knowledge.by_key:
                found.add(cx.knowledge.by_key[str(number)])
        elif prim := cx.definitions.get(operand):
            pending += prim.args[:1] if prim.op == "sub" else prim.args
    return found.pop() if len(found) == 1 and not pending else None
