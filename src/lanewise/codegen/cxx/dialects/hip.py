"""HIP C++ for AMD GPUs: CUDA's table, with helpers in place of the functions that HIP lacks or defines otherwise.

Code for warps of 32 lanes runs on every AMD GPU, because it treats each half of a 64-lane wavefront as a warp.
"""

from dataclasses import replace

from lanewise.codegen.cxx.dialects.cuda import CUDA

_RUNTIME = "#ifndef __HIPCC_RTC__\n#include <hip/hip_runtime.h>\n#endif"
_NEEDS_64_LANES = """\
#if defined(__HIP_DEVICE_COMPILE__) && !defined(__GFX9__)
#error "these kernels were made for warps of 64 lanes: make them with --warp-size 32 for this GPU"
#endif"""

HIP = replace(
    CUDA,
    name="HIP",
    preambles={32: (_RUNTIME,), 64: (_RUNTIME, _NEEDS_64_LANES)},
    fast_math_option="",
    functions={
        **{name: function for name, function in CUDA.functions.items() if name != "half_pair"},
        **{name: f"lw_{name}" for name in ("ilogb", "jn", "yn", "sleep")},
        **{f"strict_{name}_{bits}": f"lw_unfused_{name}" for name in ("add", "sub", "mul") for bits in (32, 64)},
        **{f"shuffle{kind}": f"lw_wave_shfl{kind}" for kind in ("", "_up", "_down", "_xor")},
        "warp_any": "lw_any",
        "warp_all": "lw_all",
        "warp_ballot": "lw_wave_ballot",
        "warp_match_any": "lw_wave_match_any",
        "grid_sync": "__ockl_grid_sync",
        "sync_warp": "lw_wave_sync",
        "reduce": "lw_reduce_by_shuffles<lw_combine_{operator}>",
    },
    helper_files=("arithmetic.cuh", "amd.cuh", "memory.cuh", "warps.cuh", "copies.cuh", "half_atomics.cuh"),
)
