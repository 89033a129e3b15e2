"""The passes that take checked IR to what a code generator accepts, in order, for each target."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from lanewise.ir.kernel import Kernel
from lanewise.lower.collectives import lower_collectives
from lanewise.lower.cpu.top_barriers import lift_barriers
from lanewise.lower.gpu.active_lanes import carry_active_lanes
from lanewise.lower.gpu.cut_loops import cut_loops
from lanewise.lower.intrinsics import lower_intrinsics
from lanewise.lower.simplify import simplify
from lanewise.lower.simplify.narrow import narrow
from lanewise.lower.stencil import lower_stencil
from lanewise.records import dataclass


@dataclass(frozen=True, slots=True)
class Pass:
    name: str
    run: Callable[[Kernel], Kernel]


def lowering(target: Literal["cpu", "cuda"]) -> list[Pass]:
    if target == "cpu":
        # NVRTC hoists and unrolls by itself. The few LLVM passes that the CPU can afford to wait for do not.
        tidy = Pass("simplify", partial(simplify, tune_loops=True))
        return [
            Pass("stencil", partial(lower_stencil, target=target)),
            Pass("top barriers", lift_barriers),
            tidy,
            Pass("collectives", lower_collectives),
            Pass("narrow", narrow),
            Pass("intrinsics", partial(lower_intrinsics, target=target)),
            tidy,
        ]
    tidy = Pass("simplify", simplify)
    return [
        Pass("stencil", partial(lower_stencil, target=target)),
        Pass("cut loops", cut_loops),
        tidy,
        Pass("collectives", partial(lower_collectives, masked_reductions=True)),
        Pass("narrow", narrow),
        Pass("intrinsics", partial(lower_intrinsics, target=target)),
        tidy,
        Pass("active lanes", carry_active_lanes),
    ]
