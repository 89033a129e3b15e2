"""Pull arrays, and the samples that describe their elements.

A sample is a value that is used as a type: its scalar types and row lengths are real, and its other operands are
undefined. Variables that hold one are called `like`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lanewise.diagnostics.span import Span
from lanewise.frontend.python.arrays.core.context import PARALLEL_LOOP_COST, ArrayContext
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    JoinedArray,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Static,
    Tuple,
    WholeArray,
)
from lanewise.frontend.python.numbers.complex_numbers import parts_of
from lanewise.frontend.python.numbers.conversions import emit_as, natural
from lanewise.frontend.python.types.data import in_registers
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir.structured import OpenRegion
from lanewise.ir.types import Element
from lanewise.ir.values import TRUE, Buffer, Operand, Value

Fetch = Callable[[Operand], FrontValue]
"""A rule: it emits the code for the element at an index, and gives that element."""
_EQUIVALENTS = {
    **{name: f"lw.{name}(x)" for name in "sum min max argmin argmax sort transpose flatten".split()},
    "all": "lw.sum(~flags) == 0",
    "any": "lw.sum(flags) > 0",
    "argsort": "lw.sort(lw.indices(x), key=lambda i: x[i])",
    "astype": "f32(x)",
    "concatenate": "lw.concat(x, y)",
    "cumsum": "lw.scan(operator.add, 0, x)",
    "dot": "lw.dot(x, y)",
    "filter": "lw.filter(p, x)",
    "map": "lw.map(f, x)",
    "mean": "lw.sum(x) / len(x)",
    "ravel": "lw.flatten(x)",
    "reshape": "lw.unflatten(x, rows, columns)",
    "roll": "lw.rotate(-shift, x)",
    "size": "len(x)",
    "sorted": "lw.sort(x)",
    "where": "lw.where(condition, x, y)",
}


@dataclass(frozen=True, eq=False)
class PullArray(WholeArray):
    """An array as a length and a rule for its elements. The elements of a matrix are pull arrays too: its rows."""

    cx: ArrayContext
    length: Operand
    like: FrontValue
    """A sample element."""
    fetch: Fetch
    span: Span
    cost: int = 1
    """The cost of computing one innermost element."""
    has_slow_rows: bool = False
    """Whether taking a row runs a loop, even before any element of the row is read."""
    columns: tuple[Buffer, ...] | None = None
    """The buffers that hold exactly this array, if it is stored. An array of tuples has one for each item."""
    _seen: dict[Operand, tuple[OpenRegion, FrontValue]] = field(default_factory=dict)
    """The elements that have been emitted, by index, to be reused while their region is visible."""

    def __post_init__(self) -> None:
        # `dataclasses.replace` would otherwise share this cache with an array that has other elements.
        object.__setattr__(self, "_seen", {})

    @staticmethod
    def of(value: FrontValue) -> PullArray:
        """`value`, which the caller knows to be an array."""
        assert isinstance(value, PullArray)
        return value

    def get(self, index: Operand) -> FrontValue:
        """Emits the element at `index`, which must be within bounds."""
        cx, seen = self.cx, self._seen.get(index)
        if seen is None or not seen[0].visible:
            seen = self._seen[index] = cx.region, self.sample() if cx.is_probing else self.fetch(index)
        return seen[1]

    def sample(self) -> FrontValue:
        """Gives a sample in place of an element, and adds that element's cost to the context."""
        is_row = self.like.holds_arrays
        self.cx.cost += PARALLEL_LOOP_COST * self.has_slow_rows if is_row else self.cost
        return sample_of(self.cx, self.like, self.cost, self.has_slow_rows)

    @property
    def shape(self) -> tuple[Operand, ...]:
        return (self.length, *(self.like.shape if isinstance(self.like, PullArray) else ()))

    @property
    def innermost(self) -> FrontValue:
        return self.like.innermost if isinstance(self.like, PullArray) else self.like

    @property
    def element(self) -> Element | None:
        return element_of(self.innermost) if not getattr(self.innermost, "adapts", False) else None

    def describe(self) -> str:
        kind = self.element or ("tuples" if isinstance(self.innermost, Tuple) else "numbers")
        return f"a {len(self.shape)}-dimensional array of {kind}"

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        match name:
            case "shape":
                return Tuple(tuple(map(natural, self.shape)))
            case "ndim":
                return Literal(len(self.shape))
            case "dtype" if self.element:
                return Static(self.element)
        return self.cx.array_attribute(self, name)

    def item(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        return self.cx.array_item(self, index)

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        help = "make a new array, with `lw.scatter`, `lw.where` or `lw.map`"
        raise cx.refuse("write-to-input", "an array function is pure, so its arrays never change", help)

    def truth(self, cx: TypingContext) -> Operand:
        help = "choose for each element with `lw.where`, combine with `&` and `|`, or test `len(x)` or `lw.max(x)`"
        raise cx.refuse("type-mismatch", "an array is neither true nor false", help)

    def operate(self, cx: TypingContext, op: str, operands: Sequence[FrontValue]) -> FrontValue:
        return self.cx.array_operation(op, operands)

    def join_type(self, cx: TypingContext, values: Sequence[FrontValue]) -> JoinedArray:
        return self.cx.array_join_type(values)


def equivalent_help(name: str) -> str:
    """Gives a help text with our equivalent of the Python or NumPy function of this name, if there is one."""
    return f"write `{_EQUIVALENTS[name]}`" if name in _EQUIVALENTS else ""


def element_of(like: FrontValue) -> Element | None:
    return like.type if isinstance(like, Number) else like.record if isinstance(like, RecordValue) else None


def sample_of(cx: ArrayContext, like: FrontValue, cost: int = 1, has_slow_rows: bool = False) -> FrontValue:
    """Gives a sample with the structure of `like`, made of fresh undefined values."""

    match like:
        case PullArray():
            inner, slow = like.like, has_slow_rows and like.like.holds_arrays
            return PullArray(cx, like.length, inner, lambda _: sample_of(cx, inner, cost, slow), like.span, cost, slow)
        case Tuple() | RecordValue():
            return like.with_parts([sample_of(cx, part, cost, has_slow_rows) for part in like.parts])
        case Number():
            cx.adopt([undefined := Value(like.type)])
            return replace(like, operand=undefined, valid=TRUE)
    return like


def leaves_in(like: FrontValue) -> Iterator[FrontValue]:
    """The numbers and records of a sample, each of which is stored in a buffer of its own."""
    if isinstance(like, PullArray | Tuple):
        for part in [like.like] if isinstance(like, PullArray) else like.items:
            yield from leaves_in(part)
    else:
        yield like


def extents_in(like: FrontValue) -> list[Operand]:
    """The lengths of all arrays in a sample, outermost first."""
    if isinstance(like, PullArray):
        return [like.length, *extents_in(like.like)]
    return [extent for part in like.parts for extent in extents_in(part)]


def map_sample(
    like: FrontValue, leaf: Callable[[Any], FrontValue] | None = None, extents: Iterator[Operand] | None = None
) -> Any:
    """Copies a sample, with `leaf` applied to each number or record, and lengths taken from `extents`."""
    if isinstance(like, PullArray):
        length = like.length if extents is None else next(extents)
        return replace(like, length=length, like=map_sample(like.like, leaf, extents), columns=None)
    if isinstance(like, Tuple):
        return Tuple(tuple(map_sample(item, leaf, extents) for item in like.items))
    return like if leaf is None else leaf(like)


def recast(cx: ArrayContext, value: FrontValue, like: FrontValue) -> Any:
    """Converts `value` to the types of `like`, and gives it the lengths of `like`, which must equal its own."""
    if isinstance(like, PullArray):
        array, inner = PullArray.of(value), like.like
        is_same = list(map(element_of, leaves_in(array))) == list(map(element_of, leaves_in(like)))
        columns = array.columns if is_same else None
        return replace(
            array, length=like.length, like=inner, fetch=lambda i: recast(cx, array.get(i), inner), columns=columns
        )
    if isinstance(value, ArrayView):
        return value
    if isinstance(like, Tuple | RecordValue):
        value = in_registers(cx, value) if isinstance(like, RecordValue) and value.holds_arrays else value
        parts = parts_of(value) if isinstance(like, ComplexValue) else value.parts
        return like.with_parts(recast(cx, *pair) for pair in zip(parts, like.parts, strict=True))
    if isinstance(like, Number):
        assert isinstance(value, Numeric)
        return replace(like, operand=emit_as(cx, value, like.type), valid=TRUE)
    return value


def array_argument(cx: TypingContext, value: FrontValue, role: str) -> PullArray:
    if not isinstance(value, PullArray):
        help = "`lw.zip` makes one array of several" if value.holds_arrays else ""
        raise cx.refuse("type-mismatch", f"{role} must be an array, not {value.describe()}", help)
    return value
