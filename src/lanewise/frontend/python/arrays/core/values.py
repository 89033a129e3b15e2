"""Array values, and the samples that describe their elements.

A sample is a value that is used as a type: its scalar types and row lengths are real, and its other operands are
undefined. Variables that hold one are called `like`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lanewise.diagnostics.span import Span
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    JoinedArray,
    Literal,
    Number,
    RecordValue,
    Static,
    Tuple,
    WholeArray,
)
from lanewise.frontend.python.numbers.conversions import natural, python_float
from lanewise.frontend.python.types.data import from_scalars
from lanewise.frontend.python.types.indices import map_field
from lanewise.ir.arrays import nodes as a
from lanewise.ir.types import Element, Field, Path, f64, field_at, i64, leaves_of, unbounded
from lanewise.ir.values import TRUE, ArrayType, Constant, Operand, Value
from lanewise.logic.poly import Poly

_EQUIVALENTS = {
    **{name: f"lw.{name}(x)" for name in "sum min max argmin argmax sort transpose flatten any all".split()},
    "argsort": "lw.sort(lw.indices(x), key=lambda i: x[i])",
    "concatenate": "lw.concat(x, y)",
    "cumsum": "lw.scan(operator.add, 0, x)",
    "dot": "lw.dot(x, y)",
    "filter": "lw.filter(p, x)",
    "map": "lw.map(f, x)",
    "mean": "x.mean()",
    "ravel": "lw.flatten(x)",
    "reshape": "x.reshape(rows, columns)",
    "roll": "lw.rotate(-shift, x)",
    "size": "x.size",
    "sorted": "lw.sort(x)",
    "where": "lw.where(condition, x, y)",
}


@dataclass(frozen=True, eq=False)
class ArrayValue(WholeArray):
    """An array of an array function. The elements of a matrix are array values too: its rows."""

    cx: ArrayContext
    length: Operand
    like: FrontValue
    """A sample element."""
    columns: tuple[Operand, ...]
    """The IR's array for each number or record of the sample. A sample row has none."""
    span: Span
    bases: frozenset[Hashable] = frozenset()
    """Stand for the memory that this might be a view of, if it were a NumPy array."""
    is_iota: bool = False
    """Whether each element is its own index, so that nothing need be read."""

    @staticmethod
    def of(value: FrontValue) -> ArrayValue:
        """`value`, which the caller knows to be an array."""
        assert isinstance(value, ArrayValue)
        return value

    @property
    def values(self) -> tuple[Value, ...]:
        """The columns of an array that is being defined."""
        return tuple(column for column in self.columns if isinstance(column, Value))

    def get(self, index: Operand, guard: Operand = TRUE) -> FrontValue:
        """Emits the element at `index`, which must be within bounds where `guard` holds."""
        if self.is_iota and isinstance(self.like, Number) and self.like.type is i64 and guard == TRUE:
            return replace(self.like, operand=index)
        return self._read(self.like, iter(self.columns), index, guard)

    def _read(self, like: FrontValue, columns: Iterator[Operand], index: Operand, guard: Operand) -> FrontValue:
        if isinstance(like, ArrayValue):
            rows = tuple(self._index(next(columns), (index,), None, guard) for _ in leaves_in(like))
            return replace(like, columns=rows, bases=self.bases, is_iota=False)
        if isinstance(like, Tuple):
            return Tuple(tuple(self._read(item, columns, index, guard) for item in like.items))
        return self._member(like, next(columns), (), (index,), guard)

    def _member(
        self, like: FrontValue, column: Operand, path: Path, indices: tuple[Operand, ...], guard: Operand
    ) -> FrontValue:
        """Reads a part of an element. An array in a record is a map, so only what is used of it is read."""
        if isinstance(like, Number):
            field = field_at(a.type_of(column).element, path)
            return replace(like, operand=self._index(column, indices, field, guard))
        if isinstance(like, Tuple):
            item, length = _weakest(like.items), Constant(i64, len(like.items))
            return self.cx.array_of(length, lambda i: self._member(item, column, path, (*indices, i), guard))
        if isinstance(like, RecordValue):
            fields = like.fields.items()
            return like.with_parts(self._member(it, column, (*path, name), indices, guard) for name, it in fields)
        return like

    def _index(self, column: Operand, indices: tuple[Operand, ...], field: Field | None, guard: Operand) -> Operand:
        def emit() -> Operand:
            result = Value(field.type if field else a.type_of(column).row)
            self.cx.add(a.Index(self.cx.span, result, column, indices, field, guard))
            return result

        return self.cx.once((column, indices, field, guard), emit)

    @property
    def shape(self) -> tuple[Operand, ...]:
        return (self.length, *(self.like.shape if isinstance(self.like, ArrayValue) else ()))

    @property
    def innermost(self) -> FrontValue:
        return self.like.innermost if isinstance(self.like, ArrayValue) else self.like

    @property
    def element(self) -> Element | None:
        like = self.innermost
        return None if isinstance(like, Literal | Tuple) or getattr(like, "adapts", False) else element_of(like)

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
        help = "make a new array, with `x = x.at[i].set(v)`, `lw.scatter`, `lw.where` or `lw.map`"
        raise cx.refuse("write-to-input", "an array function is pure, so its arrays never change", help)

    def truth(self, cx: TypingContext) -> Operand:
        help = "choose for each element with `lw.where`, combine with `&` and `|`, or test `len(x)` or `lw.any(x)`"
        raise cx.refuse("type-mismatch", "an array is neither true nor false", help)

    def operate(self, cx: TypingContext, op: str, operands: Sequence[FrontValue]) -> FrontValue:
        return self.cx.array_operation(op, operands)

    def join_type(self, cx: TypingContext, values: Sequence[FrontValue]) -> JoinedArray:
        return self.cx.array_join_type(values)


