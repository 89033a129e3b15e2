"""Compiles CUDA C++ to PTX and cubins. It needs no driver and no GPU. An `arch` of 90 means sm_90."""

from __future__ import annotations

from functools import cache
from typing import Any

from lanewise.devices.cuda.bindings import INSTALL_EXTRA, module
from lanewise.diagnostics.errors import InternalError, TargetError

_FIRST_WITH_CACHE = (12, 9)


def version() -> str:
    _, major, minor = _api().nvrtcVersion()
    return f"{major}.{minor}"


def architectures() -> list[int]:
    return sorted(_api().nvrtcGetSupportedArchs()[1])


def ptx(source: str, arch: int = 90, fast_math: bool = False) -> str:
    return _compile(source, arch, fast_math, "PTX").rstrip(b"\0").decode()


def cubin(source: str, arch: int = 90, fast_math: bool = False) -> bytes:
    return _compile(source, arch, fast_math, "CUBIN")


def assembler_log(source: str, arch: int, fast_math: bool = False) -> str:
    """What `ptxas` says of each function's registers and memory."""
    return _compile(source, arch, fast_math, "ProgramLog").rstrip(b"\0").decode(errors="replace")


def image(source: str, card: int, fast_math: bool) -> bytes:
    """What the driver loads on a card: a cubin, or PTX where the card's generation is newer than NVRTC."""
    arch = max(known for known in architectures() if known <= card)
    return _compile(source, arch, fast_math, "CUBIN" if arch // 10 == card // 10 else "PTX")


@cache
def _api() -> Any:
    api = module("nvrtc")
    try:
        api.nvrtcVersion()
    except (RuntimeError, OSError) as error:
        raise TargetError("missing-extra", f"NVRTC's libraries were not found: {INSTALL_EXTRA}") from error
    return api


def _compile(source: str, arch: int, fast_math: bool, product: str) -> bytes:
    api = _api()
    if arch not in architectures():
        known = ", ".join(f"sm_{known}" for known in architectures())
        message = f"NVRTC {version()} does not compile for sm_{arch}: choose from {known}"
        raise TargetError("unsupported-device", message)
    options = [f"--gpu-architecture={'compute' if product == 'PTX' else 'sm'}_{arch}", "--std=c++17", "--minimal"]
    # NVRTC's own cache starts the driver, after which no child of `fork` can use a GPU.
    if api.nvrtcVersion()[1:] >= _FIRST_WITH_CACHE:
        options.append("--no-cache")
    if product == "ProgramLog":
        options.append("--ptxas-options=--verbose")
    # Line information changes no instruction. It is left out where it could only point into the generated code.
    if "\n#line " in source:
        options.append("--generate-line-info")
    if fast_math:
        options.append("--use_fast_math")
    _, program = api.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = api.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status:
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise InternalError(f"NVRTC refused the generated code ({status.name}):\n{log}")
        return _fetch(program, product)
    finally:
        api.nvrtcDestroyProgram(program)


def _fetch(program: Any, product: str) -> bytes:
    api = _api()
    _, size = getattr(api, f"nvrtcGet{product}Size")(program)
    content = bytearray(size)
    getattr(api, f"nvrtcGet{product}")(program, content)
    return bytes(content)
