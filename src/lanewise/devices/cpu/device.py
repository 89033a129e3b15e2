"""The `cpu` device."""

from __future__ import annotations

import llvmlite

from lanewise.codegen.llvm.machine import CpuModel, host
from lanewise.devices.base import ActorCode, ActorRunner, Device, Program
from lanewise.devices.cpu.pool import pool_code
from lanewise.devices.cpu.program import CpuBinary, CpuProgram
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.walk import contains


def describe() -> str:
    import platform

    from llvmlite import binding

    return f"{platform.machine()}, {binding.get_host_cpu_name()}"


class CpuDevice(Device):
    name = "cpu"
    launches_natively = True

    def __init__(self, machine: CpuModel | None = None) -> None:
        """By default it compiles for this processor. Another `machine` may have only a subset of its features."""
        self.machine = machine or host()

    @property
    def has_few_registers(self) -> bool:
        return not self.machine.has("avx512f")

    def fingerprint(self) -> str:
        return f"llvmlite {llvmlite.__version__}, {self.machine}"

    def compile(self, kernel: Kernel) -> CpuBinary:
        from lanewise.codegen.llvm.source import generate

        generated = generate(kernel, self.machine)
        return CpuBinary(
            self.machine.object_code(generated.source),
            pool_code(),
            kernel.block,
            len(kernel.sizes),
            tuple(scalar.type for scalar in kernel.scalars),
            tuple(len(array.shape) for array in kernel.arrays),
            generated.sites,
            generated.work,
            generated.polls,
            generated.interleaved,
            generated.locked,
            kernel.scratch,
            contains(kernel.body, n.Atomic),
        )

    def load(self, compiled: CpuBinary) -> Program:
        return CpuProgram(compiled)

    def actor_runner(self, code: ActorCode, words: int) -> ActorRunner:
        from lanewise.devices.cpu.actors import CpuActorRunner

        return CpuActorRunner(code, words)
