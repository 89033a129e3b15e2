"""CUDA's spelling of the code in a help, for kernels that were written in C++."""

from __future__ import annotations

import re

_SPELLINGS = (
    (r"lw\.sync_threads\(\)", "__syncthreads()"),
    (r"lw\.warp\(\)\.sync\(\)", "__syncwarp()"),
    (r"lw\.grid\(\)\.sync\(\)", "grid.sync()"),
    (r"lw\.commit_copies\(\)", "__pipeline_commit()"),
    (r"lw\.wait_copies\(\)", "__pipeline_wait_prior(n)"),
    (r"lw\.thread_fence\(\)", "__threadfence()"),
    (r"lw\.atomic_add\(([^,`]+), index, value\)", r"atomicAdd(&\1[index], value)"),
    (r"lw\.atomic_store\(([^,`]+), index, value\)", r"atomicExch(&\1[index], value)"),
    (r"lw\.atomic_load\(([^,`]+), index\)", r"atomicAdd(&\1[index], 0)"),
    (r"`lw\.atomic_store` and wait with `lw\.atomic_load`", "`__threadfence()` and an atomic"),
    (r"`lw\.atomic_(store|load)`", "a `cuda::atomic_ref`"),
    (r"lw\.atomic_add", "atomicAdd"),
    (r'give `allow=\["([\w-]+)"\]`', r"write `// lanewise: allow(\1)`"),
)


def in_cuda_words(help: str) -> str:
    for pattern, spelling in _SPELLINGS:
        help = re.sub(pattern, spelling, help)
    return help
