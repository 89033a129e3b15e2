"""How a value differs between the active lanes of a warp that runs in lockstep, and how arithmetic changes that.

An integer is a base, which is known only at run time, plus a constant offset for each lane. A target can then do
the arithmetic once, on the base, and tell a contiguous access from a gather.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lanewise.ir import nodes as n
from lanewise.ir.evaluate import OPERATORS, evaluate
from lanewise.ir.kernel import Dim3
from lanewise.ir.types import Scalar, boolean
from lanewise.ir.values import Constant, Operand

NO_BASE = 1 << 62
"""The alignment of a base that is zero."""
MAX_RUNS = 8
"""With more bases than this, a vector is cheaper."""
_MAX_OFFSET = 1 << 24
_MAX_ALIGN = 1 << 30


class LaneForm(NamedTuple):
    """Lane `l` holds `bases[l // run] + offsets[l]`, wrapped to the type. A value with no such form has None."""

    run: int
    offsets: tuple[int, ...]
    align: int = 1
    """A power of two that divides every base."""
    exact: bool = True
    """Computed in 64 bits, `base + offset` equals the value in every active lane: it does not wrap."""

    @property
    def flat_run(self) -> int:
        """The length of the longest aligned runs of lanes in each of which all lanes hold one value."""
        return _flat_run(self.offsets, self.run)

    @property
    def is_uniform(self) -> bool:
        return self.flat_run == len(self.offsets)

    @property
    def step(self) -> int | None:
        """How much each lane's offset exceeds the one before, if that is always the same."""
        steps = {b - a for a, b in pairwise(self.offsets)}
        return steps.pop() if len(steps) == 1 else None

    @property
    def common_power_of_two(self) -> int:
        """A power of two that divides the value in every lane."""
        return min(self.align, _alignment(self.offsets), _MAX_ALIGN)

    def spans(self) -> list[tuple[int, int]]:
        """The lowest and highest offset of each run."""
        runs = (self.offsets[first : first + self.run] for first in range(0, len(self.offsets), self.run))
        return [(min(offsets), max(offsets)) for offsets in runs]

    @property
    def is_steady(self) -> bool:
        """Whether no run can straddle the point where its type wraps, whatever the base."""
        return self.align == NO_BASE or self.within(self.align)

    def within(self, size: int) -> bool:
        """Whether the offsets of each run lie in one aligned stretch of `size` numbers."""
        return all(low // size == high // size for low, high in self.spans())


@cache
def uniform(width: int) -> LaneForm:
    return LaneForm(width, (0,) * width)


def is_index(scalar: Scalar) -> bool:
    return scalar.is_integer and scalar.bits >= 32


def of_constant(operand: Constant, width: int) -> LaneForm:
    if not is_index(operand.type):
        return uniform(width)
    value = int(operand.value)
    if abs(value) < _MAX_OFFSET:
        return LaneForm(width, (value,) * width, NO_BASE)
    return LaneForm(width, (0,) * width, min(_alignment([value]), _MAX_ALIGN))


def thread_divisors(block: Dim3, axis: int) -> tuple[int, int | None]:
    """A thread's index is its rank over the first number, modulo the second unless that is None."""
    below = (1, block[0], block[0] * block[1])[axis]
    return below, block[axis] if any(extent > 1 for extent in block[axis + 1 :]) else None


@cache
def of_thread_index(block: Dim3, axis: int, width: int) -> LaneForm | None:
    below, modulus = thread_divisors(block, axis)
    warps = -(-block[0] * block[1] * block[2] // width)
    index = np.arange(warps * width) // below % (modulus or warps * width)
    for run in _runs(width, width):
        runs = index.reshape(warps, -1, run)
        offsets = runs - runs[:, :, :1]
        if (offsets == offsets[0]).all():
            return LaneForm(run, tuple(offsets[0].ravel().tolist()), _alignment(runs[:, :, 0].ravel().tolist()))
    return None


def join(old: LaneForm | None, new: LaneForm | None, scalar: Scalar) -> LaneForm | None:
    """A form that both fit, with the offsets of `old`."""
    if old is None or new is None or old == new:
        return old and new
    gaps = tuple(b - a for a, b in zip(old.offsets, new.offsets, strict=True))
    run = _flat_run(gaps, min(old.run, new.run))
    if run * MAX_RUNS < len(gaps):
        return None
    align = min(old.align, new.align, _alignment(gaps))
    return LaneForm(run, old.offsets, align, old.exact and new.exact and (scalar.bits == 32 or old.within(align)))


def stepped(start: LaneForm | None, step: LaneForm | None, scalar: Scalar) -> LaneForm | None:
    """The form of a loop's index. It stays in its range, so it does not wrap in active lanes."""
    if start is None or step is None or not step.is_uniform:
        return None
    align = min(start.align, step.align, _alignment(step.offsets[:1]), _MAX_ALIGN)
    exact = start.exact and (scalar.bits == 32 or start.within(align))
    return LaneForm(start.run, start.offsets, align, exact)


def of_prim(op: n.Prim, forms: Sequence[LaneForm | None], width: int) -> LaneForm | None:
    args = [form for form in forms if form is not None]
    if len(args) < len(forms):
        return None
    scalar = op.result.type
    if is_index(scalar) and all(is_index(arg.type) for arg in op.args):
        found = _evaluated(op, args) or _linear(op, args) or _bitwise(op, args)
        if found is not None and (form := _normalised(found, scalar)) is not None:
            return form
    run = min(form.flat_run for form in args)
    if run == width or _splits_between_warps(op.op, args):
        return uniform(width)
    return LaneForm(run, (0,) * width) if is_index(scalar) and run * MAX_RUNS >= width else None


def known_outcomes(name: str, a: LaneForm | None, b: LaneForm | None, scalar: Scalar) -> tuple[int, int]:
    """A bit for each lane in which a comparison may hold, and one for each in which it must."""
    if a is None or b is None:
        return -1, 0
    if a.align == b.align == NO_BASE:
        holds = _bits(evaluate(name, [np.array(form.offsets, scalar.dtype) for form in (a, b)], boolean).tolist())
        return holds, holds
    if name not in ("eq", "ne"):
        return -1, 0
    equal = _bits([(x - y) % min(a.align, b.align) == 0 for x, y in zip(a.offsets, b.offsets, strict=True)])
    return (equal | -1 << len(a.offsets), 0) if name == "eq" else (-1, ~equal & (1 << len(a.offsets)) - 1)


def _bits(truths: Sequence[bool]) -> int:
    return sum(truth << lane for lane, truth in enumerate(truths))


def _evaluated(op: n.Prim, args: list[LaneForm]) -> LaneForm | None:
    """The result, if the arguments are constants in every lane."""
    if any(form.align != NO_BASE for form in args) or not (op.op in OPERATORS or op.op == "convert"):
        return None
    lanes = [np.array(form.offsets, arg.type.dtype) for form, arg in zip(args, op.args, strict=True)]
    offsets = tuple(evaluate(op.op, lanes, op.result.type).tolist())
    return LaneForm(len(offsets), offsets, NO_BASE)


def _linear(op: n.Prim, args: list[LaneForm]) -> LaneForm | None:
    a, b = args[0], args[-1]
    exact = op.exact and a.exact and b.exact
    match op.op:
        case "add" | "sub":
            sign = 1 if op.op == "add" else -1
            offsets = tuple(x + sign * y for x, y in zip(a.offsets, b.offsets, strict=True))
            return LaneForm(min(a.run, b.run), offsets, min(a.align, b.align), exact)
        case "neg":
            return _scaled(a, -1, exact)
        case "mul" if (factor := _literal(op.args[1])) is not None:
            return _scaled(a, factor, exact)
        case "mul" if (factor := _literal(op.args[0])) is not None:
            return _scaled(b, factor, exact)
        case "mul" if a.is_uniform and b.is_uniform:
            return LaneForm(a.run, (0,) * a.run, min(a.common_power_of_two * b.common_power_of_two, _MAX_ALIGN))
        case "min" | "max" if a.is_uniform and b.is_uniform:
            return LaneForm(a.run, (0,) * a.run, min(a.common_power_of_two, b.common_power_of_two))
        case "shl" if (count := _literal(op.args[1])) is not None and 0 <= count < 24:
            return _scaled(a, 1 << count, exact)
        case "convert" | "bitcast" if a.exact or op.result.type.bits <= op.args[0].type.bits:
            return a._replace(exact=exact)
    return None


def _bitwise(op: n.Prim, args: list[LaneForm]) -> LaneForm | None:
    """Operations with a constant that touch only bits which are zero in the base, or only shift those out."""
    a, known = args[0], _literal(op.args[-1])
    if known is None or len(args) != 2 or a.is_uniform:
        return None
    name = op.op
    if name == "shr" and 0 <= known < 24:
        name, known = "floordiv", 1 << known
    elif name == "mod" and known > 0 and known & (known - 1) == 0:
        name, known = "and", known - 1
    if name == "floordiv" and known > 0 and a.align % known == 0 and a.exact:
        return LaneForm(a.run, tuple(offset // known for offset in a.offsets), max(a.align // known, 1))
    if name == "and" and known >= a.align and known & (known + 1) == 0:
        name, known = "mod", known + 1
    if name in ("floordiv", "mod") and known > 0 and a.within(size := min(a.align, _alignment([known]))):
        # No run straddles a multiple of the divisor, so each has one quotient.
        if name == "floordiv":
            return LaneForm(a.run, (0,) * len(a.offsets))
        return LaneForm(a.run, tuple(offset % size for offset in a.offsets), size)
    if name == "and" and 0 <= known < a.align:
        return LaneForm(len(a.offsets), tuple(offset & known for offset in a.offsets), NO_BASE)
    if name == "and" and -a.align <= known < 0:
        return a._replace(offsets=tuple(offset & known for offset in a.offsets))
    if name in ("or", "xor") and 0 <= known < a.align:
        return a._replace(offsets=tuple(x | known if name == "or" else x ^ known for x in a.offsets))
    return None


def _splits_between_warps(name: str, args: list[LaneForm]) -> bool:
    """Whether this comparison has one outcome in all lanes of a warp, as `thread_idx.x < 64` does."""
    if name not in ("lt", "ge", "gt", "le"):
        return False
    lanes, bound = args if name in ("lt", "ge") else args[::-1]
    size = min(lanes.align, bound.align, _alignment(bound.offsets[:1]), _MAX_ALIGN)
    return bound.is_uniform and lanes.run == len(lanes.offsets) and lanes.within(size)


def _scaled(form: LaneForm, factor: int, exact: bool) -> LaneForm:
    align = NO_BASE if form.align == NO_BASE else min(form.align * _alignment([factor]), _MAX_ALIGN)
    return LaneForm(form.run, tuple(offset * factor for offset in form.offsets), align, exact)


def _normalised(form: LaneForm, scalar: Scalar) -> LaneForm | None:
    low, high = min(form.offsets), max(form.offsets)
    if max(-low, high) >= _MAX_OFFSET:
        return None
    if form.align != NO_BASE or low < scalar.lowest:
        form = form._replace(align=min(form.align, _MAX_ALIGN))
    return form._replace(exact=form.is_steady or (form.exact and scalar.bits == 32))


def _literal(operand: Operand) -> int | None:
    return int(operand.value) if isinstance(operand, Constant) else None


def _alignment(numbers: Sequence[int]) -> int:
    return min((number & -number for number in numbers if number), default=NO_BASE)


def _runs(longest: int, width: int) -> list[int]:
    return [run for run in (longest >> shift for shift in range(7)) if run * MAX_RUNS >= width]


def _flat_run(offsets: tuple[int, ...], longest: int) -> int:
    if offsets.count(offsets[0]) == len(offsets):
        return longest
    changes = [lane for lane in range(1, len(offsets)) if offsets[lane] != offsets[lane - 1]]
    return min(longest, _alignment(changes))
