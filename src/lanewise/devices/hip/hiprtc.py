"""Compiles HIP C++ to code objects, which needs no GPU.

hipRTC runs in a subprocess, because it crashes when it is given an architecture that it does not know.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from lanewise.devices.hip import worker
from lanewise.diagnostics.errors import InternalError, TargetError

_ARCHITECTURE = re.compile(r"gfx(\d{1,2})[0-9a-f]{2}")
_EMPTY_KERNEL = 'extern "C" __global__ void empty() {}'


def lanes_of(arch: str) -> int:
    """The number of lanes in a wavefront of this architecture."""
    if not (match := _ARCHITECTURE.fullmatch(arch)) or int(match[1]) < 9:
        raise _unknown(arch)
    return 64 if match[1] == "9" else 32


def library() -> Path:
    return Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib", "libhiprtc.so")


def code_object(source: str, arch: str) -> bytes:
    lanes_of(arch)
    with tempfile.TemporaryDirectory(prefix="lanewise-") as folder:
        output = Path(folder, "kernel.hsaco")
        command = [sys.executable, "-I", "-S", worker.__file__, str(library()), str(output)]
        command += [f"--offload-arch={arch}", "-std=c++20", "-O3"]
        done = subprocess.run(command, input=source.encode(), capture_output=True)
        log = done.stderr.decode(errors="replace").strip()
        if done.returncode == 0:
            return output.read_bytes()
        if done.returncode == worker.NO_LIBRARY:
            raise TargetError("missing-extra", f"hipRTC did not load ({log}): install ROCm, or set ROCM_PATH to it")
        # If even an empty kernel fails, the fault is in the architecture and not in our code.
        if subprocess.run(command, input=_EMPTY_KERNEL.encode(), capture_output=True).returncode:
            raise _unknown(arch)
    raise InternalError(f"hipRTC refused the generated code (status {done.returncode}):\n{log}")


def _unknown(arch: str) -> TargetError:
    message = f"hipRTC does not compile for {arch!r}: choose a name that `rocminfo` prints, such as gfx90a or gfx1100"
    return TargetError("unsupported-device", message)
