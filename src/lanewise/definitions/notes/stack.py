"""Notes for what a GPU keeps on the stack, when a definition is called with small, dense and aligned arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from lanewise.analysis.registers import REGISTER_BYTES, local_arrays
from lanewise.definitions.arrays.typed import KernelCompiler
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.driver.variants import Specialisable
from lanewise.definitions.kernel import Kernel
from lanewise.definitions.parallel import Parallel
from lanewise.definitions.sources import default_layout
from lanewise.devices.cuda.toolchain import resources_of
from lanewise.devices.registry import CUDA
from lanewise.diagnostics.diagnostic import Diagnostic, diagnose
from lanewise.diagnostics.errors import TargetError
from lanewise.ir import kernel as ir
from lanewise.ir.arrays.plan import kernels_in

_ARCHITECTURE = "sm_90"


def stack_uses(definition: Specialisable[Any]) -> Iterator[Diagnostic]:
    """The notes for every case of the definition. It must pass `lw.check` without arguments."""
    variants = definition.variants()
    for special in variants.without_arguments(CUDA.warp_sizes[0], CUDA):
        with compiling(definition.name):
            if isinstance(definition, Parallel):
                plan, compiler = variants.function(definition, special, {}).plan(CUDA), KernelCompiler(definition.name)
                compilations = list(map(compiler.compilation, kernels_in(plan.steps)))
            else:
                compilations = [variants.typed(definition, special).compilation]
            notes: list[Diagnostic] = []
            for compilation in compilations:
                lowered = compilation.lowered(CUDA, default_layout(compilation, CUDA))
                notes += list(_of_arrays(lowered)) or (_of_spills(lowered) if isinstance(definition, Kernel) else [])
        yield from notes


def _of_arrays(kernel: ir.Kernel) -> Iterator[Diagnostic]:
    found = local_arrays(kernel)
    for buffer in found.too_large:
        size = math.prod(buffer.constant_shape) * buffer.element.size
        message = f"on a GPU, `{buffer.name}` is on the stack"
        label = f"it has {size:,} bytes, and a thread's registers hold {REGISTER_BYTES:,}"
        help = "give each thread a smaller part, or use `lw.shared`"
        yield diagnose("stack", buffer.span.in_user_code(), message, label=label, help=help, severity="note")
    for buffer, op in found.indexed.items():
        if buffer not in found.too_large:
            message = f"on a GPU, this access puts `{buffer.name}` on the stack, or tests each of its elements"
            label = "its index is not a constant, even with loops unrolled"
            help = "loop over every element, as in `for k in range(4): if k == i: ...`, or use `lw.shared`"
            yield diagnose("stack", op.span.in_user_code(), message, label=label, help=help, severity="note")


def _of_spills(kernel: ir.Kernel) -> list[Diagnostic]:
    try:
        used = resources_of(kernel, _ARCHITECTURE)
    except TargetError as error:
        # Only NVRTC can tell, and checking needs no extra.
        if error.code == "missing-extra":
            return []
        raise
    message = f"on {_ARCHITECTURE}, `{kernel.name}` spills {used.spill_bytes:,} bytes to the stack"
    label = f"a thread of a block of {kernel.block_threads} has {used.registers} registers"
    help = "keep fewer values at once, or use a smaller block, whose threads get up to 255 registers"
    return [diagnose("stack", kernel.span, message, label=label, help=help, severity="note")] * bool(used.spill_bytes)
