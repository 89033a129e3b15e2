"""Launchers that choose among a kernel's cases, and `--size`."""

import ctypes
import json

import numpy as np
import pytest
from support.cuda.hosts import current_context, host_library
from support.cuda.target import cuda_target
from support.expect import floats, same

import lanewise as lw
from lanewise.cli.main import main

KERNELS = r"""
import enum
from typing import Literal
import lanewise as lw
from lanewise import Array, Mut, f32, i32
n, d = lw.sizes("n d")
class Then(enum.Enum):
    EOF = 0
    RELU = 1
@lw.kernel(block=d, grid=lw.min(n, 2), specialize={d: (2, 4)})
def finish(x: Mut[f32, n, d], then: lw.Const[Then], bias: Array[f32, d] | None = None) -> None:
    j = lw.thread_idx.x
    for i in range(lw.block_idx.x, n, lw.grid_dim.x):
        v = x[i, j] if bias is None else x[i, j] + bias[j]
        x[i, j] = max(v, 0.0) if then is Then.RELU else v
@lw.kernel(block=1, grid=1)
def mark(x: Mut[f32, n], at: Array[lw.Index[n, i32], 2], text: lw.Const[Literal["a.b", "a_b", '"\n#error']]) -> None:
    x[at[1]] = 0.0
    x.view(lw.u8)[4 * at[1] + 3] = 0x3F if text == "a.b" else 0x40 if text == "a_b" else 0x41
"""
HOST = r"""
#include "k.hpp"
using namespace lanewise::exported::k;
extern "C" const char* run(int which, float* x, std::int64_t n, std::int64_t d, void* other) {
    static std::string text;
    try {
        Kernels gpu;
        if (which == 0) gpu.finish({x, {n, d}}, Then::RELU, {(float*)other, d});
        if (which == 1) gpu.finish({x, {n, d}}, Then::EOF_, {(float*)other, d});
        if (which == 2) gpu.finish({x, {n, d}}, Then::RELU, std::nullopt);
        if (which == 3) gpu.mark({x, n * d}, {(std::int32_t*)other, 2}, "a_b");
        gpu.synchronize();
        text = "";
    } catch (const lanewise::Error& error) {
        text = error.what();
    }
    return text.c_str();
}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    return str(tmp_path / "k.py")


def test_a_launcher_chooses_the_case(file, tmp_path):
    (tmp_path / "host.cpp").write_text(HOST)
    with cuda_target(), lw.target("cuda"):
        assert main(["build", file, "-o", str(tmp_path), "--arch", "sm_90"]) == 0
        function = host_library(tmp_path / "host.cpp", tmp_path).run
        function.restype = ctypes.c_char_p

        def run(which, x, other):
            arrays = lw.to_device(x), lw.to_device(other)
            first, second = (ctypes.c_void_p(each.__cuda_array_interface__["data"][0]) for each in arrays)
            lw.synchronize()
            with current_context():
                return function(which, first, *map(ctypes.c_int64, x.shape), second).decode() or arrays[0].numpy()

        x, bias = floats(5, 4), floats(4, seed=1)
        same(run(0, x, bias), np.maximum(x + bias, 0))
        same(run(1, floats(5, 2), bias), floats(5, 2) + bias[:2])
        same(run(2, x, bias), np.maximum(x, 0))
        assert "d = 3" in run(2, floats(5, 3), bias)
        same(run(3, x, np.int32([0, 7])).ravel(), np.where(np.arange(20) == 7, 2, x.ravel()))
        assert "out-of-bounds" in run(3, x, np.int32([0, 20]))
    cases = {each["entry"]: each["case"] for each in json.loads((tmp_path / "k.json").read_text())["kernels"]}
    assert len(cases) == 11
    assert cases["finish_d4_RELU_no_bias"] == {"sizes": {"d": 4}, "constants": {"then": "RELU"}, "absent": ["bias"]}


def test_a_size_on_the_command_line(file, tmp_path, capsys):
    assert main(["show", f"{file}:finish", "--size", "d=96"]) == 0
    shown = capsys.readouterr().out
    assert shown.count("kernel finish") == shown.count("block=(96, 1, 1)") == 4
    assert main(["check", file, "--size", "d=8,16", "--deny-warnings"]) == 0
    assert main(["check", file, "--size", "d=2000"]) == 1
    assert main(["check", file, "--size", "n=8"]) == 2
    assert "no definition here has it in `specialize=`" in capsys.readouterr().err
    with cuda_target():
        assert main(["build", file, "-o", str(tmp_path), "--arch", "sm_90", "--only", "finish", "--size", "d=8"]) == 0
    assert {each["block"][0] for each in json.loads((tmp_path / "k.json").read_text())["kernels"]} == {8}
