"""The binaries of `lanewise build --target hip`."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.devices.hip import hiprtc
from lanewise.diagnostics.errors import ArgumentError

_COMMON_ARCHITECTURES = ("gfx90a", "gfx942", "gfx1100")


def describe() -> str:
    library = hiprtc.library()
    return "builds, and does not run" if library.exists() else f"source only: there is no {library}, so set ROCM_PATH"


class HipToolchain:
    suffix = "hip"

    def architectures(self, given: Sequence[str], warp_size: int) -> list[str]:
        for arch in given:
            if hiprtc.lanes_of(arch) < warp_size:
                raise ArgumentError("bad-setting", "--warp-size", f"32 for {arch}", str(warp_size))
        common = [arch for arch in _COMMON_ARCHITECTURES if hiprtc.lanes_of(arch) >= warp_size]
        return list(dict.fromkeys(given)) or common

    def binaries(self, source: str, architectures: Sequence[str], fast_math: bool) -> dict[str, bytes]:
        return {f"{arch}.hsaco": hiprtc.code_object(source, arch) for arch in architectures}
