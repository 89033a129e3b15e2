"""Copies the elements of one strided array on a card to another, and touches no byte between them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from lanewise.codegen.cxx.parameters import EntryParameter
from lanewise.devices.base import ArrayArgument, Launch, Program
from lanewise.devices.cuda import nvrtc
from lanewise.devices.cuda.program import CudaBinary, CudaProgram
from lanewise.devices.cuda.queue import Queue
from lanewise.devices.strides import Axis
from lanewise.ir.types import i64

_AXES, _BLOCK, _MAX_BLOCKS = 6, 256, 1 << 16
_WIDEST_WORD = 16


@cache
def copier(queue: Queue) -> Program:
    """The copy kernel. One serves every type and layout, so it can be loaded before an actor system forbids loading."""
    declared = "".join(f", i64 extent{k}, i64 target_stride{k}, i64 source_stride{k}" for k in range(_AXES))
    steps = "".join(
        f"if (rest) {{ const i64 at = rest % extent{k}; rest /= extent{k}; "
        f"to += at * target_stride{k}; from += at * source_stride{k}; }}\n"
        for k in range(_AXES)
    )
    source = f"""namespace lw_copying {{
using i64 = long long;
struct alignas(16) Wide {{ i64 low, high; }};
extern "C" __global__ void lw_copy(char* target, const char* source, i64 count, i64 word{declared}) {{
    for (i64 i = i64(blockIdx.x) * {_BLOCK} + threadIdx.x; i < count; i += i64(gridDim.x) * {_BLOCK}) {{
        char* to = target;
        const char* from = source;
        i64 rest = i;
        {steps}
        if (word == 16) *(Wide*)to = *(const Wide*)from;
        else if (word == 8) *(i64*)to = *(const i64*)from;
        else if (word == 4) *(int*)to = *(const int*)from;
        else if (word == 2) *(short*)to = *(const short*)from;
        else *to = *from;
    }}
}}
}}
"""
    parameters = [EntryParameter("array", None, k) for k in range(2)]
    parameters += [EntryParameter("size", i64, k) for k in range(2 + 3 * _AXES)]
    image = nvrtc.image(source, queue.context.arch, fast_math=False)
    return CudaProgram(CudaBinary(image, "lw_copy", (_BLOCK, 1, 1), tuple(parameters), ()), queue)


def launch_copy(queue: Queue, target: ArrayArgument, source: ArrayArgument, axes: Sequence[Axis], stream: int) -> None:
    run, *outer = axes
    if len(axes) > _AXES:
        shortest = outer.pop(outer.index(min(outer)))
        for at in range(shortest.extent):
            to = target._replace(address=target.address + at * shortest.target_stride)
            part = source._replace(address=source.address + at * shortest.source_stride)
            launch_copy(queue, to, part, [run, *outer], stream)
        return
    strides = [stride for _, *pair in outer for stride in pair]
    word = math.gcd(_WIDEST_WORD, run.extent, target.address, source.address, *strides)
    words = [Axis(run.extent // word, word, word), *outer, *[Axis(1, 0, 0)] * (_AXES - len(axes))]
    count = math.prod(axis.extent for axis in words)
    sizes = (count, word, *[number for axis in words for number in axis])
    copier(queue).launch(Launch((min(-(-count // _BLOCK), _MAX_BLOCKS), 1, 1), sizes, (), (target, source), stream))
