"""Spells the collectives within a warp.

The IR numbers lanes from the start of their tile, and the hardware from the start of the warp. So in a tile that is
narrower than the warp, masks are shifted on the way in and on the way out.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.codegen.cxx.dialects.base import Dialect
from lanewise.codegen.cxx.expressions import Expression, binary
from lanewise.codegen.cxx.prims import convert
from lanewise.diagnostics.errors import InternalError
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Dim3
from lanewise.ir.types import SCALARS, boolean, i32, u32, u64
from lanewise.ir.values import Block, Constant, Operand, RawMask, TileGroup, constant

LANE = "lw_lane"
"""The variable that holds a thread's lane. A function declares it only if its body uses it."""


def lane_declaration(dialect: Dialect, block: Dim3, warp_size: int) -> str:
    x, y, z = (dialect.coordinate("thread_idx", axis) for axis in range(3))
    x_is_enough = block[0] % warp_size == 0 or block[1:] == (1, 1)
    rank = x if x_is_enough else f"({x} + {block[0]} * ({y} + {block[1]} * {z}))"
    return f"const {dialect.types[i32]} {LANE} = {rank} % {warp_size};"


def spell(dialect: Dialect, op: n.Collective, warp_size: int, read: Callable[[Operand], Expression]) -> Expression:
    group, mask_type = op.group, SCALARS[f"u{warp_size}"]
    assert not isinstance(group, Block)
    width = warp_size if isinstance(group, RawMask) else group.width
    members = Constant(u64, (1 << width) - 1) if isinstance(group, TileGroup) else group.members
    if isinstance(members, Constant):
        mask = Expression(f"{constant(mask_type, members.value).value:#x}{dialect.integer_suffixes[mask_type]}")
    else:
        mask = convert(dialect, read(members), u64, mask_type)
    tile_start = None if width == warp_size else binary(Expression(LANE), "&", Expression(f"~{width - 1}"))
    if tile_start:
        mask = binary(mask, "<<", tile_start)
    if op.op == "sync":
        return dialect.call("sync_warp", None, mask)

    (argument,) = op.args
    value, scalar, whole_warp = read(argument), argument.type, group == TileGroup(warp_size)
    # Shuffles and reductions move a boolean as a 32-bit word.
    moved = u32 if scalar is boolean else scalar
    word = convert(dialect, value, scalar, moved)
    match op.op:
        case "any" | "all" if whole_warp:
            return dialect.cast(boolean, dialect.call(f"warp_{op.op}", scalar, mask, value))
        case "any" | "all":
            return dialect.call(op.op, scalar, mask, value)
        case "ballot" | "match_any":
            lanes = dialect.call(f"warp_{op.op}" if whole_warp else op.op, scalar, mask, value)
            return convert(dialect, binary(lanes, ">>", tile_start) if tile_start else lanes, mask_type, u64)
        case "reduce" if moved in (i32, u32) and (whole_warp or not isinstance(group, TileGroup)):
            result = dialect.call("reduce", moved, mask, word, operator=op.operator)
        case "reduce":
            assert isinstance(group, TileGroup)
            result = dialect.call("butterfly", moved, mask, word, width=width, operator=op.operator)
        case "broadcast" | "inclusive_scan" if op.op in dialect.functions:
            result = dialect.call(op.op, moved, mask, word, *([read(op.lane)] if op.lane else []))
        case "shuffle" | "shuffle_xor" | "shuffle_up" | "shuffle_down":
            assert op.lane is not None
            lane, narrow_width = read(op.lane), () if width == warp_size else (width,)
            if isinstance(op.lane, Constant) and 0 <= op.lane.value < width:
                result = dialect.call(op.op, moved, mask, word, int(op.lane.value), *narrow_width)
            elif op.op == "shuffle":
                source = convert(dialect, lane, op.lane.type, i32)
                result = dialect.call("shuffle", moved, mask, word, source, *narrow_width)
            else:
                # The hardware reads only the low bits of a distance, and lets `xor` reach into an earlier tile.
                own = dialect.cast(u64, binary(Expression(LANE), "&", Expression(str(width - 1))))
                source = binary(own, {"shuffle_xor": "^", "shuffle_up": "-", "shuffle_down": "+"}[op.op], lane)
                result = dialect.call("shuffle_or_own", moved, mask, word, source, width)
        case _:
            raise InternalError(f"the {op.op} at {op.span} was not lowered for {dialect.name}")
    return convert(dialect, result, moved, scalar)
