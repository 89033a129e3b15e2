"""Gives each comparison and each commutative operation one spelling, so that later passes need to know only that one.

- The only orders are `lt` and `le`. A constant bounds an integer as in `low <= i` and `i < high`.
- A comparison of integers is never negated, and neither is a conjunction of them.
- A constant is the last operand of a commutative operation on integers, and other operands come in order of definition.
- `i - i // n * n` is `i % n`, if `n` cannot be zero.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.types import boolean
from lanewise.ir.values import Constant, Operand

Spelling: TypeAlias = tuple[str, tuple[Operand, ...]]

_MIRRORED = {"gt": "lt", "ge": "le"}
_NEGATED = {"lt": "ge", "le": "gt", "eq": "ne", "ne": "eq"}
_COMMUTATIVE = frozenset("add mul min max and or xor eq ne".split())
_MAX_DEPTH = 4


class Canonicalizer:
    def __init__(self, prims: Mapping[Operand, n.Prim], order: Mapping[Operand, int], nonzero: Container[Operand]):
        """`prims` are the canonical operations so far. `order` numbers the values as they are defined."""
        self.prims, self.order, self.nonzero = prims, order, nonzero

    def spelling(self, op: str, args: tuple[Operand, ...], negate: Callable[[Operand], Operand]) -> Spelling:
        """`negate` emits the negation of a boolean."""
        if op == "not" and self._negates_freely(args[0], _MAX_DEPTH):
            inner = self.prims[args[0]]
            if inner.op in ("and", "or"):
                op, args = "or" if inner.op == "and" else "and", tuple(map(negate, inner.args))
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
                    is_nonzero = divisor.value != 0 if isinstance(divisor, Constant) else divisor in self.nonzero
                    return divisor if is_nonzero else None
        return None
