"""Sizes as users write them: names, arithmetic on them, and the comparisons that make up `requires`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from types import FrameType
from typing import Any, NoReturn

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import Annotation
from lanewise.logic.poly import Constraint, Poly, Relation


def _arithmetic(symbol: str, combine: Callable[[Poly, Poly], Poly], *, swap: bool = False) -> Callable[..., Size]:
    def method(self: Size, other: object) -> Any:
        if (operand := as_size(other)) is None:
            return NotImplemented
        left, right = (operand, self) if swap else (self, operand)
        if symbol in ("//", "%") and right.poly.constant == 0:
            raise ArgumentError("bad-setting", f"{left} {symbol} {right}", "a divisor that is not 0", "0")
        return Size(combine(left.poly, right.poly), f"{left._grouped()} {symbol} {right._grouped()}")

    return method


def _comparison(relation: Relation) -> Callable[..., Any]:
    def method(self: Size, other: object) -> Any:
        if (right := as_size(other)) is None:
            return NotImplemented
        return Requirement(Constraint(self.poly, relation, right.poly, f"{self} {relation} {right}"))

    return method


class Size:
    """A size or an expression of sizes. As an annotation, `lw.Size[k]` is an integer parameter that binds `k`."""

    __slots__ = ("poly", "text")

    def __init__(self, poly: Poly, text: str) -> None:
        self.poly = poly
        self.text = text

    def __class_getitem__(cls, size: object) -> SizeSpelling:
        return SizeSpelling(size)

    def _grouped(self) -> str:
        return f"({self.text})" if " " in self.text else self.text

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.poly)

    def __truediv__(self, other: object) -> NoReturn:
        help = "write `a // b` to round down, or `lw.cdiv(a, b)` to round up"
        raise ArgumentError("bad-setting", self.text, "arithmetic on whole numbers", "`/`", help)

    __rtruediv__ = __truediv__
    __add__, __radd__ = _arithmetic("+", Poly.__add__), _arithmetic("+", Poly.__add__, swap=True)
    __sub__, __rsub__ = _arithmetic("-", Poly.__sub__), _arithmetic("-", Poly.__sub__, swap=True)
    __mul__, __rmul__ = _arithmetic("*", Poly.__mul__), _arithmetic("*", Poly.__mul__, swap=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//", Poly.__floordiv__), _arithmetic("//", Poly.__floordiv__, swap=True)
    __mod__, __rmod__ = _arithmetic("%", Poly.__mod__), _arithmetic("%", Poly.__mod__, swap=True)
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")


@dataclass(frozen=True, eq=False)
class SizeSpelling(Annotation):
    """The annotation `lw.Size[k]`."""

    size: object


@dataclass(frozen=True, eq=False)
class Batch:
    """What `lw.batch(n)` gives."""

    size: object


@dataclass(frozen=True)
class Requirement:
    """A comparison of sizes, for the setting `requires`."""

    constraint: Constraint

    def __bool__(self) -> bool:
        # Dicts and lists compare sizes, so `==` must give a truth value. Anything else is refused, since Python would
        # silently drop the first half of `0 < n < 5`.
        left, relation, right = self.constraint.left, self.constraint.relation, self.constraint.right
        if relation in ("==", "!=") and left.constant is None and right.constant is None:
            return (left == right) == (relation == "==")
        raise self._used_as_truth(sys._getframe(1))

    def _used_as_truth(self, caller: FrameType) -> ArgumentError:
        from dis import opname

        # A built-in function has no frame, so its caller is found in the middle of a call, and not of a jump.
        if "CALL" in opname[caller.f_code.co_code[caller.f_lasti]]:
            got = "a size, which has no value until a call"
            help = "on sizes, write `lw.min(a, b)` or `lw.max(a, b)`"
            expected = "numbers for a function of Python that compares, such as `min` or `max`"
            return ArgumentError("bad-setting", str(self.constraint), expected, got, help)
        expected = "a comparison of sizes that stands alone in `requires`"
        help = (
            "a size has no value until a call, so `if`, `and`, `or` and chained comparisons do not work on it: "
            "list each comparison by itself, or choose with `lw.min` or `lw.max`"
        )
        return ArgumentError("bad-setting", str(self.constraint), expected, "one used as true or false", help)

    def __repr__(self) -> str:
        return str(self.constraint)


def as_size(value: object) -> Size | None:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return Size(Poly.of(int(value)), str(value))
    return value if isinstance(value, Size) else None


def size(name: str) -> Any:
    """A named size. Two sizes with one name are the same size."""
    if not isinstance(name, str) or not name.isidentifier():
        raise ArgumentError("bad-setting", "name", "an identifier", repr(name), help='for several, `lw.sizes("n m")`')
    return Size(Poly.of(name), name)


def sizes(names: str) -> tuple[Any, ...]:
    """Several sizes, from names separated by spaces or commas."""
    return tuple(size(name) for name in names.replace(",", " ").split())


UNKNOWN = "?"
"""The prefix of the name of a size that `some` declares."""


def some(size: Any) -> Any:
    """In an array function's result: a size that is known only afterwards. The rest of the result may name it."""
    if not isinstance(size, Size) or size.poly.name is None:
        raise ArgumentError("bad-setting", "size", "a name from `lw.size`", repr(size))
    return Size(Poly.of(UNKNOWN + size.poly.name), f"some({size})")


def batch(size: Any) -> Any:
    """As an array's first axis: any number of leading axes, taken as one of this size."""
    return Batch(size)


def cdiv(a: Any, b: Any) -> Any:
    """`a / b` rounded up, for a positive `b`: on sizes, on integers, and in compiled code."""
    quotient = (a + b - 1) // b
    return Size(quotient.poly, f"cdiv({a}, {b})") if isinstance(quotient, Size) else quotient


def extreme(op: str, values: Sequence[object]) -> Size | int | None:
    """`lw.min` or `lw.max` outside compiled code. None unless it is given several sizes or whole numbers."""
    given = [size for value in values if (size := as_size(value)) is not None]
    if not 1 < len(given) == len(values):
        return None
    poly = reduce(Poly.minimum if op == "min" else Poly.maximum, (size.poly for size in given))
    has_sizes = any(isinstance(value, Size) for value in values)
    return Size(poly, f"{op}({', '.join(map(str, given))})") if has_sizes else poly.constant
