"""The `Target` record, and the registry of all targets.

A target says how a checked kernel is lowered, printed and run. The rest of lanewise asks the record, and never looks
at the name. A record's parts are functions that import their module when first called, so a program pays only for the
targets that it uses.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, cast

from lanewise.devices.base import Accelerator, Device
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.kernel import MAX_BLOCK_THREADS, Kernel

if TYPE_CHECKING:
    from lanewise.codegen.cxx.dialects.base import Dialect
    from lanewise.lower.arrays.schedule import Schedule
    from lanewise.lower.passes import Pass

WARP_SIZES = (32, 64)

Printer: TypeAlias = Callable[[Kernel], str]


class Toolchain(Protocol):
    """Compiles a target's source files for `lanewise build`, with no device."""

    suffix: str
    """The extension of a source file."""

    def architectures(self, given: Sequence[str], warp_size: int) -> list[str]:
        """Checks the values of `--arch`, or gives the common architectures if there are none."""

    def binaries(self, source: str, architectures: Sequence[str], fast_math: bool) -> dict[str, bytes]:
        """The compiled files by their extensions, in the order in which a host should try to load them."""


class Limits(NamedTuple):
    """What a target can run, where that is less than the language allows. A kernel that needs more is refused."""

    block_threads: int = MAX_BLOCK_THREADS
    shared_bytes: int | None = None


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    describe: Callable[[], str]
    """A line about this machine's device, for `lanewise info`. Raises `TargetError` to say why there is none."""
    passes: Callable[[], Sequence[Pass]] | None
    """None for an interpreter, which takes the IR as the front end made it, and relies on no analysis."""
    schedule: Callable[[int], Schedule]
    """The shapes of an array function's kernels, given the warp size."""
    open_device: Callable[..., Device] | None
    """None if the target is only compiled for. With `has_own_memory`, it takes an ordinal."""
    has_own_memory: bool = False
    """Whether its devices are `Accelerator`s."""
    count_devices: Callable[[], int] | None = None
    """If it is given and finds a device, new arrays go there when no target is chosen."""
    ordinal_of: Callable[[str], int] | None = None
    """The device that `lw.target("NAME:TEXT")` chooses by its text."""
    current_ordinal: Callable[[], int] = field(default=lambda: 0)
    """The device to use where neither the arguments nor `lw.target` choose one."""
    dlpack_type: int | None = None
    """The `DLDeviceType` under which its arrays are shared with other libraries, if they can be."""
    vendor: str = ""
    """For messages."""
    warp_sizes: tuple[int, ...] = WARP_SIZES
    limits: Limits = field(default_factory=Limits)
    merges_accesses: bool = False
    """Whether its passes make wide accesses, so that a kernel may have a variant for each alignment of its arrays."""
    has_grid_barrier: bool = False
    """Whether its code can wait for the whole grid. If not, a kernel with such barriers is launched phase by phase."""
    prefers_rows: bool = False
    """Whether a stencil's blocks should be rows, which go through memory in order, and not tiles."""
    dialect: Callable[[], Dialect] | None = None
    """The table of its C-family language. `source(name)` prints a kernel in it."""
    printers: Mapping[str, Printer] = field(default_factory=dict)
    """The other kinds of `source`. Each takes a lowered kernel."""
    actor_printers: Mapping[str, Printer] = field(default_factory=dict)
    """The kinds of `source` for an actor. Each takes its lowered resident kernel."""
    toolchain: Callable[[], Toolchain] | None = None

    def device(self, ordinal: int = 0) -> Device:
        """Always the same object for one ordinal, since compiled programs are looked up by it."""
        if (key := (self, ordinal)) not in _devices:
            assert self.open_device is not None
            _devices.setdefault(key, self.open_device(ordinal) if self.has_own_memory else self.open_device())
        return _devices[key]


class DeviceId(NamedTuple):
    """A device with memory of its own, which the runtime calls a GPU: its target's name, and its number there."""

    kind: str
    ordinal: int

    @property
    def target(self) -> Target:
        return TARGETS[self.kind]

    @property
    def device(self) -> Accelerator:
        return cast(Accelerator, TARGETS[self.kind].device(self.ordinal))

    def __str__(self) -> str:
        return f"GPU {self.ordinal}" if self.kind == CUDA.name else f"{self.kind}:{self.ordinal}"


TARGETS: dict[str, Target] = {}
_devices: dict[tuple[Target, int], Device] = {}


