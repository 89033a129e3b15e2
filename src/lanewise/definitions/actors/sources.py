"""An actor's code as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise.definitions.actors.handler import Handler
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.sources import code_kinds, compilation_for, source_text, warp_size_for
from lanewise.diagnostics.errors import ArgumentError
from lanewise.runtime.targets import alternatives


def actor_source(actor: Handler, kind: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    if (target := code_kinds().get(str(kind))) is None:
        return source_text(actor, kind, args, kwargs)
    if kind not in target.actor_printers:
        kinds = [each for each, owner in code_kinds().items() if each in owner.actor_printers]
        help = f"actors do not run on {target.vendor or target.name}'s GPUs"
        raise ArgumentError("bad-setting", "kind", f"{alternatives(['ir', *kinds])} for an actor", repr(kind), help)
    compilation, layout = compilation_for(actor, warp_size_for(kind), args, kwargs, target)
    with compiling(actor.name):
        return target.actor_printers[kind](compilation.lowered(target, layout))
