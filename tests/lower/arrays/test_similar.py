"""Launches that differ only in their arguments and constants share their compiled code."""

import numpy as np
import pytest
from support.expect import floats, ints, same

import lanewise as lw
from lanewise import Array, f32, i32
from lanewise.devices.cpu.device import CpuDevice

n = lw.size("n")


def test_each_step_keeps_its_own_constants(target, monkeypatch, tmp_path):
    compiled, compile = [], CpuDevice.compile
    monkeypatch.setattr(CpuDevice, "compile", lambda self, kernel: compiled.append(kernel) or compile(self, kernel))
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path))
    steps = ((0.5, 1.0), (0.5, 1.0), (3.0, -0.0), (-2.0, 7.0), (0.25, 0.0), (0.5, 1.0), (1.5, 2.0))

    @lw.parallel
    def f(x: Array[f32, n], y: Array[f32, n]):
        top = f32(0)
        for scale, shift in steps:
            top = lw.max(x * scale + y * top + shift)
            x, y = y, x
        return top

    inputs = x, y = floats(50), floats(50, seed=1)
    top = np.float32(0)
    for scale, shift in steps:
        top = (x * np.float32(scale) + y * top + np.float32(shift)).max()
        x, y = y, x
    same(f(*inputs), top)
    assert target != "cpu" or 0 < len(compiled) <= 3


def test_a_failure_names_its_own_line():
    @lw.parallel
    def f(x: Array[i32, n], first: Array[i32, n], second: Array[i32, n]):
        total = lw.sum(x[first] + lw.sum(x))
        return lw.sum(x[second] + total)

    good, lines = np.arange(5, dtype=np.int32), []
    for indices in (good + 1, good), (good, good + 1):
        with pytest.raises(lw.KernelError) as caught:
            f(ints(5), *indices)
        lines.append(caught.value.line)
    assert lines[1] == lines[0] + 1
