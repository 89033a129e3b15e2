"""The headers that stand in for the toolkit's and the C library's, and their precompiled form.

`include/` is searched first, then libc++, then `include/libc/` and clang's own headers. Parsing libc++ takes longer
than anything else in a small file, so what nvcc includes unasked is precompiled once for each language standard. A
second, larger prelude adds the common containers and streams, for sources that include any of them, and a
third adds the 16-bit floats.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from lanewise.frontend.cuda.libclang import NATIVE, cindex

INCLUDE = Path(__file__).parent / "include"
RUNTIME_PRELUDE = INCLUDE / "cuda_runtime.h"
LIBRARY_PRELUDE = INCLUDE / "lanewise" / "standard_library.h"
HALVES_PRELUDE = INCLUDE / "lanewise" / "halves.h"
_MOST_KEPT = 12

_OTHER_NAMES = {
    "cuda_runtime.h": """
        builtin_types.h channel_descriptor.h cuda_device_runtime_api.h cuda_profiler_api.h cuda_runtime_api.h
        cuda_texture_types.h device_atomic_functions.h device_functions.h device_launch_parameters.h device_types.h
        driver_functions.h driver_types.h host_defines.h malloc.h math_functions.h memory.h sm_20_atomic_functions.h
        sm_20_intrinsics.h sm_30_intrinsics.h sm_32_intrinsics.h sm_35_intrinsics.h sm_60_atomic_functions.h
        sm_61_intrinsics.h strings.h surface_functions.h texture_fetch_functions.h texture_types.h vector_functions.h
        vector_types.h""",
    "cuda_fp16.h": "cuda_fp16.hpp",
    "cuda_bf16.h": "cuda_bf16.hpp",
    "cuda_pipeline.h": "cuda/pipeline cuda_pipeline_primitives.h",
    "cufft.h": "cufftXt.h",
    "cublas_v2.h": "cublas.h cublasLt.h library_types.h",
    "cooperative_groups.h": "cooperative_groups/memcpy_async.h cooperative_groups/reduce.h cooperative_groups/scan.h",
    "cub/cub.cuh": """
        cub/block/block_exchange.cuh cub/block/block_load.cuh cub/block/block_radix_sort.cuh cub/block/block_reduce.cuh
        cub/block/block_scan.cuh cub/block/block_store.cuh cub/thread/thread_operators.cuh cub/util_type.cuh
        cub/version.cuh cub/warp/warp_reduce.cuh cub/warp/warp_scan.cuh""",
    "lanewise/libcudacxx.h": """
        cuda/atomic cuda/cmath cuda/functional cuda/std/array cuda/std/atomic cuda/std/cmath cuda/std/cstddef
        cuda/std/cstdint cuda/std/functional cuda/std/limits cuda/std/tuple cuda/std/type_traits cuda/std/utility""",
    "torch/extension.h": """
        ATen/ATen.h ATen/AccumulateType.h ATen/Dispatch.h ATen/OpMathType.h ATen/TensorUtils.h ATen/ceil_div.h
        ATen/core/Tensor.h ATen/core/TensorAccessor.h ATen/cuda/Atomic.cuh ATen/cuda/CUDAApplyUtils.cuh
        ATen/cuda/CUDAContext.h ATen/cuda/Exceptions.h ATen/cuda/detail/KernelUtils.h THC/THCAtomics.cuh
        c10/cuda/CUDAException.h c10/cuda/CUDAGuard.h c10/cuda/CUDAStream.h c10/macros/Macros.h c10/util/BFloat16.h
        c10/util/Half.h torch/all.h torch/cuda.h torch/library.h torch/python.h torch/script.h
        torch/serialize/tensor.h torch/torch.h torch/types.h""",
}


def forwarding_headers() -> list[tuple[str, str]]:
    """The path and text of each header that only includes another. They are given to clang in memory."""
    return [
        (str(INCLUDE / name), f"#include <{header}>\n")
        for header, names in _OTHER_NAMES.items()
        for name in names.split()
    ]


def base_flags(standard: str) -> list[str]:
    """The target is fixed, so that types have the same sizes and findings are the same on every machine."""
    return [
        *("-x", "cuda", f"-std={standard}", "--target=x86_64-linux-gnu", "--cuda-device-only"),
        *("--cuda-gpu-arch=sm_80", "--cuda-path=/nonexistent", "-nocudainc", "-nocudalib", "-nostdinc"),
        *("-ferror-limit=0", "-fno-spell-checking", "-Wno-everything", "-fdeclspec"),
        *("-Xclang", "-fcuda-allow-variadic-functions", "-I", str(INCLUDE), "-isystem", str(NATIVE / "libcxx")),
        *("-isystem", str(NATIVE / "resource" / "include"), "-isystem", str(INCLUDE / "libc")),
    ]


def precompiled(prelude: Path, standard: str, folder: Path) -> Path | None:
    """Made on first use. None if it cannot be written."""
    key = hashlib.sha256(ascii((_fingerprint(), prelude.name, base_flags(standard))).encode()).hexdigest()
    path = folder / "headers" / f"{key[:32]}.pch"
    partial = path.with_name(f"partial-{os.urandom(8).hex()}")
    try:
        if path.exists():
            os.utime(path)
            return path
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        flags = [*base_flags(standard), "-fpch-instantiate-templates"]
        unit = cindex.TranslationUnit.from_source(prelude, flags, options=cindex.TranslationUnit.PARSE_INCOMPLETE)
        unit.save(partial)
        partial.replace(path)
        for old in sorted(path.parent.glob("*.pch"), key=os.path.getmtime)[:-_MOST_KEPT]:
            old.unlink()
    except (OSError, cindex.TranslationUnitLoadError, cindex.TranslationUnitSaveError):
        with suppress(OSError):
            partial.unlink()
    return path if os.path.exists(path) else None


@cache
def _fingerprint() -> list[tuple[str, int, int]]:
    """Clang refuses a precompiled header once a file in it has another size or time."""
    paths = [*sorted(INCLUDE.rglob("*.h")), NATIVE / "libcxx" / "__config", Path(cindex.conf.get_filename())]
    return [(str(path), (status := path.stat()).st_size, status.st_mtime_ns) for path in paths]
