"""Reduces a copy between two strided arrays to as few axes as possible."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Axis(NamedTuple):
    """One axis of a copy. The strides are in bytes."""

    extent: int
    target_stride: int
    source_stride: int


def byte_axes(
    shape: Sequence[int], target_strides: Sequence[int], source_strides: Sequence[int], itemsize: int
) -> list[Axis]:
    """Merges axes where possible. The first of the result is a run of bytes that is contiguous in both arrays."""
    given = [Axis(*axis) for axis in zip(shape, target_strides, source_strides, strict=True) if axis[0] > 1]
    axes = [Axis(itemsize, 1, 1)]
    for axis in sorted(given, key=lambda axis: abs(axis.target_stride)):
        extent, target_stride, source_stride = axes[-1]
        if (axis.target_stride, axis.source_stride) == (extent * target_stride, extent * source_stride):
            axes[-1] = Axis(extent * axis.extent, target_stride, source_stride)
        else:
            axes.append(axis)
    return axes
