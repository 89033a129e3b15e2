"""Tracks integers of the form `base + mask.count_below()`, which we call prefix counts.

The lanes in `mask` hold consecutive numbers. So when exactly those lanes store at such an index,
`memory/compress_store.py` can replace the scatter.
"""

from __future__ import annotations

from lanewise.analysis.lockstep.lane_forms import is_index
from lanewise.codegen.llvm.emit.writer import I32, Reg, literal, literals
from lanewise.codegen.llvm.values.arithmetic import compute
from lanewise.codegen.llvm.values.warp import PrefixCount, UniformValue, WarpState
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand


def prefix_count_of(warp: WarpState, bits: Reg) -> PrefixCount:
    """The prefix count, as an i32 from zero, of the set `bits`."""
    return PrefixCount(bits, literal(I32, 0), warp.out.resize(warp.out.popcount(bits), "i32"))


def track_prefix_count(warp: WarpState, op: n.Prim) -> None:
    """Records the result of `op` in `warp.prefix_counts`, if it is a prefix count."""
    scalar, result = op.args[0].type, op.result.type
    if op.op == "popc":
        if (mask := warp.counted_masks.get(op.result)) is not None and isinstance(warp[mask], UniformValue):
            bits = warp.out.resize(warp.scalar(mask), f"i{warp.width}")
            warp.prefix_counts[op.result] = prefix_count_of(warp, bits)
        return
    varying = [arg for arg in op.args if not isinstance(warp[arg], UniformValue)]
    if len(varying) != 1 or (prefix := warp.prefix_counts.get(varying[0])) is None or not is_index(result):
        return
    if op.op in ("add", "convert") or (op.op == "sub" and varying[0] is op.args[0]):
        ends = ([at if arg is varying[0] else warp.scalar(arg) for arg in op.args] for at in (prefix.first, prefix.end))
        first, end = (compute(warp, op.op, args, scalar, result) for args in ends)
        warp.prefix_counts[op.result] = PrefixCount(prefix.bits, first, end)


def _does_not_wrap(warp: WarpState, prefix: PrefixCount, signed: bool) -> Reg:
    """Emits a test that the count does not overflow between `first` and `end`."""
    out = warp.out
    first, end = (out.resize(reg, "i64", signed) for reg in (prefix.first, prefix.end))
    count = out.resize(out.popcount(prefix.bits), "i64", signed=False)
    return out.binary("icmp eq", out.binary("sub", end, first), count)


def all_in_range(warp: WarpState, index: Operand, bound: Operand) -> Reg | None:
    """If `index` is a prefix count, emits a scalar test that implies `in_range(index, bound)` in all lanes."""
    if (prefix := warp.prefix_counts.get(index)) is None or not isinstance(warp[bound], UniformValue):
        return None
    out = warp.out
    rises = out.binary("icmp ule", prefix.first, prefix.end)
    fits = out.binary("icmp ult", prefix.end, warp.scalar(bound))
    return out.binary("and", out.binary("and", rises, fits), _does_not_wrap(warp, prefix, index.type.is_signed))


def is_consecutive(warp: WarpState, index: Operand) -> Reg:
    """Emits a test that the active lanes of `index` hold consecutive numbers, starting at its `first`."""
    out, prefix = warp.out, warp.prefix_counts[index]
    same_lanes = out.binary("icmp eq", prefix.bits, out.bits(warp.mask.reg))
    return out.binary("and", same_lanes, _does_not_wrap(warp, prefix, index.type.is_signed))


def recomputed(warp: WarpState, operand: Operand) -> Reg:
    """Emits the vector of a prefix count again, for use on a rarely taken path.

    If two such paths shared one vector, LLVM would compute it before both, on the common path. The volatile load
    prevents that.
    """
    out, op = warp.out, warp.definitions.get(operand)
    if op is None or operand not in warp.prefix_counts:
        return warp.vector(operand)
    if op.op != "popc":
        return compute(warp, op.op, [recomputed(warp, arg) for arg in op.args], op.args[0].type, op.result.type)
    held = out.temporary(warp.prefix_counts[operand].bits)
    bits = out.splat(out.op(held.type, f"load volatile {held.type}, ", held.address), warp.width)
    below = out.binary("and", bits, literals(held.type.element, [(1 << lane) - 1 for lane in range(warp.width)]))
    return out.resize(out.popcount(below), "i32")
