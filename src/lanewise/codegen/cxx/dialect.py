"""What differs between the C++ of one GPU vendor and another's. The printer writes CUDA's names for everything."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import field, replace
from importlib.resources import files

from lanewise.ir.types import SCALARS, Scalar
from lanewise.records import cached_property, dataclass

_HELPER_NAME = re.compile(r"\blw_\w+")
_DEFINED_NAME = re.compile(r"^(?!//).*?\b(lw_\w+)", re.MULTILINE)
_CALLED_NAME = re.compile(r"\b\w+(?=\()")


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    warp_size: int
    helper_files: tuple[str, ...]
    """Each paragraph defines the first `lw_` name in its code, and uses only the paragraphs before it."""
    calls: Mapping[str, str] = field(default_factory=dict)
    """What is called in place of each function that this vendor lacks, or gives another meaning."""
    preamble: tuple[str, ...] = ()

    @property
    def mask(self) -> Scalar:
        """The type of the lane masks that the warp intrinsics take."""
        return SCALARS[f"u{self.warp_size}"]

    def translated(self, code: str) -> str:
        return _CALLED_NAME.sub(lambda match: self.calls.get(match[0], match[0]), code) if self.calls else code

    def helpers_for(self, code: str) -> list[str]:
        """The definitions that translated `code` needs, in an order that compiles."""
        wanted = set(_HELPER_NAME.findall(code))
        found = []
        for name, definition in reversed(self._paragraphs):
            if name in wanted:
                wanted.update(_HELPER_NAME.findall(definition))
                found.append(definition)
        return found[::-1]

    @cached_property
    def _paragraphs(self) -> list[tuple[str, str]]:
        folder = files("lanewise.codegen.cxx") / "helpers"
        whole = self.translated("\n".join((folder / name).read_text("utf-8") for name in self.helper_files))
        return [(match[1], text.strip()) for text in whole.split("\n\n") if (match := _DEFINED_NAME.search(text))]


CUDA = Dialect("CUDA", 32, ("arithmetic.cuh", "memory.cuh", "warps.cuh", "nvidia.cuh"))

_HIP_CALLS = {
    **{f"__{name}_sync": f"lw_wave_{name}" for name in "ballot match_any shfl shfl_up shfl_down shfl_xor".split()},
    **{f"lw_reduce_{name}": f"lw_reduce_by_shuffles<lw_combine_{name}>" for name in "add min max and or xor".split()},
    **{name + suffix: f"lw_{name}" for name in ("ilogb", "jn", "yn") for suffix in ("", "f")},
    "__any_sync": "lw_any",
    "__all_sync": "lw_all",
    "__syncwarp": "lw_wave_sync",
    "__nanosleep": "lw_sleep",
    **{f"__{width}{name}_rn": f"lw_unfused_{name}" for name in ("add", "sub", "mul") for width in "fd"},
}
_HIP_RUNTIME = "#ifndef __HIPCC_RTC__\n#include <hip/hip_runtime.h>\n#endif"
_NEEDS_64_LANES = """\
#if defined(__HIP_DEVICE_COMPILE__) && !defined(__GFX9__)
#error "these kernels were made for warps of 64 lanes: make them with --warp-size 32 for this GPU"
#endif"""
_HIP_32 = Dialect("HIP", 32, ("arithmetic.cuh", "amd.cuh", "memory.cuh", "warps.cuh"), _HIP_CALLS, (_HIP_RUNTIME,))
HIP = {32: _HIP_32, 64: replace(_HIP_32, warp_size=64, preamble=(_HIP_RUNTIME, _NEEDS_64_LANES))}
"""By warp size. Code for 32 lanes runs on every AMD GPU, since it takes each half of 64 lanes for a warp."""
