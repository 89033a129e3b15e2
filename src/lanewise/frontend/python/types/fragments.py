"""A fragment: a matrix that is spread over the lanes of a warp. Each lane computes with its own share of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, Number, Numeric, Static
from lanewise.frontend.python.numbers.arithmetic import OPERATOR_NODES, apply
from lanewise.frontend.python.numbers.conversions import common_number, emit_as, numeric
from lanewise.frontend.python.types.handles import whole_warp
from lanewise.ir import nodes as n
from lanewise.ir.matrices import COLUMNS, ROWS, add_matrix_op, demand_shared_by_lanes
from lanewise.ir.types import Scalar
from lanewise.ir.values import Operand, Value
from lanewise.language import names

MAX_ELEMENTS = 8192
"""That is 256 for each of 32 lanes, and a thread of a GPU has no more registers."""


@dataclass(frozen=True, eq=False, repr=False)
class Fragment(FrontValue):
    rows: int
    columns: int
    items: tuple[Number, ...]
    """All have one type."""

    @staticmethod
    def of(cx: TypingContext, rows: int, columns: int, items: Sequence[Numeric]) -> Fragment:
        first = items[0]
        if isinstance(first, Number) and first.is_typed and all(_has_type(item, first.type) for item in items):
            return Fragment(rows, columns, tuple(Number(emit_as(cx, item, first.type)) for item in items))
        like = common_number(cx, items)
        numbers = (Number(emit_as(cx, item, like.type), adapts=like.adapts) for item in items)
        return Fragment(rows, columns, tuple(numbers))

    @property
    def type(self) -> Scalar:
        return self.items[0].type

    @property
    def matrix(self) -> n.Matrix:
        return n.Matrix(self.rows, self.columns, self.type)

    @property
    def scalars(self) -> list[Operand]:
        return [item.operand for item in self.items]

    @property
    def parts(self) -> tuple[FrontValue, ...]:
        return self.items

    def with_parts(self, parts: Iterable[Any]) -> Fragment:
        return replace(self, items=tuple(parts))

    def describe(self) -> str:
        element = self.type if self.items[0].is_typed else "floats" if self.type.is_float else "integers"
        return f"a {self.rows} by {self.columns} fragment of {element}"

    def item(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        help = "use `.map(lambda v, row, column: ...)`, or put it in memory with `warp.store`"
        raise cx.refuse("type-mismatch", "a fragment cannot be indexed, since other lanes hold most of it", help)

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        self.item(cx, index)

    def operate(self, cx: TypingContext, op: str, operands: Sequence[FrontValue]) -> FrontValue | None:
        if op == "matmul":
            raise cx.refuse("type-mismatch", "`@` does not work on fragments", "write `warp.mma(a, b, acc)`")
        if op in (*OPERATOR_NODES.values(), "abs", "min", "max"):
            return on_elements(cx, partial(apply, cx, op), *operands)
        if not hasattr(names, op):
            return None
        return on_elements(cx, lambda *each: cx.call(Static(getattr(names, op)), each), *operands)

    def moved(self, cx: TypingContext, op: n.MatrixOp, rows: int, columns: int, spelling: str) -> Fragment:
        """The result of an operation that gives a fragment of the same type."""
        made = n.Matrix(rows, columns, self.type)
        results = emit(cx, op, [self.matrix, made], self.scalars, spelling)
        return Fragment(rows, columns, tuple(Number(result, adapts=self.items[0].adapts) for result in results))


def _has_type(item: Numeric, scalar: Scalar) -> bool:
    return isinstance(item, Number) and item.is_typed and item.type is scalar


def emit(
    cx: TypingContext, op: n.MatrixOp, matrices: Sequence[n.Matrix], args: Sequence[Operand], spelling: str
) -> tuple[Value, ...]:
    whole_warp(cx.warp_size).demand_usable(cx)
    return add_matrix_op(cx, cx.block, cx.warp_size, op, matrices, args, spelling)


def demand_whole_warp(cx: TypingContext, fragment: Fragment) -> None:
    """Where paths join. If lanes could take different ones, the result would show which elements each holds."""
    add_matrix_op(cx, cx.block, cx.warp_size, "join", [fragment.matrix], (), "lw.fragment")


def demand_shape(cx: TypingContext, rows: int, columns: int, what: str) -> None:
    if min(rows, columns) < 1 or rows % ROWS or (columns % COLUMNS and columns != 1):
        message = f"{what} needs a multiple of {ROWS} rows and of {COLUMNS} columns, not {rows} by {columns}"
        raise cx.refuse("size-mismatch", message, "pad the matrix with zeros in shared memory")
    if rows * max(columns, COLUMNS) > MAX_ELEMENTS:
        message = f"{what} is {rows} by {columns}, and a warp holds {MAX_ELEMENTS:,} elements at most"
        raise cx.refuse("unsupported", message, "give each warp a smaller tile, and loop over the rest")


def has_fragment(*values: FrontValue) -> bool:
    return any(isinstance(value, Fragment) for value in values)


def on_elements(cx: TypingContext, function: Callable[..., FrontValue], *operands: FrontValue) -> Fragment:
    """Numbers and fragments of one column are broadcast."""
    fragments = [operand for operand in operands if isinstance(operand, Fragment)]
    widest = max(fragments, key=lambda fragment: fragment.columns)
    rows, columns = widest.rows, widest.columns
    sides: list[Sequence[FrontValue]] = []
    for operand in operands:
        if isinstance(operand, Fragment):
            if operand.rows != rows or operand.columns not in (1, columns):
                message = f"{widest.describe()} and {operand.describe()} cannot be broadcast together"
                raise cx.refuse("size-mismatch", message)
            whole = operand if operand.columns == columns else operand.moved(cx, "spread_rows", rows, columns, "")
            sides.append(whole.items)
        elif isinstance(operand, Numeric):
            if isinstance(operand, Number):
                demand_shared_by_lanes(cx, operand.operand, "a number that meets a fragment")
            sides.append([operand] * len(widest.items))
        else:
            message = f"a fragment computes with numbers and other fragments, not with {operand.describe()}"
            raise cx.refuse("type-mismatch", message, "`warp.load(view)` makes a fragment of a view")
    results = [numeric(cx, function(*each), "an element of a fragment") for each in zip(*sides, strict=True)]
    return Fragment.of(cx, rows, columns, results)
