"""Tests whether a device's sub-groups can be warps. Some drivers advertise them, and then give wrong answers."""

from __future__ import annotations

import numpy as np

from lanewise.codegen.cxx.dialects.opencl import OPENCL
from lanewise.codegen.cxx.source import source_file
from lanewise.devices.opencl.building import build, has, options_for
from lanewise.devices.opencl.drivers import calling, pocl_release
from lanewise.devices.opencl.queue import Queue
from lanewise.diagnostics.errors import TargetError

_EXTENSIONS = ("cl_intel_required_subgroup_size", "cl_khr_subgroup_ballot", "cl_khr_subgroup_shuffle")
_THREADS = 128

# Each warp takes a different number of iterations, and one leaves early: a barrier of the block cannot imitate that.
PROBE = f"""{OPENCL.warp_qualifiers}
{OPENCL.entry_qualifiers.format(block=(_THREADS, 1, 1))} probe(__global uint* out) {{
    __local uint row[{_THREADS}];
    const uint t = get_local_id(0), warp = t / 32;
    if (warp == 1) return;
    uint v = 32 * warp + get_sub_group_local_id();
    for (uint k = 0; k <= warp; ++k) {{
        v = 3 * v + lw_shuffle_u32(0, v, (t + 5) % 32) + (lw_shuffle_u64(0, (ulong)v << 32, 7) >> 32);
        v += lw_warp_ballot(0, v % 3 == 0) + lw_reduce_add_u32(0, v) + lw_reduce_max_u32(0, v);
        v += lw_warp_any(0, t == 70) + lw_broadcast_u32(0, v, 9) + lw_inclusive_scan_u32(0, v);
        row[t] = v;
        lw_sync_warp(0);
        v = row[t ^ 31];
        lw_sync_warp(0);
    }}
    out[t] = v;
}}"""


def _expected() -> list[int]:
    found: list[int] = []
    for warp, v in enumerate(np.arange(_THREADS, dtype=np.uint32).reshape(-1, 32)):
        for _ in range(warp + 1):
            v = 3 * v + np.roll(v, -5) + v[7]
            ballot = np.packbits(v % 3 == 0, bitorder="little").view(np.uint32)
            v = v + ballot + v.sum(dtype=np.uint32) + v.max()
            v = (v + np.uint32(warp == 70 // 32) + v[9] + v.cumsum(dtype=np.uint32))[::-1]
        found += [0] * 32 if warp == 1 else v.tolist()
    return found


def sub_groups_work(queue: Queue) -> bool:
    # PoCL 7.1 has the extensions, and crashes in the test.
    if pocl_release(queue.device) or not all(has(queue.device, extension) for extension in _EXTENSIONS):
        return False
    source, out = source_file(OPENCL, 32, "A self-test.", [PROBE]), np.zeros(_THREADS, np.uint32)
    try:
        with calling() as cl:
            kernel = cl.Kernel(build(queue.context, queue.device, source, options_for(queue.device, source)), "probe")
            buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=out)
            kernel.set_arg(0, buffer)
            commands = cl.CommandQueue(queue.context, queue.device)
            cl.enqueue_nd_range_kernel(commands, kernel, (_THREADS,), (_THREADS,))
            cl.enqueue_copy(commands, out, buffer)
    except TargetError:
        return False
    return bool(out.tolist() == _expected())