def register(target: Target) -> Target:
    if TARGETS.setdefault(target.name, target) is not target:
        raise ValueError(f"there is already a target named {target.name!r}")
    return target


def target_of(device: Device) -> Target:
    return device.adapted(TARGETS[device.name])


def runnable_names() -> list[str]:
    return [name for name, target in TARGETS.items() if target.open_device]


def open_accelerators() -> list[Accelerator]:
    return [device for device in list(_devices.values()) if isinstance(device, Accelerator)]


def _constant(module: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(import_module(f"lanewise.{module}"), name)


def _function(module: str, name: str) -> Callable[..., Any]:
    return lambda *args: _constant(module, name)()(*args)


def _card_number(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 6):
        raise ArgumentError("bad-setting", "target", "the number of a card, as in `cuda:1`", repr(f"cuda:{text}"))
    return int(text)


def _cpu_passes() -> Sequence[Pass]:
    from lanewise.lower.passes import cpu_passes

    return cpu_passes(lambda: CPU.device().has_few_registers)


def _cpu_schedule(warp_size: int) -> Schedule:
    from lanewise.lower.arrays.schedule import cpu_schedule

    return cpu_schedule(warp_size, CPU.device().has_few_registers)


_LLVM_PRINTERS = {
    "llvm": _function("codegen.llvm.source", "llvm_source"),
    "asm": _function("codegen.llvm.source", "assembly"),
}

CPU = register(
    Target(
        "cpu",
        describe=_function("devices.cpu.device", "describe"),
        passes=_cpu_passes,
        schedule=_cpu_schedule,
        open_device=_function("devices.cpu.device", "CpuDevice"),
        prefers_rows=True,
        printers={"schedule": _function("codegen.llvm.source", "schedule_text"), **_LLVM_PRINTERS},
        actor_printers=_LLVM_PRINTERS,
    )
)
CUDA = register(
    Target(
        "cuda",
        describe=_function("devices.cuda.device", "describe"),
        passes=_constant("lower.passes", "CUDA_PASSES"),
        merges_accesses=True,
        has_grid_barrier=True,
        schedule=_function("lower.arrays.schedule", "gpu_schedule"),
        open_device=_function("devices.cuda.device", "CudaDevice"),
        has_own_memory=True,
        count_devices=_function("devices.cuda.device", "gpu_count"),
        ordinal_of=_card_number,
        current_ordinal=_function("devices.cuda.device", "current_gpu"),
        dlpack_type=2,
        vendor="NVIDIA",
        warp_sizes=(32,),
        dialect=_constant("codegen.cxx.dialects.cuda", "CUDA"),
        printers={"ptx": _function("devices.cuda.toolchain", "kernel_ptx")},
        actor_printers={
            "cuda": _function("devices.cuda.toolchain", "actor_source"),
            "ptx": _function("devices.cuda.toolchain", "actor_ptx"),
        },
        toolchain=_function("devices.cuda.toolchain", "CudaToolchain"),
    )
)
DEBUG = register(
    Target(
        "debug",
        describe=lambda: "an interpreter",
        passes=None,
        schedule=_function("lower.arrays.schedule", "debug_schedule"),
        open_device=_function("devices.debug.device", "DebugDevice"),
    )
)
OPENCL = register(
    Target(
        "opencl",
        describe=_function("devices.opencl.drivers", "describe"),
        passes=_constant("lower.opencl", "PORTABLE_PASSES"),
        schedule=_function("lower.arrays.schedule", "opencl_schedule"),
        open_device=_function("devices.opencl.device", "OpenClDevice"),
        has_own_memory=True,
        ordinal_of=_function("devices.opencl.drivers", "ordinal_of"),
        vendor="OpenCL",
        warp_sizes=(32,),
        dialect=_constant("codegen.cxx.dialects.opencl", "OPENCL"),
    )
)
HIP = register(
    Target(
        "hip",
        describe=_function("devices.hip.toolchain", "describe"),
        passes=_constant("lower.passes", "WIDE_GPU_PASSES"),
        merges_accesses=True,
        has_grid_barrier=True,
        schedule=CUDA.schedule,
        open_device=None,
        vendor="AMD",
        dialect=_constant("codegen.cxx.dialects.hip", "HIP"),
        toolchain=_function("devices.hip.toolchain", "HipToolchain"),
    )
)
