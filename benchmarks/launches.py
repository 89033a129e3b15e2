"""The host's time for one small call: on tensors, with sizes that change, and on a GPU whose driver does nothing."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

import lanewise as lw
from benchmarks.harness import Rival, interleave, measure, table, times
from benchmarks.launch_kernels import CALLS, CHANGING_LENGTHS, gather, multiply, repeated

_LENGTH = 256


def run() -> str:
    return f"{_on_tensors()}\n\n{_on_an_idle_gpu()}"


def _microseconds(seconds: float) -> str:
    return f"{seconds / CALLS * 1e6:.2f}"


def _on_tensors() -> str:
    def tensors(length: int) -> tuple[torch.Tensor, ...]:
        return torch.full((length,), 2.0), torch.full((length,), 3.0), torch.zeros(length)

    def theirs(*calls: tuple[torch.Tensor, ...]) -> Rival:
        turns = [calls[turn % len(calls)] for turn in range(CALLS)]

        def rival() -> torch.Tensor:
            for x, y, out in turns:
                torch.mul(x, y, out=out)
            return out

        return rival

    rows = []
    for title, lengths in (("of 256 elements", [_LENGTH]), ("whose length changes in each call", CHANGING_LENGTHS)):
        rivals = {
            "lanewise": repeated(multiply.options(), *map(tensors, lengths)),
            "PyTorch": theirs(*map(tensors, lengths)),
        }
        ours, other = measure(rivals, np.full(lengths[-1], 6, np.float32), seconds=1).values()
        rows.append([title, _microseconds(ours), _microseconds(other), times(ours / other)])
    return table(["\N{MICRO SIGN}s for three CPU tensors", "lanewise", "`torch.mul(..., out=)`", "ratio"], rows)


def _on_an_idle_gpu() -> str:
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "libcuda.so.1"), Path(__file__).with_name("idle_driver.cpp")
        subprocess.run(
            ["g++", "-O2", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library], check=True
        )
        driver_calls = ctypes.c_uint64.in_dll(ctypes.CDLL(str(library)), "idle_calls")

    def arrays(length: int, second: type = np.float32) -> tuple[lw.DeviceArray, ...]:
        with lw.target("cuda"):
            return lw.empty(length, np.float32), lw.empty(length, second), lw.empty(length, np.float32)

    rivals = {
        "a warm call on the CPU, with NumPy arrays": repeated(multiply.options(), tuple(np.ones((3, _LENGTH), "f4"))),
        "a proved kernel": repeated(multiply.options(), arrays(_LENGTH)),
        "the same, whose length changes in each call": repeated(multiply.options(), *map(arrays, CHANGING_LENGTHS)),
        "a kernel with a run-time check": repeated(gather.options(), arrays(_LENGTH, np.int64)),
    }
    counts = {}
    for name, rival in rivals.items():
        rival()
        before = driver_calls.value
        rival()
        counts[name] = (driver_calls.value - before) / CALLS
    on_cpu, *_ = (seconds := interleave(rivals, 2)).values()
    rows = [[name, _microseconds(took), times(took / on_cpu), f"{counts[name]:.1f}"] for name, took in seconds.items()]
    return table(["three `lw.DeviceArray`s on an idle driver", "\N{MICRO SIGN}s", "ratio", "driver calls"], rows)
