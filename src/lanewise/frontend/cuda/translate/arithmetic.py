"""C's arithmetic, in the IR's primitives.

Each integer gets a range as it is made, so that arithmetic which cannot wrap is marked exact, and a division whose
operands cannot be negative is the IR's own. When a kernel is only checked, its arguments are unknown, and nearly any
index could overflow for some of them. So an overflow that needs something unknown is then taken not to happen: in
signed arithmetic, where it is undefined, and in unsigned arithmetic on values that were not made by subtracting.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Hashable
from dataclasses import replace

from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.translate.values import Result
from lanewise.ir import nodes as n
from lanewise.ir.builder import simplified, typed_operands
from lanewise.ir.kernel import MAX_BLOCK_THREADS
from lanewise.ir.prim_ranges import MAY_WRAP, full_range, unwrapped_range
from lanewise.ir.structured import StructuredBuilder
from lanewise.ir.types import SCALARS, Scalar, boolean, i32, i64, u8
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.logic import ranges
from lanewise.logic.ranges import Range

_LINEAR = ("add", "sub", "mul", "neg")
_MAY_GO_NEGATIVE = ("sub", "neg", "not")
_HASH_CONSTANT = 1 << 20
"""Arithmetic with a constant this large is likely to be a hash, which is meant to wrap."""
_MAX_DEPTH = 12


class Arithmetic(StructuredBuilder[Result], ABC):
    def __init__(self, span: Span, running: bool) -> None:
        super().__init__(span)
        self.running = running
        self.ranges: dict[Operand, Range] = {}
        self.definitions: dict[Operand, n.Prim] = {}
        self.natural: dict[Operand, bool] = {}
        """Whether a value is taken not to be negative, nor to be a negative number that has wrapped."""
        self.closed: set[Operand] = set()
        """Values that are computed from nothing unknown, so that an overflow in them is real."""
        self._made: dict[Hashable, Value] = {}

    def range_of(self, operand: Operand) -> Range:
        if isinstance(operand, Constant) and not operand.type.is_float:
            return int(operand.value), int(operand.value)
        return self.ranges.get(operand) or full_range(operand.type)

    def is_natural(self, operand: Operand) -> bool:
        low, high = self.range_of(operand)
        if low >= 0 and high < 1 << (operand.type.bits - 1):
            return True
        if self.running or isinstance(operand, Constant):
            return False
        return self.natural.get(operand, not operand.type.is_signed)

    def prim(self, op: str, *args: Operand | int | float, to: Scalar | None = None) -> Operand:
        operands, scalar = typed_operands(op, args, to)
        if (known := simplified(op, operands, scalar)) is not None:
            return known
        if (made := self._made.get((op, operands, scalar))) is not None and self.visible(made):
            return made
        prim = n.Prim(self.span, Value(scalar), op, operands)
        if not scalar.is_float:
            spans = [self.range_of(operand) for operand in operands]
            span = ranges.hull(spans[1], spans[2]) if op == "select" else unwrapped_range(prim, spans)
            if span is not None:
                fits = ranges.within(span, full_range(scalar))
                if fits and span[0] == span[1]:
                    return constant(scalar, span[0])
                is_natural = not self.running and op not in _MAY_GO_NEGATIVE and all(map(self.is_natural, operands))
                if is_closed := all(map(self._is_closed, operands)):
                    self.closed.add(prim.result)
                if fits or (not is_closed and self._is_taken_to_fit(prim, is_natural)):
                    self.ranges[prim.result] = ranges.intersect(span, full_range(scalar))
                    prim = replace(prim, exact=op in MAY_WRAP)
                self.natural[prim.result] = is_natural and prim.result in self.ranges
        self.add(prim)
        self.definitions[prim.result] = prim
        self._made[op, operands, scalar] = prim.result
        return prim.result

    def _is_closed(self, operand: Operand) -> bool:
        is_small = ranges.magnitude(self.range_of(operand)) <= MAX_BLOCK_THREADS
        return is_small or isinstance(operand, Constant) or operand in self.closed

    def _is_taken_to_fit(self, prim: n.Prim, is_natural: bool) -> bool:
        if self.running or prim.result.type.bits < 32 or _is_hashing(prim):
            return False
        if prim.op == "shl":
            return is_natural and self.range_of(prim.args[1])[1] <= 16
        if prim.op == "convert":
            return is_natural
        return (prim.op in _LINEAR or prim.op == "floordiv") and (is_natural or prim.result.type.is_signed)

    def convert(self, operand: Operand, to: Scalar) -> Operand:
        given = operand.type
        if given is to:
            return operand
        if (source := self.definitions.get(operand)) and source.op == "convert":
            original = source.args[0]
            fits = (
                given.is_integer
                and original.type.is_integer
                and ranges.within(self.range_of(original), full_range(given))
            )
            if fits or _holds(given, original.type):
                return self.convert(original, to)
        if to is boolean:
            wide = self.convert(operand, given.computed)
            return self.prim("ne", wide, 0)
        if not self.running and given.kind == "unsigned" and to.is_signed and to.bits == given.bits >= 32:
            return self._unwrapped(operand, to, 0)
        return self.prim("convert", operand, to=to)

    def bitcast(self, operand: Operand, to: Scalar) -> Operand:
        if operand.type is to:
            return operand
        if to is boolean:
            return self.convert(self.bitcast(operand, u8), to)
        if not (operand.type.is_float or to.is_float):
            return self.prim("convert", operand, to=to)
        if (source := self.definitions.get(operand)) and source.op == "bitcast":
            return self.bitcast(source.args[0], to)
        return self.prim("bitcast", operand, to=to)

    def index(self, operand: Operand) -> Operand:
        """An integer that is added to a pointer, as an i64."""
        if operand.type.bits < 32 or self.running:
            return self.convert(operand, i64)
        return self.convert(self.convert(operand, SCALARS[f"i{operand.type.bits}"]), i64)

    def _unwrapped(self, operand: Operand, to: Scalar, depth: int) -> Operand:
        """Computes sums and products again in the signed type `to`. Only an overflow can tell the difference."""
        prim = self.definitions.get(operand)
        if prim is not None and not prim.exact and depth < _MAX_DEPTH and not _is_hashing(prim):
            if prim.op in _LINEAR:
                return self.prim(prim.op, *(self._unwrapped(arg, to, depth + 1) for arg in prim.args))
            if prim.op == "convert" and prim.args[0].type.is_signed:
                return self.convert(prim.args[0], to)
        return self.prim("convert", operand, to=to)

    def in_32_bits(self, operand: Operand, depth: int = 0) -> Operand | None:
        """The low half of an i64 that is a sum of products of 32-bit values. None for any other."""
        if ranges.within(self.range_of(operand), full_range(i32)) or operand.type.bits <= 32:
            return self.convert(operand, i32)
        prim = self.definitions.get(operand)
        if prim is None or depth > _MAX_DEPTH or not (prim.op in _LINEAR or prim.op == "convert"):
            return None
        if prim.args[0].type.is_float or (prim.op == "convert" and prim.args[0].type.bits > 32):
            return None
        parts = [part for arg in prim.args if (part := self.in_32_bits(arg, depth + 1)) is not None]
        if len(parts) < len(prim.args):
            return None
        return parts[0] if prim.op == "convert" else self.prim(prim.op, *parts)

    def check(self, code: n.CheckCode, conditions: list[Operand], message: n.Message) -> Operand:
        open_conditions = tuple(c for c in conditions if not (isinstance(c, Constant) and c.value))
        if not open_conditions:
            return conditions[0]
        return self.add_value(n.Check, boolean, code, open_conditions, message)

    def binary(self, name: str, a: Operand, b: Operand) -> Operand:
        """`name` is a primitive's, but `div` and `mod` are C's. `b` is converted to the type of `a`."""
        scalar = a.type
        if scalar is boolean and name in ("eq", "ne", "and", "or", "xor"):
            return self.prim(name, a, self.convert(b, boolean))
        wide = i32 if scalar is boolean else scalar.computed
        a, b = self.convert(a, wide), self.convert(b, wide)
        if name in ("div", "mod") and wide.is_integer:
            result = self._divided(a, b, name == "div")
        elif name in ("and", "or", "xor") and (bits := self._booleans(a, b)):
            result = self.convert(self.prim(name, *bits), wide)
        elif name == "ne" and b == Constant(wide, 0) and (bits := self._booleans(a, a)):
            # The checks of masks must see a vote, which is passed as an int, as the test that it was made from.
            result = bits[0]
        else:
            result = self.prim(name, a, b)
        return result if result.type is boolean else self.convert(result, scalar)

    def _booleans(self, a: Operand, b: Operand) -> list[Operand]:
        """The two, if both were booleans: conditions that are joined by `&` say as much as with `&&`."""
        sources = [prim.args[0] for x in (a, b) if (prim := self.definitions.get(x)) and prim.op == "convert"]
        return sources if [source.type for source in sources] == [boolean, boolean] else []

    def _divided(self, a: Operand, b: Operand, wants_quotient: bool) -> Operand:
        prim, name = self.prim, "floordiv" if wants_quotient else "mod"
        if self.running:
            self.check("division-by-zero", [prim("ne", b, 0)], ("divides ", n.Formatted(a), " by zero"))
        if not a.type.is_signed or (self.is_natural(a) and self.is_natural(b)):
            return prim(name, a, b)
        if self.running and not wants_quotient:
            # Where a call shows that neither is negative, only the `mod` is left.
            rest, differ = prim("mod", a, b), prim("xor", prim("lt", a, 0), prim("lt", b, 0))
            return prim("sub", rest, prim("select", prim("and", differ, prim("ne", rest, 0)), b, 0))
        if self.is_natural(b):
            # Raising a negative dividend by `b - 1` makes the floor round towards zero.
            quotient = prim("floordiv", prim("add", a, prim("select", prim("lt", a, 0), prim("sub", b, 1), 0)), b)
        else:
            differ = prim("xor", prim("lt", a, 0), prim("lt", b, 0))
            quotient = prim("floordiv", a, b)
            is_inexact = prim("ne", prim("mul", quotient, b), a)
            quotient = prim("add", quotient, self.convert(prim("and", differ, is_inexact), a.type))
        return quotient if wants_quotient else prim("sub", a, prim("mul", quotient, b))


def _is_hashing(prim: n.Prim) -> bool:
    return prim.result.type.bits == 32 and any(
        isinstance(arg, Constant) and abs(arg.value) > _HASH_CONSTANT for arg in prim.args
    )


def _holds(wide: Scalar, narrow: Scalar) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if wide.is_float or narrow.is_float:
        return wide.is_float and narrow.is_float and wide.bits > narrow.bits
    return ranges.within(full_range(narrow), full_range(wide))
