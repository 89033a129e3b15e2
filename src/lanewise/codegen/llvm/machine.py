"""Describes the processor to generate code for, and runs LLVM to turn IR text into machine code for it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm

LLVM_LOCK = threading.RLock()
"""Must be held during every call into LLVM, which is not thread-safe."""
_MAX_OPTIMISED_BLOCKS = 600
"""Some of LLVM's usual passes take time quadratic in the basic blocks. A large tiled kernel has about 200."""
_MAX_HOISTING_BLOCKS = 1200
"""A constant that is hoisted out of the loop over warps is live in every block, which slows the register allocator."""


@dataclass(frozen=True)
class CpuModel:
    triple: str
    cpu: str
    features: str
    forced_width: int | None = None
    forced_serial_lanes: int | None = None
    """These two replace the cost model's choices wherever that is safe, so that tests can reach every schedule."""

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512f") else 256 if self.has("avx2") else 128

    @property
    def register_bytes(self) -> int:
        """The size of all vector registers together."""
        return (32 if self.has("avx512f") or self.has("neon") else 16) * self.vector_bits // 8

    @property
    def accumulator_bytes(self) -> int:
        """The size of the vector registers that a loop can give to accumulators, and still have some for operands."""
        return (16 if self.has("avx512f") or self.has("neon") else 12) * self.vector_bits // 8

    @property
    def masks_are_free(self) -> bool:
        """Whether a masked access costs no more than a plain one."""
        return self.has("avx512bw")

    def permutes(self, size: int) -> bool:
        """Whether one instruction picks any elements of `size` bytes from two whole registers."""
        return self.masks_are_free and (size > 1 or self.has("avx512vbmi"))

    @property
    def is_early_zen(self) -> bool:
        """Whether this is an AMD Zen before Zen 4. Masked stores are very slow on those."""
        return self.is_zen and not self.masks_are_free

    @property
    def gathers_quickly(self) -> bool:
        """Whether the processor has a gather instruction that is faster than separate loads."""
        return self.has("avx2") and not self.is_early_zen

    @property
    def is_zen(self) -> bool:
        """Whether this is an AMD Zen. Only AMD implements SSE4a, so that feature identifies the vendor."""
        return self.has("sse4a") and self.has("avx2")

    @property
    def converts_f16(self) -> bool:
        return self.has("f16c") or self.has("neon")

    def object_code(self, source: str, *, optimise: bool = True) -> bytes:
        """Compiles `source` to an object file. Without `optimise`, the code is quick to make but slow to run."""
        with LLVM_LOCK:
            module = self._optimised(source) if optimise else self._parsed(source)
            with self._back_end(source):
                return bytes(_target_machine(self, 2 if optimise else 0).emit_object(module))

    def assembly(self, source: str) -> str:
        with LLVM_LOCK:
            module = self._optimised(source)
            with self._back_end(source):
                return str(_target_machine(self, 2).emit_assembly(module))

    def optimised_source(self, source: str) -> str:
        with LLVM_LOCK:
            return str(self._optimised(source))

    @contextmanager
    def _back_end(self, source: str) -> Iterator[None]:
        """Turns off the passes that only cost time. LLVM's flags are global, and Numba may share them."""
        # Only on Zen does LLVM schedule a second time, and the processor reorders instructions anyway.
        flags = ["disable-post-ra"] if self.is_zen else []
        flags += ["disable-machine-licm"] if _block_count(source) > _MAX_HOISTING_BLOCKS else []
        for flag in flags:
            llvm.set_option("lanewise", f"-{flag}=true")
        try:
            yield
        finally:
            for flag in flags:
                llvm.set_option("lanewise", f"-{flag}=false")

    def _parsed(self, source: str) -> Any:
        target = _target_machine(self, 2)
        # An LLVM context never frees its constants, so each module gets a context of its own.
        module = llvm.parse_assembly(
            f'target triple = "{self.triple}"\ntarget datalayout = "{target.target_data}"\n{source}',
            llvm.create_context(),
        )
        module.verify()
        return module

    def _optimised(self, source: str) -> Any:
        target, module = _target_machine(self, 2), self._parsed(source)
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
        builder = llvm.create_pass_builder(target, options)
        is_huge = _block_count(source) > _MAX_OPTIMISED_BLOCKS
        passes = _linear_passes() if is_huge else builder.getModulePassManager()
        passes.run(module, builder)
        # llvmlite leaks pass managers, because their first base class hides this method. So we call it ourselves.
        llvm.newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()
        return module


AVX2 = CpuModel("x86_64-unknown-linux-gnu", "x86-64-v3", "+avx2,+f16c,+fma")
AARCH64 = CpuModel("aarch64-unknown-linux-gnu", "generic", "+neon")


@cache
def host() -> CpuModel:
    return CpuModel(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def _block_count(source: str) -> int:
    return source.count(":\n")


def _linear_passes() -> Any:
    """The passes that the generated code cannot do without. Instruction selection folds most of what they leave."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_aggressive_dce_pass()
    passes.add_simplify_cfg_pass()
    return passes


@cache
def _target_machine(machine: CpuModel, level: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=level, reloc="pic", codemodel="small")
