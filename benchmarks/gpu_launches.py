"""For `make gpu-bench`: the host's time to launch a small kernel on a card, beside PyTorch and Triton."""

from __future__ import annotations

import importlib
import importlib.util
import statistics
import time
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness import Rival, table, times
from benchmarks.launch_kernels import gather, multiply, repeated

_LENGTH, _ROUNDS = 256, 15
_CALLS = 200
"""Few enough that the driver's queue never fills, so that the host does not wait for the card."""


def compare(*, small: bool) -> str:
    calls, ones, zeros = 4 if small else _CALLS, np.ones(_LENGTH, np.float32), np.zeros(_LENGTH, np.int64)
    with lw.target("cuda"):
        arrays = tuple(map(lw.to_device, (2 * ones, 3 * ones, ones)))
    rivals = {"lanewise, on `lw.DeviceArray`s": repeated(multiply.options(), arrays, count=calls)}
    torch: Any = importlib.util.find_spec("torch") and importlib.import_module("torch")
    if torch and torch.cuda.is_available():

        def on_tensors(function: Any, *values: Any) -> Rival:
            return repeated(function, [torch.tensor(each, device="cuda") for each in (*values, ones)], count=calls)

        rivals["lanewise, on tensors"] = on_tensors(multiply.options(), 2 * ones, 3 * ones)
        rivals["the same, with a run-time check"] = on_tensors(gather.options(), 6 * ones, zeros)
        rivals["`torch.mul(..., out=)`"] = on_tensors(lambda x, y, out: torch.mul(x, y, out=out), 2 * ones, 3 * ones)
        if importlib.util.find_spec("triton"):
            launch = importlib.import_module("benchmarks.suite.with_triton").multiply(_LENGTH)
            rivals["Triton"] = on_tensors(launch, 2 * ones, 3 * ones)
    for name, rival in rivals.items():
        out = rival()
        np.testing.assert_array_equal(out.numpy() if isinstance(out, lw.DeviceArray) else out.cpu(), 6 * ones, name)
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(1 if small else _ROUNDS):
        for name, rival in rivals.items():
            lw.synchronize()
            start = time.perf_counter()
            rival()
            samples[name].append((time.perf_counter() - start) / calls)
    seconds = {name: statistics.median(each) for name, each in samples.items()}
    triton = seconds.get("Triton")
    rows = [[name, f"{took * 1e6:.1f}", times(took / triton) if triton else ""] for name, took in seconds.items()]
    return table(["the host's time for a launch", "\N{MICRO SIGN}s", "over Triton's"], rows)
