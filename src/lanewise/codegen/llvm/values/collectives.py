"""Emits the collectives that remain after lowering: votes, shuffles, `match_any`, and reductions with a named operator.

All lanes of a warp are in one vector, so these are ordinary vector operations and never have to wait.
"""

from __future__ import annotations

from lanewise.analysis.lockstep.lane_forms import NO_BASE
from lanewise.codegen.llvm.emit.writer import Reg, Type, Writer, literals, zero
from lanewise.codegen.llvm.values.arithmetic import combine
from lanewise.codegen.llvm.values.warp import UniformValue, Vector, WarpState, WarpValue
from lanewise.diagnostics.errors import InternalError
from lanewise.ir import nodes as n
from lanewise.ir.types import Scalar
from lanewise.ir.values import RawMask, Subset, TileGroup


def collective(warp: WarpState, op: n.Collective) -> None:
    width = op.group.width if isinstance(op.group, TileGroup | Subset) else warp.width
    lanes: WarpValue
    match op.op:
        case "sync":
            return
        case "any" | "all" | "ballot":
            lanes = _vote(warp, op, width)
        case "match_any":
            lanes = Vector(_within_group(warp, op, width, _matches(warp, warp.vector(op.args[0]))))
        case "reduce":
            lanes = _reduce(warp, op, width)
        case "shuffle" | "shuffle_xor" | "shuffle_up" | "shuffle_down":
            lanes = _shuffle(warp, op, width)
        case _:
            raise InternalError(f"the collective `{op.op}` was not lowered for the cpu target")
    warp.define(op.results[0], lanes)


