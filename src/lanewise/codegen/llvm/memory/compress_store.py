"""Stores the values of the active lanes at consecutive addresses, as a filter does, without a scatter."""

from __future__ import annotations

from lanewise.codegen.llvm.emit.writer import I32, I64, Reg, Type, literal, literals, zero
from lanewise.codegen.llvm.values.warp import WarpState


def compress_store(warp: WarpState, value: Reg, address: Reg, tag: str) -> None:
    """Stores the active lanes of `value` one after another, starting at `address`."""
    out, machine, size = warp.out, warp.machine, value.type.bits // 8
    if machine.has("avx512f") and (size >= 4 or machine.has("avx512vbmi2")):
        _with_avx512(warp, value, address, tag)
    elif machine.has("avx2") and size == 4 and warp.width >= 8:
        _with_avx2(warp, value, address, tag)
    else:
        held, cursor = out.temporary(value), out.temporary(address)
        with out.for_each_lane(warp.mask.reg) as lane:
            address = out.get(cursor)
            out.emit("store ", out.get(out.lane_of(held, lane)), ", ", address, f", align {size}{tag}")
            out.put(cursor, out.gep(address, size))


def _with_avx512(warp: WarpState, value: Reg, address: Reg, tag: str) -> None:
    """Compresses in a register and then stores, since `compressstore` takes hundreds of cycles on some processors."""
    out, size = warp.out, value.type.bits // 8
    length = min(64 // size, warp.width)
    for first in range(0, warp.width, length):
        part, mask = (out.shuffle(reg, range(first, first + length)) for reg in (value, warp.mask.reg))
        count = out.popcount(out.resize(out.bits(mask), "i64", signed=False))
        packed = out.call(part.type, "llvm.experimental.vector.compress", part, mask, zero(part.type))
        wanted = _lanes_below(warp, count, length)
        out.call_void("llvm.masked.store", packed, address.aligned(size), wanted, suffix=tag)
        address = out.gep(address, count, value.type.element)


def _with_avx2(warp: WarpState, value: Reg, address: Reg, tag: str) -> None:
    """Compresses eight lanes at a time, and avoids AVX2's masked stores, which can be very slow.

    Each group is stored as a whole vector, whose unused tail the next store overwrites. So that nothing is written past
    the end, the last eight values are collected in `tail` and stored together. Only a total of under eight needs a
    mask.
    """
    out, lanes, dummy = warp.out, literals("i32", range(8)), warp.dummy
    active = out.resize(out.bits(warp.mask.reg), "i64", signed=False)
    last_start = out.binary("sub", out.popcount(active), 8)
    before, tail = literal(I64, 0), zero(Type(value.type.element, 8))
    for first in range(0, warp.width, 8):
        bits = out.binary("and", out.binary("lshr", active, first), 255)
        packed = _packed_by_table(warp, out.shuffle(value, range(first, first + 8)), bits)
        place = out.select(out.binary("icmp slt", before, last_start), out.gep(address, before, "i32"), dummy)
        out.emit("store ", packed, ", ", place, f", align 4{tag}")
        count = out.popcount(bits)
        rotation = out.binary("add", lanes, out.splat(out.resize(count, "i32"), 8))
        tail = _permuted(warp, out.select(_lanes_below(warp, count, 8), packed, tail), rotation)
        before = out.binary("add", before, count)
    place, done = out.gep(address, last_start, "i32"), out.fresh("copied")
    with out.when(out.binary("icmp sge", last_start, 0), then=done):
        out.emit("store ", tail, ", ", place, f", align 4{tag}")
    wanted = out.invert(_lanes_below(warp, out.binary("mul", last_start, -1), 8))
    out.call_void("llvm.masked.store", tail, place.aligned(4), wanted, suffix=tag)
    out.fall_into(done)


def _lanes_below(warp: WarpState, count: Reg, length: int) -> Reg:
    out = warp.out
    return out.binary("icmp slt", literals("i32", range(length)), out.splat(out.resize(count, "i32"), length))


def _packed_by_table(warp: WarpState, part: Reg, bits: Reg) -> Reg:
    """Moves the lanes set in `bits` to the front of `part`.

    For each 8-bit mask, a table lists its set lanes in the 4-bit fields of one word.
    """
    out = warp.out
    sources = ([lane for lane in range(8) if mask >> lane & 1] for mask in range(256))
    words = ", ".join(f"i32 {sum(lane << 4 * at for at, lane in enumerate(lanes))}" for lanes in sources)
    out.declarations.add(f"@compress_table = private constant [256 x i32] [{words}]")
    word = out.op(I32, "load i32, ", out.gep(Reg(Type("ptr"), "@compress_table"), bits, "i32"))
    return _permuted(warp, part, out.binary("lshr", out.splat(word, 8), literals("i32", range(0, 32, 4))))


def _permuted(warp: WarpState, part: Reg, picks: Reg) -> Reg:
    """Permutes eight 32-bit lanes. Only the low three bits of each element of `picks` are used."""
    out = warp.out
    moved = out.call(picks.type, "llvm.x86.avx2.permd", out.cast("bitcast", part, "i32"), picks)
    return out.cast("bitcast", moved, part.type.element)
