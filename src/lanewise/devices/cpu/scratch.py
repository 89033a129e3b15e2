"""Lays out, in one allocation, the scratch arrays that passes have added to a kernel."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.devices.base import ArrayArgument
from lanewise.ir.kernel import ScratchArray


def lay_out_scratch(
    wanted: Sequence[ScratchArray], arguments: Sequence[ArrayArgument]
) -> tuple[list[ArrayArgument], int]:
    """The arrays, with offsets in place of their addresses, and the bytes that they take together."""
    placed: dict[Hashable, ArrayArgument] = {}
    arrays, size = [], 0
    for position, scratch in enumerate(wanted):
        like = ArrayArgument(0, (scratch.length,), (1,), None) if scratch.like is None else arguments[scratch.like]
        like = like._replace(shape=(*like.shape, *scratch.inner), strides=(*like.strides, *[1] * len(scratch.inner)))
        key = (scratch.role, like.address, like.shape) if scratch.may_alias else position
        if key not in placed:
            strides, length = _dense(like)
            placed[key] = ArrayArgument(size, like.shape, strides, None)
            size += -(-length * scratch.element.size // CACHE_LINE) * CACHE_LINE
        arrays.append(placed[key])
    return arrays, size


def _dense(array: ArrayArgument) -> tuple[tuple[int, ...], int]:
    """The strides and the number of elements of a dense array of this shape. A broadcast axis stays broadcast."""
    strides, length = [], 1
    for extent, stride in zip(reversed(array.shape), reversed(array.strides), strict=True):
        is_broadcast = stride == 0 and extent > 1
        strides.append(0 if is_broadcast else length)
        length *= 1 if is_broadcast else extent
    return tuple(reversed(strides)), length