def reduce_vector(warp: WarpState, name: str, values: Reg, scalar: Scalar) -> Reg:
    """Combines all lanes of `values` with the operator `name`, by repeated halving."""
    out = warp.out
    while (half := values.type.lanes // 2) > 0:
        low, high = out.shuffle(values, range(half)), out.shuffle(values, range(half, 2 * half))
        values = combine(warp, name, low, high, scalar)
    return out.extract(values, 0)


def exclusive_sums(out: Writer, values: Reg) -> Reg:
    """The exclusive prefix sums of a vector of integers."""
    sums, width = values, values.type.lanes
    for level in range(width.bit_length() - 1):
        earlier = out.shuffle(sums, [lane - (1 << level) if lane >> level else width for lane in range(width)])
        sums = out.binary("add", sums, earlier)
    return out.binary("sub", sums, values)


def _reduce(warp: WarpState, op: n.Collective, width: int) -> WarpValue:
    assert isinstance(op.operator, str)
    out, values, scalar = warp.out, warp.vector(op.args[0]), op.args[0].type
    # This may stand for a butterfly of shuffles, whose first sum must not fuse with a product.
    name = "strict_add" if op.operator == "add" and scalar.is_float else op.operator
    if width == warp.width:
        return UniformValue(reduce_vector(warp, name, values, scalar))
    for level in reversed(range(width.bit_length() - 1)):
        others = out.shuffle(values, [lane ^ 1 << level for lane in range(warp.width)])
        values = combine(warp, name, values, others, scalar)
    # The sign of a zero and the payload of a NaN depend on operand order, so every lane takes its tile's first result.
    return Vector(out.shuffle(values, [lane & -width for lane in range(warp.width)]) if scalar.is_float else values)


def _vote(warp: WarpState, op: n.Collective, width: int) -> WarpValue:
    out, truth = warp.out, warp.truth(op.args[0])
    bits = out.bits(warp.both(warp.mask, warp.negated(truth) if op.op == "all" else truth).reg)
    is_uniform = warp.lockstep.is_uniform(op.results[0])
    reg = _within_group(warp, op, width, bits if is_uniform else out.splat(bits, warp.width))
    if op.op != "ballot":
        reg = out.binary("icmp eq" if op.op == "all" else "icmp ne", reg, 0)
    return UniformValue(reg) if is_uniform else Vector(reg)


def _within_group(warp: WarpState, op: n.Collective, width: int, bits: Reg) -> Reg:
    """Converts masks over the whole warp into u64 masks over each lane's own group."""
    out = warp.out
    if width < warp.width:
        firsts = literals(bits.type.element, [lane & -width for lane in range(warp.width)])
        bits = out.binary("and", out.binary("lshr", bits, firsts), (1 << width) - 1)
    if isinstance(op.group, Subset | RawMask):
        members = warp.vector(op.group.members) if bits.type.lanes else warp.scalar(op.group.members)
        bits = out.binary("and", bits, out.resize(members, bits.type.element))
    return out.resize(bits, "i64", signed=False)


def _matches(warp: WarpState, values: Reg) -> Reg:
    """For each lane, the mask of the active lanes with the same value. It loops once for each distinct value."""
    out, active = warp.out, warp.out.bits(warp.mask.reg)
    left, found = out.temporary(active), out.temporary(zero(Type(active.type.element, warp.width)))
    held, again = out.temporary(values), out.fresh("match")
    out.fall_into(again)
    unmatched = out.get(left)
    value = out.get(out.lane_of(held, out.lowest_bit(unmatched)))
    same = out.binary("icmp eq", values, out.splat(value, warp.width))
    bits = out.binary("and", out.bits(same), unmatched)
    out.put(found, out.select(same, out.splat(bits, warp.width), out.get(found)))
    rest = out.binary("xor", unmatched, bits)
    out.put(left, rest)
    out.jump_unless(out.binary("icmp eq", rest, 0), again)
    return out.get(found)


def _shuffle(warp: WarpState, op: n.Collective, width: int) -> WarpValue:
    assert op.lane is not None
    out, value, form = warp.out, op.args[0], warp.lockstep.form(op.lane)
    if isinstance(warp[value], UniformValue):
        return warp[value]
    if warp.lockstep.is_uniform(op.results[0]):
        return UniformValue(warp.pick(value, out.resize(out.binary("and", warp.scalar(op.lane), width - 1), "i64")))
    if form is not None and form.align == NO_BASE:
        sources = [
            _source(op.op, lane % width, given, width) + (lane & -width) for lane, given in enumerate(form.offsets)
        ]
        return Vector(out.shuffle(warp.vector(value), sources))
    given = warp.vector(op.lane)
    own = literals(given.type.element, [lane % width for lane in range(warp.width)])
    if op.op == "shuffle":
        source = out.binary("and", given, width - 1)
    else:
        source = out.binary({"shuffle_xor": "xor", "shuffle_up": "sub", "shuffle_down": "add"}[op.op], own, given)
        source = out.select(out.binary("icmp ult", source, width), source, own)
    source = out.binary("or", out.resize(source, "i32"), literals("i32", [lane & -width for lane in range(warp.width)]))
    return Vector(_permute(warp, warp.vector(value), source))


def _source(name: str, own: int, given: int, width: int) -> int:
    if name == "shuffle":
        return given % width
    source = own ^ given if name == "shuffle_xor" else own - given if name == "shuffle_up" else own + given
    return source if 0 <= source < width else own


def _permute(warp: WarpState, values: Reg, sources: Reg) -> Reg:
    """Gives each lane the value of the lane numbered in `sources`, which is known only at run time."""
    out, type = warp.out, values.type
    if type.bits < 32:
        return out.cast("trunc", _permute(warp, out.cast("zext", values, "i32"), sources), type.element)
    if type.bits == 32 and warp.width == 32 and warp.machine.has("avx512f"):
        halves = range(16), range(16, 32)
        low, high = (out.shuffle(out.cast("bitcast", values, "i32"), half) for half in halves)
        name = "llvm.x86.avx512.vpermi2var.d.512"
        parts = [out.call(low.type, name, low, out.shuffle(sources, half), high) for half in halves]
        return out.cast("bitcast", out.concatenate(parts), type.element)
    pointers = out.gep(out.temporary(values).address, sources, type.element)
    return out.call(type, "llvm.masked.gather", pointers.aligned(4), warp.full.reg, zero(type))
