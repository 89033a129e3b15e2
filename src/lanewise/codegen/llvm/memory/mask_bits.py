"""Converts a mask of lanes to a mask of the elements that those lanes touch.

AVX-512 keeps masks in registers of their own, and LLVM shuffles those one bit at a time. So there the bits go through
an integer register, where one instruction extracts them and another deposits them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from lanewise.codegen.llvm.emit.writer import I64, Reg, Type, literal
from lanewise.codegen.llvm.values.warp import WarpState


def element_mask(warp: WarpState, mask: Reg, users: Sequence[Sequence[int]]) -> Reg:
    """An element is wanted if any of its `users` is set in `mask`."""
    out, lanes = warp.out, mask.type.lanes
    if list(map(list, users)) == [[lane] for lane in range(lanes)]:
        return mask
    if not (warp.machine.masks_are_free and warp.machine.has("bmi2")):
        picks = ([own[nth] if nth < len(own) else lanes for own in users] for nth in range(max(map(len, users))))
        return reduce(lambda a, b: out.binary("or", a, b), (out.shuffle(mask, pick) for pick in picks))
    bits, parts = out.resize(out.bits(mask), "i64", signed=False), []
    for first in range(0, len(users), 64):
        part = users[first : first + 64]
        word, type = out.resize(_moved(warp, bits, part), f"i{len(part)}"), Type("i1", len(part))
        parts.append(out.op(type, "bitcast ", word, f" to {type}"))
    return out.concatenate(parts)


def _moved(warp: WarpState, bits: Reg, users: Sequence[Sequence[int]]) -> Reg:
    out, total = warp.out, literal(I64, 0)
    pairs = [(element, lane) for element, lanes in enumerate(users) for lane in sorted(lanes)]
    if any(a > b for (_, a), (_, b) in pairwise(pairs)) and pairs[0][1] > pairs[-1][1]:
        bits = out.call(I64, "llvm.bitreverse", bits)
        pairs = sorted((element, 63 - lane) for element, lane in pairs)
    # Within a chain both the elements and the lanes rise, so its bits keep their order.
    chains: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for element, lane in pairs:
        fits = (at for at, chain in chains.items() if chain[-1][0] < element and chain[-1][1] < lane)
        chains[next(fits, len(chains))].append((element, lane))
    for chain in chains.values():
        elements, lanes = (literal(I64, sum(1 << at for at in side)) for side in zip(*chain, strict=True))
        packed = out.call(I64, "llvm.x86.bmi.pext.64", bits, lanes)
        total = out.binary("or", total, out.call(I64, "llvm.x86.bmi.pdep.64", packed, elements))
    return total
