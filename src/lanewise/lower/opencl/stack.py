"""Keeps a block's local arrays within a CPU thread's stack, where OpenCL's drivers put those of all its threads."""

from __future__ import annotations

import math

from lanewise.diagnostics.errors import TargetError
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.walk import buffers_in, contains
from lanewise.lower.opencl.exchange import WARP
from lanewise.lower.opencl.warps import are_independent, in_parts

MOST_BYTES = 4 << 20
"""Half of the usual stack."""


def fit_stack(kernel: Kernel) -> Kernel:
    own = (buffer for buffer in buffers_in(kernel.body) if buffer.space == "local")
    needed = kernel.block_threads * sum(math.prod(buffer.constant_shape) * buffer.element.size for buffer in own)
    if needed <= MOST_BYTES:
        return kernel
    if are_independent(kernel) and not contains(kernel.body, n.Collective):
        return in_parts(kernel, math.gcd(kernel.block_threads, WARP.width))
    message = f"a block of `{kernel.name}` needs {needed:,} bytes of local arrays, and has at most {MOST_BYTES:,} here"
    raise TargetError("unsupported-device", f"{message}\nhelp: use a smaller block")
