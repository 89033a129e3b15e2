"""Replaces a gather with two loads and a permutation, where its lanes prove to lie within a short window.

That is so when an image is resized or warped: the column comes from a float, but rises slowly from lane to lane.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.codegen.llvm.emit.writer import I32, Type, Variable, literal
from lanewise.codegen.llvm.memory.addresses import Runs, Scattered
from lanewise.codegen.llvm.memory.masked import MaskedAccess
from lanewise.ir.values import Operand

_LANES, _MAX_SEARCH = 16, 32


def _may_rise_slowly(access: MaskedAccess) -> bool:
    """Whether the last index is a contiguous one that has been scaled, by a float or by a division."""
    warp, pending, is_scaled = access.warp, [access.place.indices[-1]], False
    seen: set[Operand] = set()
    while pending and len(seen) < _MAX_SEARCH:
        if (value := pending.pop()) not in seen and not warp.lockstep.form(value):
            seen.add(value)
            if (op := warp.definitions.get(value)) is None:
                return False
            is_scaled |= op.op == "floordiv" or value.type.is_float
            pending += op.args
    return is_scaled and warp.lockstep.is_uniform(*access.place.indices[:-1])


@contextmanager
def unless_in_windows(access: MaskedAccess, found: Runs | Scattered, loaded: Variable) -> Iterator[None]:
    """Sets `loaded` if each register's lanes are close enough. The `with` body emits the gather."""
    warp, out = access.warp, access.out
    is_possible = warp.machine.has("avx512f") and warp.mask == warp.full and warp.width >= _LANES and access.size == 4
    is_plain = isinstance(found, Scattered) and found.unit == 4 and found.counts.type.bits == 32
    if not (is_possible and is_plain and _may_rise_slowly(access)):
        yield
        return
    assert isinstance(found, Scattered)
    firsts, lanes, done = range(0, warp.width, _LANES), range(warp.width), out.fresh("permuted")
    picks = out.binary("sub", found.counts, out.shuffle(found.counts, [lane - lane % _LANES for lane in lanes]))
    lasts = out.shuffle(picks, [lane | _LANES - 1 for lane in lanes])
    fits = out.binary("and", out.binary("icmp ule", picks, lasts), out.binary("icmp ult", lasts, 2 * _LANES))
    with out.when(out.all(fits), then=done):
        parts, window = [], Type("i32", 2 * _LANES)
        for first in firsts:
            start = out.gep(found.start, out.extract(found.counts, first), "i32")
            bits = out.binary("lshr", literal(I32, -1), out.binary("xor", out.extract(picks, first + _LANES - 1), 31))
            both = access.read(window, start, out.op(window.of("i1"), "bitcast ", bits, f" to {window.of('i1')}"))
            low, high = (out.shuffle(both, range(at, at + _LANES)) for at in (0, _LANES))
            own = out.shuffle(picks, range(first, first + _LANES))
            parts.append(out.call(low.type, "llvm.x86.avx512.vpermi2var.d.512", low, own, high))
        out.put(loaded, out.cast("bitcast", out.concatenate(parts), access.type.element))
    yield
    out.fall_into(done)
