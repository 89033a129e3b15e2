"""Copies the elements of one strided array on a device to another, and touches no byte between them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lanewise.devices.base import ArrayArgument
from lanewise.devices.opencl.building import build
from lanewise.devices.opencl.queue import Queue
from lanewise.devices.strides import Axis

_BLOCK, _MAX_BLOCKS = 64, 1 << 16
_SOURCE = """
// The plan is the number of words, their size, the two offsets, and then an extent and two strides for each axis.
__kernel void copy_words(__global char* target, __global const char* source, __global const long* plan) {
    for (long i = get_global_id(0); i < plan[0]; i += get_global_size(0)) {
        __global char* to = target + plan[2];
        __global const char* from = source + plan[3];
        __global const long* axis = plan + 4;
        for (long rest = i; rest != 0; rest /= axis[0], axis += 3) {
            to += rest % axis[0] * axis[1];
            from += rest % axis[0] * axis[2];
        }
        if (plan[1] == 8) *(__global long*)to = *(__global const long*)from;
        else if (plan[1] == 4) *(__global int*)to = *(__global const int*)from;
        else if (plan[1] == 2) *(__global short*)to = *(__global const short*)from;
        else *to = *from;
    }
}
"""


@cache
def _copier(queue: Queue) -> Any:
    return queue.cl.Kernel(build(queue.context, queue.device, _SOURCE, ["-w"]), "copy_words")


def enqueue_copy(queue: Queue, target: ArrayArgument, source: ArrayArgument, axes: Sequence[Axis]) -> None:
    cl, (run, *outer) = queue.cl, axes
    (into, to_offset), (out_of, from_offset) = (queue.memory.locate(array.address) for array in (target, source))
    if not outer:
        cl.enqueue_copy(
            queue.commands, into, out_of, byte_count=run.extent, src_offset=from_offset, dst_offset=to_offset
        )
        return
    word = math.gcd(8, run.extent, to_offset, from_offset, *(stride for _, *pair in outer for stride in pair))
    words = [Axis(run.extent // word, word, word), *outer]
    count = math.prod(axis.extent for axis in words)
    plan = np.array([count, word, to_offset, from_offset, *(number for axis in words for number in axis)], np.int64)
    arguments = into, out_of, cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=plan)
    with queue.lock:
        kernel = _copier(queue)
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)
        cl.enqueue_nd_range_kernel(queue.commands, kernel, (_BLOCK * min(-(-count // _BLOCK), _MAX_BLOCKS),), (_BLOCK,))
