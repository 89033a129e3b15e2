"""Appends operations to a list, folding what is constant."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Concatenate, ParamSpec

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import OPERATORS, fold
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.types import Scalar, boolean, i64
from lanewise.ir.values import FALSE, TRUE, Constant, Operand, Value, constant
from lanewise.ir.walk import operands_of

P = ParamSpec("P")


class Builder:
    """New operations get `span`, and go to the end of `ops`."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.ops: list[n.Op] = []

    def add(self, op: n.Op) -> None:
        self.ops.append(op)

    def add_value(
        self, node: Callable[Concatenate[Span, Value, P], n.Op], scalar: Scalar, /, *args: P.args, **kwargs: P.kwargs
    ) -> Value:
        """Adds an operation that has one result, of type `scalar`, and gives that result."""
        self.add(node(self.span, result := Value(scalar), *args, **kwargs))
        return result

    def load(self, place: n.Place) -> Value:
        return self.add_value(n.Load, place.field.type, place)

    def add_if(self, condition: Operand, ops: Iterable[n.Op] = (), exit: n.Exit | None = None) -> None:
        """Adds a branch with no results and no other side. It ends in `exit`, or else goes on."""
        then = n.Region(tuple(ops), exit or n.Yield(self.span))
        self.add(n.If(self.span, (), condition, then, n.Region((), n.Yield(self.span))))

    def splice(self, region: n.Region) -> tuple[Operand, ...]:
        """Adds the operations of `region`, and gives the values of its exit."""
        for op in region.ops:
            self.add(op)
        return operands_of(region.exit)

    def prim(self, op: str, *args: Operand | int | float, to: Scalar | None = None) -> Operand:
        """A Python number takes the type that its place calls for. `to` is for `convert` and `bitcast`."""
        operands, result = typed_operands(op, args, to)
        if (known := simplified(op, operands, result)) is not None:
            return known
        return self.add_value(n.Prim, result, op, operands)

    def fold(self, op: str, first: Operand, *others: Operand) -> Operand:
        return reduce(partial(self.prim, op), others, first)

    def convert(self, operand: Operand, to: Scalar) -> Operand:
        return operand if operand.type is to else self.prim("convert", operand, to=to)

    def thread_index(self, block: Sequence[int], axis: int) -> Operand:
        return Constant(i64, 0) if block[axis] == 1 else self.add_value(n.Coordinate, i64, "thread_idx", axis)

    def thread_rank(self, block: Sequence[int]) -> Operand:
        """The thread's number within its block."""
        rank = self.thread_index(block, 2)
        for axis in (1, 0):
            rank = self.prim("add", self.prim("mul", rank, block[axis]), self.thread_index(block, axis))
        return rank

    def lane_index(self, block: Sequence[int], width: int) -> Operand:
        """The thread's place within its tile or warp of `width` lanes."""
        within_row = block[0] % width == 0
        return self.prim("mod", self.thread_index(block, 0) if within_row else self.thread_rank(block), width)


def typed_operands(
    op: str, args: Sequence[Operand | int | float], to: Scalar | None
) -> tuple[tuple[Operand, ...], Scalar]:
    """`args` with each Python number as a constant of the type that its place calls for, and the result's type."""
    intrinsic = INTRINSICS[op]
    slots = list(zip(intrinsic.params, args, strict=True))
    generic = next((arg.type for slot, arg in slots if slot == "T" and not isinstance(arg, int | float)), i64)
    operands = tuple(
        constant(generic if slot == "T" else slot, arg) if isinstance(arg, int | float) else arg for slot, arg in slots
    )
    result = generic if intrinsic.result == "T" else intrinsic.result or to
    assert result is not None
    return operands, result


def simplified(op: str, args: tuple[Operand, ...], result: Scalar) -> Operand | None:
    """What `op` gives, if that is a constant or one of `args`. Float arithmetic is only folded whole."""
    constants = [arg for arg in args if isinstance(arg, Constant)]
    if op in ("convert", "bitcast") and args[0].type is result:
        return args[0]
    if len(constants) == len(args) and (op in OPERATORS or op in ("convert", "bitcast")):
        folded = fold(op, constants, result)
        # A Python float cannot carry the payload of a NaN.
        return None if op == "bitcast" and folded.value != folded.value else folded
    if op == "select":
        if isinstance(args[0], Constant):
            return args[1] if args[0].value else args[2]
        return args[1] if args[1] == args[2] else args[0] if args[1:] == (TRUE, FALSE) else None
    if len(args) != 2 or not constants or result.is_float:
        return None
    known, on_right = constants[0], constants[0] is args[1]
    other = args[0] if on_right else args[1]
    if result is boolean:
        if op in ("and", "or"):
            return other if known.value == (op == "and") else known
    elif known.value == 0:
        if op in ("add", "or", "xor") or (on_right and op in ("sub", "shl", "shr")):
            return other
        if op in ("mul", "and"):
            return known
    elif known.value == 1:
        if op == "mul" or (on_right and op == "floordiv"):
            return other
        if on_right and op == "mod":
            return Constant(result, 0)
    return None
