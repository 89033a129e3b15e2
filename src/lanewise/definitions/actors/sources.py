"""An actor's code as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise.definitions.compilation import compiling
from lanewise.definitions.handler import Handler
from lanewise.definitions.sources import compilation_for, source_text
from lanewise.diagnostics.errors import ArgumentError


def actor_source(actor: Handler, kind: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    if kind == "hip":
        expected, help = "`ir`, `cuda`, `ptx`, `llvm` or `asm` for an actor", "actors do not run on AMD's GPUs"
        raise ArgumentError("bad-setting", "kind", expected, repr(kind), help)
    if kind not in ("cuda", "ptx"):
        return source_text(actor, actor.variants(), kind, args, kwargs)
    compilation, layout = compilation_for(actor, actor.variants(), 32, args, kwargs, "cuda")
    with compiling(actor.name):
        from lanewise.codegen.cxx.actors import system_source
        from lanewise.devices.cuda import nvrtc

        source = system_source([compilation.lowered("cuda", layout)])
        return source if kind == "cuda" else nvrtc.ptx(source, fast_math=compilation.kernel.settings.fast_math)
