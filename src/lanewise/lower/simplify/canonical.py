"""Gives each comparison and each commutative operation one spelling, so that later passes need to know only that one.

- The only orders are `lt` and `le`. A constant bounds an integer as in `low <= i` and `i < high`.
- A comparison of integers is never negated, and neither is a conjunction of them.
- A constant is the last operand of a commutative operation on integers, and other operands come in order of definition.
- `0 <= i and i < n` is one `in_range`, if `n` is a size.
- `i - i // n * n` is `i % n`, if `n` cannot be zero.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import Constant, Operand, Value

Spelling: TypeAlias = tuple[str, tuple[Operand, ...]]

_MIRRORED = {"gt": "lt", "ge": "le"}
_NEGATED = {"lt": "ge", "le": "gt", "eq": "ne", "ne": "eq"}
_COMMUTATIVE = frozenset("add mul min max and or xor eq ne".split())
_MAX_DEPTH = 4


class Canonicalizer:
    def __init__(self, kernel: Kernel, prims: Mapping[Operand, n.Prim]) -> None:
        """`prims` are the canonical operations so far."""
        self.kernel, self.prims = kernel, prims
        parameters = (*kernel.sizes.values(), *kernel.scalars)
        self.order: dict[Operand, int] = {value: at for at, value in enumerate(parameters)}
        self.sizes: dict[Operand, str] = {value: name for name, value in kernel.sizes.items()}

    def define(self, value: Value) -> None:
        self.order[value] = len(self.order)

    def spelling(self, op: str, args: tuple[Operand, ...], emit: Callable[[Spelling], Operand]) -> Spelling:
        """`emit` adds an operation with a boolean result."""
        if op == "not" and self._negates_freely(args[0], _MAX_DEPTH):
            inner = self.prims[args[0]]
            if inner.op in ("and", "or"):
                op, args = "or" if inner.op == "and" else "and", tuple(emit(("not", (arg,))) for arg in inner.args)
            else:
                op, args = _NEGATED[inner.op], inner.args
        if op in _MIRRORED:
            op, args = _MIRRORED[op], args[::-1]
        if len(args) != 2 or args[0].type.is_float:
            return op, args
        match op, *args:
            case "le", value, Constant(scalar, bound) if bound < scalar.highest:
                return "lt", (value, Constant(scalar, bound + 1))
            case "lt", Constant(scalar, bound), value if bound < scalar.highest:
                return "le", (Constant(scalar, bound + 1), value)
            case "sub", dividend, multiple if divisor := self._divisor(dividend, multiple):
                return "mod", (dividend, divisor)
            case "and", a, b if joined := self._with_range(a, b, emit) or self._with_range(b, a, emit):
                return joined
            case _, a, b if op in _COMMUTATIVE and self._rank(a) > self._rank(b):
                return op, (b, a)
        return op, args

    def _rank(self, operand: Operand) -> float:
        return float("inf") if isinstance(operand, Constant) else self.order.get(operand, -1)

    def _negates_freely(self, condition: Operand, depth: int) -> bool:
        if (op := self.prims.get(condition)) is None or condition.type is not boolean or depth == 0:
            return False
        if op.op in ("and", "or"):
            return all(self._negates_freely(arg, depth - 1) for arg in op.args)
        # With a NaN, `not a < b` differs from `a >= b`.
        return op.op in _NEGATED and not op.args[0].type.is_float

    def _divisor(self, dividend: Operand, multiple: Operand) -> Operand | None:
        """The `n` for which `multiple` is `dividend // n * n`."""
        if (product := self.prims.get(multiple)) is not None and product.op == "mul":
            for quotient, divisor in (product.args, product.args[::-1]):
                if (op := self.prims.get(quotient)) and (op.op, op.args) == ("floordiv", (dividend, divisor)):
                    return divisor if self._is_nonzero(divisor) else None
        return None

    def _is_nonzero(self, operand: Operand) -> bool:
        """A size is, if without it the launch would have no threads."""
        if isinstance(operand, Constant):
            return operand.value != 0
        extents = self.kernel.grid or () if operand in self.sizes else ()
        return any(extent.substitute({self.sizes[operand]: 0}).constant == 0 for extent in extents)

    def _with_range(self, a: Operand, b: Operand, emit: Callable[[Spelling], Operand]) -> Spelling | None:
        """`a and b`, if `b` and one of the conditions in `a` together say that `0 <= i < n`."""
        if (first := self.prims.get(a)) is None or (second := self.prims.get(b)) is None:
            return None
        if first.op != "and":
            return self._range(first, second)
        for part, rest in (first.args, first.args[::-1]):
            if (op := self.prims.get(part)) and (found := self._range(op, second) or self._range(second, op)):
                return "and", (rest, emit(found))
        return None

    def _range(self, low: n.Prim, high: n.Prim) -> Spelling | None:
        if (low.op, high.op) != ("le", "lt") or low.args != (Constant(i64, 0), high.args[0]):
            return None
        return ("in_range", high.args) if high.args[1] in self.sizes else None
