"""Loads and stores for lanes whose addresses are small constant distances apart.

A run is an aligned group of lanes that share one base address. Its pattern lists the element that each lane touches,
counted from the lowest. A run becomes one scalar access, one vector access, or a wider vector access and a shuffle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise.analysis.lockstep.lane_forms import MAX_RUNS
from lanewise.codegen.llvm.emit.writer import I64, Reg, Type, literal, literals
from lanewise.codegen.llvm.memory.addresses import Runs
from lanewise.codegen.llvm.memory.mask_bits import element_mask
from lanewise.codegen.llvm.memory.masked import MaskedAccess

_PIECE_LANES = 8
_MAX_TABLE = 6
_MAX_SPAN = 4
"""A run is accessed as a vector and shuffled only if it spans at most this many elements for each lane."""


def vectorisable_runs(access: MaskedAccess, found: Runs, broadcasts: bool) -> Runs | None:
    """Splits `found` into runs that each fit a vector access, or returns None if it needs a gather or scatter.

    `broadcasts` allows several lanes to share an element, which suits a load but not a store.
    """
    if any(offset % access.size for offset in found.offsets):
        return None
    lengths = [run for run in (found.run >> shift for shift in range(4)) if run * MAX_RUNS >= access.warp.width]

    def is_direct(pattern: Sequence[int]) -> bool:
        return list(pattern) == list(range(len(pattern))) or (broadcasts and not any(pattern))

    def is_compact(pattern: Sequence[int]) -> bool:
        repeats = len(set(pattern)) < len(pattern)
        return max(pattern) - min(pattern) < _MAX_SPAN * len(pattern) and (broadcasts or not repeats)

    for fits in (is_direct, is_compact):
        for run in lengths:
            firsts = range(0, access.warp.width, run)
            offsets = [found.offsets[lane] - found.offsets[lane - lane % run] for lane in range(access.warp.width)]
            if all(fits([offset // access.size for offset in offsets[first : first + run]]) for first in firsts):
                starts = (access.out.gep(found.starts[first // found.run], found.offsets[first]) for first in firsts)
                return Runs(tuple(starts), tuple(offsets))
    return None


def load_runs(access: MaskedAccess, runs: Runs, mask: Reg | None) -> Reg:
    return access.out.concatenate([_load_run(access, *run) for run in _parts(access, runs, mask)])


def look_up(access: MaskedAccess, type: Type) -> Reg | None:
    """Loads from a tiny table by reading all of it, and choosing an element in each lane. None for other arrays."""
    place, warp, out = access.place, access.warp, access.out
    *row, column = place.indices
    length = place.shape[-1].constant or 0
    if place.buffer.space != "global" or not 0 < length <= _MAX_TABLE or not warp.lockstep.is_uniform(*row):
        return None
    # Another worker may be writing the other elements. And without an active lane, the row may not exist.
    if place.buffer.writable or (row and warp.mask_may_be_empty):
        return None
    addresses = (access.addresses.of_element(place, [*map(warp.scalar, row), literal(I64, at)]) for at in range(length))
    first, *others = (out.splat(access.read(access.type, address), type.lanes) for address in addresses)
    for at, element in enumerate(others, 1):
        first = out.select(out.binary("icmp eq", warp.vector(column), at), element, first)
    return first


def store_runs(access: MaskedAccess, value: Reg, runs: Runs, mask: Reg | None) -> None:
    warp = access.warp
    is_slow = not warp.machine.masks_are_free and (warp.machine.is_early_zen or not warp.machine.has("avx2"))
    if mask and is_slow and warp.expects_lane_ranges and runs.is_contiguous(access.size):
        _store_lane_range(access, value, runs.starts[0], mask)
        return
    for position, run in enumerate(_parts(access, runs, mask)):
        _store_run(access, access.out.shuffle(value, range(position * runs.run, (position + 1) * runs.run)), *run)


def _store_lane_range(access: MaskedAccess, value: Reg, start: Reg, mask: Reg) -> None:
    """Stores consecutive active lanes as `memcpy` would, in pieces of which the last ones overlap.

    That needs no masked store. Lanes that are too few or not consecutive are stored one at a time.
    """
    out, width, done = access.out, value.type.lanes, access.out.fresh("stored")
    held, bits = out.temporary(value), out.bits(mask)

    def copy(type: Type, lane: Reg) -> None:
        part = out.get(out.lane_of(held, lane)._replace(type=type))
        access.write(part, out.gep(start, lane, access.type.element))

    first, count = out.lowest_bit(bits), out.resize(out.popcount(bits), "i64", signed=False)
    shifted = out.binary("lshr", bits, out.resize(first, bits.type.element))
    is_range = out.binary("icmp eq", out.binary("and", shifted, out.binary("add", shifted, 1)), 0)
    if (piece := _PIECE_LANES) <= width:
        with out.when(out.binary("and", is_range, out.binary("icmp uge", count, piece)), then=done):
            last = out.binary("sub", count, piece)
            for offset in range(0, width, piece):
                lane = out.binary("add", first, out.call(I64, "llvm.umin", last, literal(I64, offset)))
                copy(Type(access.type.element, piece), lane)
    with out.for_each_lane(mask) as lane:
        copy(access.type, lane)
    out.fall_into(done)


def _parts(access: MaskedAccess, runs: Runs, mask: Reg | None) -> Iterator[tuple[Reg, list[int], Reg | None]]:
    """Yields, for each run, its lowest address, its pattern, and its part of the mask."""
    for start, first in zip(runs.starts, range(0, access.warp.width, runs.run), strict=True):
        offsets = runs.offsets[first : first + runs.run]
        low = min(offsets)
        part = mask and access.out.shuffle(mask, range(first, first + runs.run))
        yield access.out.gep(start, low) if low else start, [(at - low) // access.size for at in offsets], part


def _load_run(access: MaskedAccess, address: Reg, pattern: list[int], mask: Reg | None) -> Reg:
    out, length = access.out, _span(pattern)
    if mask is None and len(set(pattern)) < length and any(pattern) and not access.warp.machine.masks_are_free:
        # Two overlapping half vectors read nothing outside the lanes' own span, so they need no mask.
        half, second = length // 2, max(pattern) + 1 - length // 2
        type = Type(access.type.element, half)
        low, high = (access.read(type, out.gep(address, at * access.size)) for at in (0, second))
        return out.shuffle(low, [at if at < half else at - second + half for at in pattern], high)
    if any(pattern):
        wanted = _element_mask(access, pattern, mask)
        return out.shuffle(access.read(Type(access.type.element, length), address, wanted), pattern)
    if mask is not None:
        address = out.select(out.any(mask), address, access.warp.word_address(0))
    return out.splat(access.read(access.type, address), len(pattern))


def _store_run(access: MaskedAccess, value: Reg, address: Reg, pattern: list[int], mask: Reg | None) -> None:
    lanes = {element: lane for lane, element in enumerate(pattern)}
    if mask is None and len(lanes) < _span(pattern) and access.warp.machine.is_early_zen:
        for element, lane in lanes.items():
            access.write(access.out.extract(value, lane), access.out.gep(address, element * access.size))
        return
    placed = access.out.shuffle(value, [lanes.get(element, 0) for element in range(_span(pattern))])
    access.write(placed, address, _element_mask(access, pattern, mask))


def _element_mask(access: MaskedAccess, pattern: list[int], mask: Reg | None) -> Reg | None:
    """Converts a mask of lanes to a mask of the elements that they point at. None means all elements."""
    users = [[lane for lane, at in enumerate(pattern) if at == element] for element in range(_span(pattern))]
    if mask is None:
        return None if all(users) else literals("i1", [bool(lanes) for lanes in users])
    return element_mask(access.warp, mask, users)


def _span(pattern: Sequence[int]) -> int:
    """The number of elements that `pattern` spans, rounded up to a power of two."""
    return 1 << max(pattern).bit_length()
