"""Compiles OpenCL C, after refusing a kernel that needs what the device lacks."""

from __future__ import annotations

import re
import warnings
from typing import Any

from lanewise.devices.opencl.drivers import calling, name_of, pocl_release
from lanewise.diagnostics.errors import TargetError
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import f64
from lanewise.ir.walk import operands_of, results_of, walk

_MANY_BARRIERS = 40
"""PoCL 3 takes up to a tenth of a second to optimise the code between two."""


def is_old_pocl(device: Any) -> bool:
    """It copies all the code after a barrier that may be skipped, which takes exponential time and can go wrong."""
    return 0 < pocl_release(device) < 4


def has(device: Any, extension: str) -> bool:
    return extension in device.extensions.split()


def options_for(device: Any, source: str, fast_math: bool = False) -> list[str]:
    """OpenCL C 1.2, unless the source has a use for a later release."""
    with calling() as cl:
        release = re.match(r"OpenCL (\d)", device.version)
        language = "3.0" if release and int(release[1]) >= 3 else "2.0" if " 2." in device.opencl_c_version else "1.2"
        options = ["-w", f"-cl-std=CL{language if re.search('sub_group_|lw_device_fence', source) else '1.2'}"]
        if not fast_math and device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if is_old_pocl(device) and source.count("barrier(") > _MANY_BARRIERS:
            options.append("-cl-opt-disable")
        if device.platform.name == "Oclgrind":
            # It cannot interpret all that its own optimiser makes.
            options += ["-DLANEWISE_RACE_CHECKER", "-cl-opt-disable"]
        return options


def build(context: Any, device: Any, code: str | bytes, options: list[str]) -> Any:
    """A program, from source or from a binary."""
    with calling() as cl, warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        if isinstance(code, bytes):
            return cl.Program(context, [device], [code]).build(options, [device])
        # lanewise has a disk cache of its own, and `False` turns off PyOpenCL's.
        return cl.Program(context, code).build(options, [device], cache_dir=False)


def refuse_what_is_lacking(kernel: Kernel, source: str, device: Any) -> None:
    def refuse(what: str, extension: str, op: n.Op | None, help: str) -> None:
        if not has(device, extension):
            where = f" at {op.span.in_user_code()}" if op and not op.span.file.startswith("<") else ""
            message = f"`{kernel.name}` uses {what}{where}, and {name_of(device)} lacks that ({extension})"
            raise TargetError("unsupported-device", f"{message}\nhelp: {help}")

    ops = list(walk(kernel.body))
    wide = next((op for op in ops if any(it.type is f64 for it in (*operands_of(op), *results_of(op)))), None)
    if wide or re.search(r"\bdouble\b", source):
        help = "use f32; a Python float is an f64 unless it is converted with `f32(...)`, or the kernel has `fast_math`"
        refuse("f64", "cl_khr_fp64", wide, help)
    for op in ops:
        if isinstance(op, n.Atomic) and op.result.type.bits == 64:
            is_extended = op.result.type.is_integer and op.op in ("min", "max", "and", "or", "xor")
            extension = f"cl_khr_int64_{'extended' if is_extended else 'base'}_atomics"
            refuse("a 64-bit atomic", extension, op, "use a 32-bit type")
