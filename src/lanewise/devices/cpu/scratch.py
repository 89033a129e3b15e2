"""Allocates the scratch arrays that passes have added to a kernel."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from lanewise.devices.base import ArrayArgument
from lanewise.ir.kernel import ScratchArray
from lanewise.ir.types import Element


def allocate_scratch(wanted: Sequence[ScratchArray], arguments: Sequence[ArrayArgument]) -> list[ArrayArgument]:
    made: dict[Hashable, ArrayArgument] = {}
    arrays = []
    for scratch in wanted:
        like = ArrayArgument(0, (scratch.length,), (1,), None) if scratch.like is None else arguments[scratch.like]
        if (key := (scratch.role, like.address, like.shape)) not in made:
            made[key] = _zeros_like(like, scratch.element)
        arrays.append(made[key])
    return arrays


def _zeros_like(array: ArrayArgument, element: Element) -> ArrayArgument:
    """Dense, except that a broadcast axis stays broadcast."""
    stored = [extent if stride else min(extent, 1) for extent, stride in zip(array.shape, array.strides, strict=True)]
    zeros = np.broadcast_to(np.zeros(stored, element.dtype), array.shape)
    strides = tuple(stride // element.alignment for stride in zeros.strides)
    return ArrayArgument(zeros.ctypes.data, array.shape, strides, zeros)
