"""Launchers whose parameters are complex numbers, records with arrays and indices, and records of arrays."""

import ctypes
import json

import numpy as np
from support.cuda.hosts import current_context, host_library
from support.cuda.target import cuda_target
from support.expect import close, floats

import lanewise as lw
from lanewise.cli.main import main

KERNELS = """
import lanewise as lw
from lanewise import Array, Mut, c64, f32, i16
n, m = lw.sizes("n m")
class Link(lw.Struct):
    weight: f32
    ends: Array[lw.Index[m, i16], 2]
class Mix(lw.Struct):
    gains: Array[f32, 2, 2]
    shift: c64
class Graph(lw.Struct, sizes=(n, m)):
    links: Array[Link[m], n]
    nodes: Array[c64, m]
@lw.kernel(threads=n)
def gather(graph: Graph[n, m], mix: Mix, turn: c64, out: Mut[c64, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        link = graph.links[i]
        out[i] = graph.nodes[link.ends[i % 2]] * link.weight * mix.gains[1, i % 2] * turn + mix.shift
"""
HOST = r"""
#include "k.hpp"
using namespace lanewise::exported::k;
extern "C" const char* run(Link* links, std::complex<float>* nodes, std::complex<float>* out, std::int64_t m) {
    static std::string text;
    try {
        Kernels gpu;
        gpu.gather({links, 6}, {nodes, m}, Mix{{{1, 2}, {3, 4}}, {5, 6}}, {0, 1}, {out, 6});
        gpu.synchronize();
        text = "";
    } catch (const lanewise::Error& error) {
        text = error.what();
    }
    return text.c_str();
}
"""


def test_a_launcher(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    (tmp_path / "host.cpp").write_text(HOST)
    links, nodes, i = np.zeros(6, [("weight", "f4"), ("ends", "i2", 2)]), floats(24).view(np.complex64), np.arange(6)
    links["weight"], links["ends"] = floats(6), np.arange(12).reshape(6, 2)
    with cuda_target(), lw.target("cuda"):
        assert main(["build", str(tmp_path / "k.py"), "-o", str(tmp_path), "--arch", "sm_90"]) == 0
        run = host_library(tmp_path / "host.cpp", tmp_path).run
        run.restype = ctypes.c_char_p
        arrays = lw.to_device(links), lw.to_device(nodes), lw.zeros(6, lw.c64)
        pointers = [ctypes.c_void_p(each.__cuda_array_interface__["data"][0]) for each in arrays]
        lw.synchronize()
        with current_context():
            assert not run(*pointers, ctypes.c_int64(12))
            assert b"graph.links.ends" in run(*pointers, ctypes.c_int64(11))
        close(arrays[2].numpy(), nodes[2 * i + i % 2] * links["weight"] * (3 + i % 2) * 1j + 5 + 6j)
    parameters = json.loads((tmp_path / "k.json").read_text())["kernels"][0]["parameters"]
    element = next(each["element"] for each in parameters if each["role"] == "array")
    ends = {"name": "ends", "type": "i16", "offset": 4, "shape": [2], "strides": [2], "index_below": "m"}
    assert element["fields"] == [{"name": "weight", "type": "f32", "offset": 0}, ends]
