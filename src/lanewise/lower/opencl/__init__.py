"""The passes for OpenCL, whose devices differ in what they have."""

from __future__ import annotations

from functools import partial

from lanewise.ir.kernel import Kernel
from lanewise.lower.collectives import lower_collectives
from lanewise.lower.opencl.features import Features
from lanewise.lower.opencl.maths import lower_maths
from lanewise.lower.opencl.missing import replace_missing
from lanewise.lower.opencl.stack import fit_stack
from lanewise.lower.opencl.waits import bound_waits
from lanewise.lower.opencl.warps import lower_warps
from lanewise.lower.passes import CPU_PASSES, GPU_PASSES, Pass
from lanewise.lower.stencil import lower_stencil


def _lower_stencil(kernel: Kernel) -> Kernel:
    return kernel if kernel.stencil is None else lower_stencil(kernel)


def passes_for(features: Features) -> tuple[Pass, ...]:
    cpu, gpu = ({step.name: step for step in steps} for steps in (CPU_PASSES, GPU_PASSES))
    return (
        gpu["matrices"],
        cpu["copies"],
        # A CPU has its caches instead of tiles in shared memory.
        gpu["stencil"] if features.is_gpu else Pass("stencil", _lower_stencil),
        gpu["butterflies"],
        gpu["small floats"],
        Pass("waits", bound_waits),
        gpu["cut loops"],
        gpu["simplify"],
        Pass("collectives", partial(lower_collectives, tile_scans=True)),
        gpu["narrow"],
        Pass("intrinsics", partial(lower_maths, has_f64=features.has_f64)),
        gpu["simplify"],
        gpu["active lanes"],
        Pass("warps", partial(lower_warps, features=features)),
        *([] if features.is_gpu else [Pass("stack", fit_stack)]),
        Pass("missing operations", replace_missing),
    )


PORTABLE_PASSES = passes_for(Features())
