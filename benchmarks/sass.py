"""Reads registers, spills and instructions out of a cubin."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import nvidia


class Cost(NamedTuple):
    registers: int
    instructions: list[str]
    """The mnemonics, without the padding and the trap after the last `EXIT`."""
    stack_bytes: int
    """Where spills go."""
    loops: list[list[str]]
    """The mnemonics from each label to a later branch back to it."""

    @property
    def widest_load(self) -> int:
        """From global memory, in bits."""
        return max(widths_of(self.instructions, "LDG"), default=0)


def widths_of(instructions: list[str], kind: str) -> list[int]:
    """The bits that each instruction of this kind moves, such as `LDG` or `STS`."""
    found = (re.search(r"\.[US]?(8|16|64|128)\b", name) for name in instructions if name.split(".")[0] == kind)
    return [int(width[1]) if width else 32 for width in found]


def cost_of(image: bytes) -> Cost:
    tools = next(path for path in Path(nvidia.__path__[0]).glob("*/bin") if (path / "cuobjdump").exists())
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(image)
        file.flush()
        usage, listing = (
            subprocess.run([tools / tool, flag, file.name], capture_output=True, text=True, check=True).stdout
            for tool, flag in (("cuobjdump", "--dump-resource-usage"), ("nvdisasm", "--print-code"))
        )
    instructions, labels, loops = list[str](), dict[str, int](), list[list[str]]()
    for label, name, rest in re.findall(
        r"(?m)^(\.L_\w+):|/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+ )?([A-Z][\w.]*)(.*)", listing
    ):
        if label:
            labels[label] = len(instructions)
            continue
        instructions.append(name)
        if name.startswith("BRA") and (target := re.search(r"\.L_\w+", rest)) and target[0] in labels:
            loops.append(instructions[labels[target[0]] :])
    while instructions[-1] == "NOP":
        instructions.pop()
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    return Cost(int(registers), instructions[:-1], int(stack), loops)
