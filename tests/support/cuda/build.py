"""Compiles the native code that the CUDA tests run, and caches it under build/ by a hash of its inputs."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from support.cuda.matrices import instructions_for

NATIVE = Path(__file__).parent / "native"
STORE = NATIVE.parents[3] / "build" / "cuda"

_KERNEL_FLAGS = [
    *("-std=c++20", "-O0", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-builtin", "-w", "-pipe"),
    *("-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error"),
    *("-fno-asynchronous-unwind-tables", "-Ulinux", "-Uunix"),
]
_FUSING_FLAGS = [
    *("-O1", "-fexpensive-optimizations", "-ffp-contract=fast", *["-mfma"] * (platform.machine() == "x86_64")),
    # The scheduler identifies a barrier by its return address, so calls must not be copied. It also swaps shared
    # memory between blocks, which the compiler cannot see.
    *("-fno-inline", "-fno-thread-jumps", "-fno-tree-dominator-opts", "-fno-tree-ch", "-fno-ipa-reference"),
    "-fno-ipa-modref",
]
_ASM = re.compile(r'asm(?: volatile)?\("([\w.]+) [^"]*" :(.*?)\);')
_VOLATILE_READ = "*(volatile U*)p"
_ENTRY = """
extern "C" char __start_harness_shared[] __attribute__((visibility("hidden")));
extern "C" char __stop_harness_shared[] __attribute__((visibility("hidden")));
__shared__ __attribute__((used)) char __harness_some_shared;
extern "C" __attribute__((visibility("default"))) const harness::Kernel __harness_kernel = {
    [](const char* arguments) { harness::enter(%s, arguments); }, __start_harness_shared, __stop_harness_shared};
"""


def fuses(entry):
    """Whether to compile this kernel with fused multiply-adds. A GPU's compiler may do either, so tests patch this."""
    return False


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def stored(name, make):
    """The path of `name`, which `make(path)` writes unless it is there. Many processes may do this at once."""
    path = STORE / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=STORE) as scratch:
            make(Path(scratch, path.name))
            os.replace(Path(scratch, path.name), path)
    return path


@cache
def _toolchain():
    compiler = Path(shutil.which("g++") or "g++").resolve()
    sources = [path.read_bytes() for path in [*sorted(NATIVE.glob("*.[ch]pp")), NATIVE.parent / "matrices.py"]]
    return digest(
        sources, _KERNEL_FLAGS, _FUSING_FLAGS, _ENTRY, str(compiler), compiler.stat().st_mtime, platform.machine()
    )


def _gxx(*arguments, source=None):
    done = subprocess.run(["g++", *map(str, arguments)], input=source, capture_output=True, text=True)
    assert done.returncode == 0, f"g++ failed:\n{done.stderr[:4000]}"


def scheduler_library():
    sources = NATIVE / "scheduler.cpp", NATIVE / "maths.cpp"
    # Fibres switch stacks, which would trip a shadow stack and the checks of a fortified `siglongjmp`.
    flags = "-std=c++17", "-O2", "-shared", "-fPIC", "-fcf-protection=none", "-U_FORTIFY_SOURCE"
    return stored(f"{_toolchain()}/libscheduler.so", lambda path: _gxx(*flags, *sources, "-o", path))


def driver_library():
    flags = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
    return stored(f"{_toolchain()}/libcuda.so.1", lambda path: _gxx(*flags, NATIVE / "libcuda.cpp", "-o", path))


def _dynamic_bytes(source):
    return re.search(r"(\d+) bytes of dynamic shared", source)[1]


def kernel_library(source, entry, arch, hip):
    """`source` compiled for the harness, with traps for undefined behaviour. `entry` is its kernel's C++ name."""
    arch = arch if "__CUDA_ARCH__" in source else 0
    fused = fuses(entry)
    flags = _KERNEL_FLAGS + _FUSING_FLAGS * fused

    def instruction(match):
        operands = re.findall(r'"=?\w"\(((?:[^()]|\([^()]*\))*)\)', match[2])
        if "%%envreg" in match[0]:
            return f"{operands[0]} = ::harness::workspace() >> {32 * ('%%envreg1' in match[0])};"
        return f"::harness::{match[1].replace('.', '_')}({', '.join(operands)});"

    def precompile(path):
        _gxx(*flags, "-x", "c++-header", NATIVE / "harness.hpp", "-o", path)

    def make(path):
        header = stored(f"{_toolchain()}/{'fusing' if fused else 'harness'}.hpp.gch", precompile).with_suffix("")
        # A thread may poll with a volatile read, so the scheduler must be able to switch threads there.
        code = _ASM.sub(instruction, source).replace(_VOLATILE_READ, f"(::harness::pause(), {_VOLATILE_READ})")
        code = re.sub(
            r"extern (__shared__ .* lw_shared)\[\]", lambda found: f"{found[1]}[{_dynamic_bytes(source)}]", code
        )
        vendor = f'#include "{NATIVE}/hip.hpp"' if hip else f"#define __CUDA_ARCH__ {arch * 10}"
        text = f"{vendor}\n{instructions_for(source)}{code}{_ENTRY % entry}"
        linking = "-shared", "-nostdlib", "-lgcc", "-o", path
        _gxx(*flags, "-include", header, "-I", NATIVE, "-x", "c++", "-", *linking, source=text)

    return stored(f"{_toolchain()}/{digest(source, entry, arch, hip, fused)}.so", make)
