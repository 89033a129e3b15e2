"""Emits conversions between number types. None gives poison, and none calls a compiler's run-time library."""

from __future__ import annotations

from lanewise.codegen.llvm.emit.writer import Reg, Writer, element_of, literal
from lanewise.codegen.llvm.values.warp import WarpState
from lanewise.ir.types import Scalar, bf16, boolean, f16, f32, f64


def convert(warp: WarpState, a: Reg, source: Scalar, to: Scalar) -> Reg:
    out, element = warp.out, element_of(to)
    if source is to:
        return a
    if source is bf16:
        return convert(warp, out.cast("bitcast", out.binary("shl", out.cast("zext", a, "i32"), 16), "float"), f32, to)
    if source is f16:
        return convert(warp, _from_f16(warp, a), f32, to)
    if to is boolean:
        return out.binary("fcmp une" if source.is_float else "icmp ne", a, 0)
    if to in (f16, bf16):
        single = _to_odd_f32(warp, a, source)
        return _to_f16(warp, single) if to is f16 else _to_bf16(out, single)
    if not source.is_float:
        if to.is_float:
            return out.cast("sitofp" if source.is_signed else "uitofp", a, element)
        return out.resize(a, element, source.is_signed)
    if to.is_float:
        return out.cast("fpext" if to is f64 else "fptrunc", a, element)
    # We clamp with selects, because LLVM's saturating conversion is compiled lane by lane on x86.
    floor = out.select(out.binary("fcmp ogt", a, to.lowest), a, to.lowest)
    if to.bits <= 16:
        # Both ends are exact floats, so no comparison has to be narrowed to the result's width.
        clamped = out.select(out.binary("fcmp olt", floor, to.highest), floor, to.highest)
        clamped = out.select(out.binary("fcmp ord", a, 0), clamped, 0) if to.is_signed else clamped
        return out.cast("trunc", out.cast("fptosi", clamped, "i32"), element)
    whole = out.cast("fptosi" if to.is_signed else "fptoui", floor, element)
    whole = out.select(out.binary("fcmp oge", a, to.highest + 1), to.highest, whole)
    return out.select(out.binary("fcmp ord", a, 0), whole, 0)


def _to_odd_f32(warp: WarpState, a: Reg, source: Scalar) -> Reg:
    """Converts to f32 with rounding to odd, so that a second rounding to 16 bits equals a single direct rounding."""
    out = warp.out
    if source is f32 or source.bits < 32:
        return convert(warp, a, source, f32)
    if source.is_integer and source.bits == 64:
        magnitude = out.call(a.type, "llvm.abs", a, "i1 false") if source.is_signed else a
        sticky = out.binary("and", out.binary("or", a, out.binary("add", out.binary("and", a, 0x7FF), 0x7FF)), ~0x7FF)
        a = out.select(out.binary("icmp uge", magnitude, 1 << 53), sticky, a)
    exact = convert(warp, a, source, f64)
    near = out.cast("fptrunc", exact, "float")
    back = out.cast("fpext", near, "double")
    overshot = out.binary("fcmp ogt", out.call(back.type, "llvm.fabs", back), out.call(back.type, "llvm.fabs", exact))
    bits = out.binary("sub", out.cast("bitcast", near, "i32"), out.cast("zext", overshot, "i32"))
    bits = out.binary("or", bits, out.cast("zext", out.binary("fcmp one", back, exact), "i32"))
    return out.cast("bitcast", bits, "float")


def _round_off(out: Writer, bits: Reg, dropped: int) -> Reg:
    """Shifts right by `dropped` bits, rounding to nearest with ties to even."""
    odd = out.binary("and", out.binary("lshr", bits, dropped), 1)
    return out.binary("lshr", out.binary("add", out.binary("add", bits, (1 << (dropped - 1)) - 1), odd), dropped)


def _to_bf16(out: Writer, a: Reg) -> Reg:
    bits = out.cast("bitcast", a, "i32")
    quiet = out.binary("or", out.binary("lshr", bits, 16), 0x40)
    return out.cast("trunc", out.select(out.binary("fcmp uno", a, 0), quiet, _round_off(out, bits, 16)), "i16")


def _from_f16(warp: WarpState, a: Reg) -> Reg:
    out = warp.out
    if warp.machine.converts_f16:
        return out.cast("fpext", out.cast("bitcast", a, "half"), "float")
    wide = out.cast("zext", a, "i32")
    moved = out.binary("shl", out.binary("and", wide, 0x7FFF), 13)
    finite = out.cast("bitcast", out.binary("fmul", out.cast("bitcast", moved, "float"), 2.0**112), "i32")
    magnitude = out.select(out.binary("icmp uge", moved, 0x7C00 << 13), out.binary("or", moved, 0x7F800000), finite)
    sign = out.binary("shl", out.binary("and", wide, 0x8000), 16)
    return out.cast("bitcast", out.binary("or", magnitude, sign), "float")


def _to_f16(warp: WarpState, a: Reg) -> Reg:
    out = warp.out
    if warp.machine.converts_f16:
        return out.cast("bitcast", out.cast("fptrunc", a, "half"), "i16")
    magnitude = out.call(a.type, "llvm.fabs", a)
    normal = _round_off(out, out.binary("sub", out.cast("bitcast", magnitude, "i32"), 112 << 23), 13)
    # After adding 0.5, the last bit of the f32 is worth the smallest f16, so the addition does the rounding.
    subnormal = out.cast("bitcast", out.binary("fadd", magnitude, 0.5), "i32")
    bits = out.select(out.binary("fcmp olt", magnitude, 2.0**-14), subnormal, normal)
    bits = out.select(out.binary("fcmp oge", magnitude, 65536.0), 0x7C00, bits)
    bits = out.cast("trunc", out.select(out.binary("fcmp uno", a, 0), literal(bits.type, 0x7E00), bits), "i16")
    sign = out.cast("trunc", out.binary("lshr", out.cast("bitcast", a, "i32"), 16), "i16")
    return out.binary("or", bits, out.binary("and", sign, 0x8000))