def equivalent_help(name: str) -> str:
    """Gives a help text with our equivalent of the Python or NumPy function of this name, if there is one."""
    return f"write `{_EQUIVALENTS[name]}`" if name in _EQUIVALENTS else ""


def _weakest(samples: Sequence[FrontValue]) -> FrontValue:
    """A sample that says only what holds for all of these, which have one type."""
    first = samples[0]
    if isinstance(first, Number):
        bounds = {getattr(sample, "index_bound", None) for sample in samples}
        bound = bounds.pop() if len(bounds) == 1 else None
        return Number(first.operand, natural=bound is not None, index_bound=bound)
    return first.with_parts(map(_weakest, zip(*(sample.parts for sample in samples), strict=True)))


def element_of(like: FrontValue) -> Element:
    """The type in which a number or a record is an element."""
    if isinstance(like, Literal):
        return f64 if like.is_float else i64
    assert isinstance(like, Number | RecordValue)
    return like.type if isinstance(like, Number) else unbounded(like.record)


def sample_of(cx: ArrayContext, like: FrontValue) -> FrontValue:
    """Gives a sample with the structure of `like`, made of fresh undefined values."""
    if isinstance(like, Number):
        return replace(like, operand=Value(like.type), valid=TRUE)
    if isinstance(like, ArrayValue):
        return ArrayValue(cx, like.length, like.like, (), like.span)
    return like.with_parts([sample_of(cx, part) for part in like.parts])


def column_types(like: FrontValue, outer: tuple[Operand, ...] = ()) -> Iterator[ArrayType]:
    """The type of each of the IR's arrays that make up an array like this."""
    if isinstance(like, ArrayValue):
        yield from column_types(like.like, (*outer, like.length))
    elif isinstance(like, Tuple):
        for item in like.items:
            yield from column_types(item, outer)
    else:
        yield ArrayType.of(element_of(like), outer)


def new_array(cx: ArrayContext, length: Operand, like: FrontValue) -> ArrayValue:
    """An array of elements like this, made of fresh values. The caller emits the operation that defines them."""
    columns = tuple(map(Value, column_types(like, (length,))))
    return ArrayValue(cx, length, like, columns, cx.span, frozenset(columns))


def array_in(cx: ArrayContext, value: Value, bounds: Mapping[Path, Poly]) -> ArrayValue:
    """Gives an array of the IR as a value. `bounds` are those of the indices in its elements."""
    held = a.type_of(value)
    like = from_scalars(cx, held.element, map(Value, leaves_of(held.element)))
    for path, bound in bounds.items():
        like = map_field(like, path, partial(replace, natural=True, index_bound=bound))
    for length in reversed(held.shape):
        like = ArrayValue(cx, length, like, (), cx.span)
    cx.naturals.update(held.shape)
    return replace(ArrayValue.of(like), columns=(value,), bases=frozenset([value]))


def without_literals(cx: ArrayContext, like: FrontValue) -> Any:
    """Replaces the literals of a sample by numbers that may vary. They stay weakly typed, as literals are."""

    def leaf(value: FrontValue) -> FrontValue:
        if isinstance(value, ComplexValue):
            return value.with_parts(map(leaf, value.parts))
        if not isinstance(value, Literal):
            return value
        if isinstance(value.value, float):
            return python_float(Value(cx.python_float))
        return Number(Value(i64), value.value >= 0, (value.value, value.value), adapts=True)

    return map_sample(like, leaf)


def leaves_in(like: FrontValue) -> Iterator[FrontValue]:
    """The numbers and records of a sample, each of which has an array of its own in the IR."""
    if isinstance(like, ArrayValue | Tuple):
        for part in [like.like] if isinstance(like, ArrayValue) else like.items:
            yield from leaves_in(part)
    else:
        yield like


def extents_in(like: FrontValue) -> list[Operand]:
    """The lengths of all arrays in a sample, outermost first."""
    if isinstance(like, ArrayValue):
        return [like.length, *extents_in(like.like)]
    return [extent for part in like.parts for extent in extents_in(part)]


def map_sample(
    like: FrontValue, leaf: Callable[[Any], FrontValue] | None = None, extents: Iterator[Operand] | None = None
) -> Any:
    """Copies a sample, with `leaf` applied to each number or record, and lengths taken from `extents`."""
    if isinstance(like, ArrayValue):
        length = like.length if extents is None else next(extents)
        return replace(like, length=length, like=map_sample(like.like, leaf, extents), columns=())
    if isinstance(like, Tuple):
        return Tuple(tuple(map_sample(item, leaf, extents) for item in like.items))
    return like if leaf is None else leaf(like)


def array_argument(cx: TypingContext, value: FrontValue, role: str) -> ArrayValue:
    if not isinstance(value, ArrayValue):
        help = "`lw.zip` makes one array of several" if value.holds_arrays else ""
        raise cx.refuse("type-mismatch", f"{role} must be an array, not {value.describe()}", help)
    return value
