"""What NVRTC makes with no GPU: the PTX that `source` shows, and the binaries of `lanewise build`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.cxx.actors import system_source
from lanewise.codegen.cxx.dialects.cuda import CUDA
from lanewise.codegen.cxx.shared import dynamic_layout
from lanewise.codegen.cxx.source import kernel_source
from lanewise.codegen.export.model import GENERATED_MARKER
from lanewise.devices.cuda import nvrtc
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.kernel import Kernel

_COMMON_ARCHITECTURES = ("sm_75", "sm_80", "sm_90", "sm_100", "sm_120")
_ARCHITECTURE = re.compile(r"sm_[1-9][0-9]+")


class Resources(NamedTuple):
    """What one variant of a kernel takes on one architecture."""

    registers: int
    """Of each thread."""
    shared_bytes: int
    """Of each block."""
    stack_bytes: int
    """Of each thread: local arrays that are not in registers, spilt values, and the slow paths of `sin` and its kin."""
    spill_bytes: int
    """What the code stores to the stack for lack of registers."""


def resources_of(kernel: Kernel, architecture: str) -> Resources:
    if not (isinstance(architecture, str) and _ARCHITECTURE.fullmatch(architecture)):
        raise ArgumentError("bad-setting", "architecture", "a name such as 'sm_90'", repr(architecture))
    log = nvrtc.assembler_log(kernel_source(kernel, CUDA), _number(architecture), kernel.settings.fast_math)

    def numbers(unit: str) -> list[int]:
        return [int(number) for number in re.findall(rf"\b(\d+) {unit}", log)]

    (registers,) = numbers("registers")
    stack = max(numbers("bytes stack frame") + numbers("bytes cumulative stack size"))
    shared = sum(numbers("bytes smem")) + dynamic_layout(kernel)[1]
    return Resources(registers, shared, stack, sum(numbers("bytes spill stores")))


def kernel_ptx(kernel: Kernel) -> str:
    return nvrtc.ptx(kernel_source(kernel, CUDA), fast_math=kernel.settings.fast_math)


def actor_source(resident: Kernel) -> str:
    return system_source([resident])


def actor_ptx(resident: Kernel) -> str:
    return nvrtc.ptx(actor_source(resident), fast_math=resident.settings.fast_math)


class CudaToolchain:
    suffix = "cu"

    def architectures(self, given: Sequence[str], warp_size: int) -> list[str]:
        if warp_size != 32:
            raise ArgumentError("bad-setting", "--warp-size", "32 for NVIDIA's GPUs", str(warp_size))
        for arch in given:
            if not _ARCHITECTURE.fullmatch(arch):
                help = "add `--target hip`" * arch.startswith("gfx")
                raise ArgumentError("bad-setting", "--arch", "a name such as sm_90", repr(arch), help)
        return sorted(set(given or _COMMON_ARCHITECTURES), key=_number)

    def binaries(self, source: str, architectures: Sequence[str], fast_math: bool) -> dict[str, bytes]:
        """Cubins, newest first. Then PTX for the oldest architecture, which the driver of any later GPU can compile."""
        cubins = {f"{arch}.cubin": nvrtc.cubin(source, _number(arch), fast_math) for arch in architectures[::-1]}
        ptx = nvrtc.ptx(source, _number(architectures[0]), fast_math)
        return cubins | {"ptx": f"// {GENERATED_MARKER}.\n{ptx}".encode()}


def _number(arch: str) -> int:
    return int(arch.removeprefix("sm_"))
