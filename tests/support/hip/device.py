"""Runs a kernel's HIP source on the harness, with wavefronts of 64 lanes, in place of the `cpu` target.

Where ROCM_PATH is set, hipRTC also compiles the source for each of `ARCHITECTURES` that has enough lanes.
"""

import ctypes
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from support.cuda import build
from support.cuda.harness import HostKernel

from lanewise import u64
from lanewise.codegen.cxx.dialects.hip import HIP
from lanewise.codegen.cxx.names import entry_name
from lanewise.codegen.cxx.parameters import FAILURE_WORDS, PRINT_WORDS, parameters_of
from lanewise.codegen.cxx.source import kernel_source
from lanewise.devices import registry
from lanewise.devices.base import Allocation, Device, Program
from lanewise.devices.cuda import program, reports
from lanewise.devices.cuda.queue import PendingWork
from lanewise.devices.hip import hiprtc
from lanewise.ir.sites import Site, reporting_ops

ARCHITECTURES = ("gfx90a", "gfx942", "gfx1100")
HAS_ROCM = "ROCM_PATH" in os.environ
_HOST_MEMORY = SimpleNamespace(api=SimpleNamespace(cuMemcpyDtoH=lambda *given: (not ctypes.memmove(*given),)))


def compile_everywhere(source, warp_size):
    def compile_for(arch):
        key = build.digest(source, arch, os.environ["ROCM_PATH"], Path(hiprtc.__file__).read_bytes())
        return build.stored(f"hip/{key}.hsaco", lambda path: path.write_bytes(hiprtc.code_object(source, arch)))

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_for, [arch for arch in ARCHITECTURES if hiprtc.lanes_of(arch) >= warp_size]))


class _Harness(Device):
    name = "cpu"

    def fingerprint(self):
        return "HIP on the harness"

    def compile(self, kernel):
        source, sites = kernel_source(kernel, HIP), tuple(map(Site.of, reporting_ops(kernel)))
        if HAS_ROCM:
            compile_everywhere(source, kernel.warp_size)
        return program.CudaBinary(source, entry_name(kernel.name), kernel.block, tuple(parameters_of(kernel)), sites)

    def load(self, compiled):
        return _Program(compiled)


class _Program(Program):
    def __init__(self, compiled):
        self._compiled, self._kernel = compiled, HostKernel(compiled.image, compiled.entry, hip=True)

    def launch(self, launch):
        parameters, sites = self._compiled.parameters, self._compiled.sites
        flag, record, log = (np.zeros(count, np.uint64) for count in (1, FAILURE_WORDS, PRINT_WORDS))
        slot = reports.FailureSlot(flag.ctypes.data, record.ctypes.data, record)
        flight = PendingWork(None, checks=[(slot, sites)], log=Allocation(log.ctypes.data, log.nbytes, log))
        layout = "@" + "".join((parameter.type or u64).struct_code for parameter in parameters)
        arguments = struct.pack(layout, *[program.reader(parameter)(launch, flight) for parameter in parameters])
        self._kernel.run(launch.grid, self._compiled.block, arguments, warp_size=64)
        reports.write_prints(_HOST_MEMORY, flight.log, sites)
        if error := slot.take(sites):
            raise error


_TARGET = replace(registry.HIP, name="cpu", open_device=_Harness)


@contextmanager
def hip_as_cpu():
    with mock.patch.dict(registry.TARGETS, cpu=_TARGET):
        yield
