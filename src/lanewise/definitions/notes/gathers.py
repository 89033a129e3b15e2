"""Notes for the accesses that the `cpu` target makes lane by lane, when a kernel is called with small, dense arrays."""

from __future__ import annotations

from lanewise.codegen.llvm.machine import host
from lanewise.codegen.llvm.source import generate
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.kernel import Kernel
from lanewise.definitions.sources import compilation_for
from lanewise.devices.registry import CPU
from lanewise.diagnostics.diagnostic import Diagnostic, diagnose
from lanewise.ir import nodes as n
from lanewise.runtime.targets import chosen

_HELP = "if the algorithm allows, let the last index rise by one from lane to lane, and keep the others the same"


def gathers(kernel: Kernel) -> list[Diagnostic]:
    """A note for each gather and scatter. The kernel must pass `lw.check` without arguments."""
    compilation, layout = compilation_for(kernel, chosen().warp_size, (), {}, CPU)
    with compiling(kernel.name):
        found = generate(compilation.lowered(CPU, layout), host()).gathers
    return list(dict.fromkeys(map(_note, found)))


def _note(op: n.Load | n.Store) -> Diagnostic:
    access, kind = ("read", "gather") if isinstance(op, n.Load) else ("write", "scatter")
    message = f"on a CPU, this {access} of `{op.place.buffer.name}` is a {kind}"
    label = "neighbouring lanes may point far apart"
    return diagnose("gather", op.span, message, label=label, help=_HELP, severity="note")
