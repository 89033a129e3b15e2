"""`enumerate`, `zip`, `reversed` and `lw.unroll` over ranges, tuples and arrays, and the unpacking of an array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.limits import MAX_TUPLE_VALUES
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Range, Slice, Tuple, WholeArray
from lanewise.frontend.python.numbers.arithmetic import apply, truth
from lanewise.frontend.python.numbers.conversions import constant_int, emit_as, integer, natural
from lanewise.frontend.python.types.small.arrays import KernelArray
from lanewise.ir.types import i64
from lanewise.ir.values import FALSE, Constant, Operand

_ZERO = Literal(0)


@dataclass(frozen=True, eq=False, repr=False)
class CountedIterator(FrontValue):
    """What `zip` and `enumerate` give: a length, and the item at each position."""

    length: Operand
    at: Callable[[FrontValue], FrontValue]
    is_unrolled: bool = False
    """A loop over it is unrolled, so its length is a constant."""

    description = "an iterator"


def unpacked(cx: TypingContext, value: FrontValue, count: int) -> FrontValue:
    """An array of `count` elements as a tuple, and anything else as it is."""
    if not isinstance(value, KernelArray | WholeArray) or value.shape[0] != Constant(i64, count):
        return value
    return Tuple(tuple(value.item(cx, Literal(at)) for at in range(count)))


def _wide(cx: TypingContext, end: Number | Literal) -> Number | Literal:
    return end if isinstance(end, Literal) else Number(emit_as(cx, end, i64), end.is_natural)


def _series(cx: TypingContext, value: FrontValue, function: str) -> CountedIterator:
    match value:
        case CountedIterator():
            return value
        case KernelArray() | WholeArray():
            return CountedIterator(value.shape[0], partial(value.item, cx))
        case Tuple(items):
            return CountedIterator(Constant(i64, len(items)), lambda at: items[constant_int(cx, at, "an index")])
        case Range(start, stop, step):
            stride = constant_int(cx, step, f"the step of a range in `{function}`")
            count = cx.prim("neg", cx.prim("floordiv", cx.prim("sub", *_ends(cx, start, stop)), stride))
            first, length = _wide(cx, start), cx.prim("max", count, 0)
            return CountedIterator(length, lambda at: apply(cx, "add", first, apply(cx, "mul", at, step)))
    raise cx.refuse("type-mismatch", f"`{function}` takes a `range`, a tuple or an array, not {value.describe()}")


def _ends(cx: TypingContext, start: Number | Literal, stop: Number | Literal) -> tuple[Operand, Operand]:
    return emit_as(cx, start, i64), emit_as(cx, stop, i64)


def _zip(cx: TypingContext, first: FrontValue, *others: FrontValue, strict: FrontValue = _ZERO) -> FrontValue:
    values = (first, *others)
    parts = [_series(cx, value, "zip") for value in values]
    lengths = [part.length for part in parts]
    if (demanded := truth(cx, strict)) != FALSE:
        alike = [cx.prim("or", cx.prim("not", demanded), cx.prim("eq", lengths[0], other)) for other in lengths[1:]]
        cx.check("assertion", alike, ("zips things of different lengths, with `strict=True`",))
    length = reduce(partial(cx.prim, "min"), dict.fromkeys(lengths))
    is_unrolled = isinstance(length, Constant) and any(part.is_unrolled for part in parts)
    zipped = CountedIterator(length, lambda at: Tuple(tuple(part.at(at) for part in parts)), is_unrolled)
    if not any(isinstance(value, Tuple) for value in values):
        return zipped
    count = constant_int(cx, natural(length), "the length of what is zipped with a tuple")
    return Tuple(tuple(zipped.at(Literal(at)) for at in range(count)))


def _enumerate(cx: TypingContext, iterable: FrontValue, start: FrontValue = _ZERO) -> FrontValue:
    items, first = _series(cx, iterable, "enumerate"), integer(cx, start, "the start of `enumerate`")
    pairs = replace(items, at=lambda at: Tuple((apply(cx, "add", at, first), items.at(at))))
    if isinstance(iterable, Tuple):
        return Tuple(tuple(pairs.at(Literal(at)) for at in range(len(iterable.items))))
    return pairs


def _reversed(cx: TypingContext, sequence: FrontValue) -> FrontValue:
    if isinstance(sequence, Tuple):
        return Tuple(sequence.items[::-1])
    if isinstance(sequence, KernelArray | WholeArray):
        return sequence.item(cx, Slice(None, None, Literal(-1)))
    if not isinstance(sequence, Range):
        message = f"`reversed` takes a `range`, a tuple or an array, not {sequence.describe()}"
        raise cx.refuse("type-mismatch", message)
    stride = constant_int(cx, sequence.step, "the step of a range in `reversed`")
    (start, stop), sign = _ends(cx, sequence.start, sequence.stop), 1 if stride > 0 else -1
    reach = cx.prim("sub", cx.prim("sub", stop, sign), start)
    last = cx.prim("add", start, cx.prim("mul", cx.prim("floordiv", reach, stride), stride))
    return Range(Number(last), Number(cx.prim("sub", start, sign)), Literal(-stride))


def unroll(cx: TypingContext, iterable: FrontValue) -> FrontValue:
    """A range becomes a tuple of literals. An array's elements are still read as the loop gets to them."""
    if isinstance(iterable, Tuple):
        return iterable
    if isinstance(iterable, Range):
        ends = (iterable.start, iterable.stop, iterable.step)
        start, stop, step = (constant_int(cx, end, "the range of `lw.unroll`") for end in ends)
        if step == 0:
            raise cx.refuse("type-mismatch", "the step of a `range` cannot be 0")
        _limit_unrolling(cx, -((start - stop) // step))
        return Tuple(tuple(map(Literal, range(start, stop, step))))
    items = _series(cx, iterable, "lw.unroll")
    _limit_unrolling(cx, constant_int(cx, natural(items.length), "the length of what `lw.unroll` runs over"))
    return replace(items, is_unrolled=True)


def _limit_unrolling(cx: TypingContext, count: int) -> None:
    if count > MAX_TUPLE_VALUES:
        message = f"this would unroll {count:,} iterations, and the limit is {MAX_TUPLE_VALUES:,}"
        raise cx.refuse("unsupported", message, "leave out `lw.unroll`, or unroll an inner loop of a few iterations")


ITERATION: dict[object, Implementation] = {zip: _zip, enumerate: _enumerate, reversed: _reversed}
