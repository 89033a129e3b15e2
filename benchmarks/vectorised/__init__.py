"""Counts the instructions of kernels for sm_90, beside hand-vectorised CUDA. It needs no GPU, and times nothing."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import table, times
from benchmarks.sass import Cost, cost_of, widths_of
from benchmarks.vectorised import kernels
from lanewise.devices.cuda import nvrtc

ARCH = 90


class MainLoop(NamedTuple):
    """A loop that loads and stores, or else one that loads, or else the whole kernel. Tails are left out."""

    instructions: list[str]

    @staticmethod
    def of(cost: Cost) -> MainLoop:
        loops = [loop for loop in cost.loops if widths_of(loop, "LDG")]
        storing = [loop for loop in loops if widths_of(loop, "STG")]
        return min(map(MainLoop, storing or loops or [cost.instructions]), key=lambda loop: loop.per_byte)

    @property
    def bytes_moved(self) -> int:
        return sum(widths_of(self.instructions, "LDG") + widths_of(self.instructions, "STG")) // 8

    @property
    def per_byte(self) -> float:
        """This does not depend on how far the compiler has unrolled the loop."""
        return len(self.instructions) / self.bytes_moved

    @property
    def widths(self) -> str:
        kinds = (sorted(set(widths_of(self.instructions, kind)), reverse=True) for kind in ("LDG", "STG"))
        return " / ".join(", ".join(map(str, bits)) or "-" for bits in kinds)


def sources() -> dict[str, str]:
    head, *each = re.split(r'(?m)^(?=extern "C")', Path(__file__).with_name("by_hand.cu").read_text())
    return {re.search(r"(\w+)\(int", kernel)[1]: head + kernel for kernel in each}


def run() -> str:
    rows = []
    for name, source in sources().items():
        costs = [cost_of(nvrtc.cubin(text, ARCH)) for text in (getattr(kernels, name).source("cuda"), source)]
        ours, hand = map(MainLoop.of, costs)
        counts = [f"{16 * each.per_byte:.1f}" for each in (ours, hand)]
        usage = " / ".join(str(cost.registers) for cost in costs), str(costs[0].stack_bytes)
        rows.append([f"`{name}`", ours.widths, hand.widths, *counts, times(ours.per_byte / hand.per_byte), *usage])
    header = ["", "bits loaded / stored", "by hand", "instructions for 16 bytes", "by hand", "ratio"]
    return table([*header, "registers / by hand", "stack"], rows)
