"""Format 1, as docs/exporting.md states it. Hosts are compiled against it, so none of this may change."""

import ctypes
import json
import re
import struct

import numpy as np
import pytest
from support.cuda.cubins import entry_of
from support.cuda.hosts import current_context
from support.cuda.target import cuda_target

import lanewise as lw
from lanewise.codegen.cxx.parameters import FAILURE_WORDS, PRINT_HEADER_WORDS, PRINT_WORDS
from lanewise.devices.cuda.bindings import call

REPORTS = "failed:pointer failure:pointer prints:pointer"
LAYOUTS = {
    "saxpy": f"n:i64 a:f32 x:pointer x:i64 y:pointer y:i64 {REPORTS}",
    "below": f"m:i64 n:i64 x:pointer x:i64 x:i64 y:pointer y:i64 y:i64 {REPORTS}",
    "shift": "n:i64 flip:boolean by_at_x:f32 by_at_y:f32 by_tag:i8 scale_0:f16 scale_1:f64 "
    f"things:pointer things:i64 {REPORTS}",
    "trusting": f"m:i64 n:i64 base:i64 x:pointer x:i64 where:pointer where:i64 y:pointer y:i64 {REPORTS}",
    "greet": f"n:i64 value:f32 {REPORTS}",
}


@pytest.fixture
def manifest(built):
    return json.loads((built / "kernels.json").read_text())


def test_the_order_of_parameters(manifest):
    found = {
        kernel["entry"]: " ".join(f"{each['name']}:{each['type']}" for each in kernel["parameters"])
        for kernel in manifest["kernels"]
    }
    assert {name: found[name] for name in LAYOUTS} == LAYOUTS
    assert {"differences_i32", "differences_f64"} < found.keys()
    assert (manifest["format"], FAILURE_WORDS, PRINT_HEADER_WORDS, PRINT_WORDS) == (1, 23, 2, 1 << 20)


def test_the_manifest_agrees_with_the_compiler(manifest, built):
    for kernel in manifest["kernels"]:
        source, cubin, *_, ptx = (built / name for name in kernel["files"])
        assert ("--use_fast_math" in source.read_text()) == kernel["fast_math"] == (kernel["name"] == "below")
        for symbol in (kernel["entry"], kernel["dense_entry"]):
            assert re.search(rf"\.visible \.entry {symbol}\(", ptx.read_text()) and ".target sm_75" in ptx.read_text()
            entry = entry_of(cubin.read_bytes(), symbol)
            assert [offset for offset, _ in entry.parameters] == [each["offset"] for each in kernel["parameters"]]
            assert entry.max_threads == np.prod(kernel["block"])


def test_a_host_needs_only_the_driver_and_the_documented_layout(manifest, built):
    with cuda_target(), lw.target("cuda"):
        x, where = lw.to_device(np.float32([10, 20, 30])), lw.to_device(np.int64([2, 0, 7, 1]))
        y, failed, failure = lw.zeros(8, lw.f32), lw.zeros(1, lw.u32), lw.zeros(23, lw.u64)
        at = [array.__cuda_array_interface__["data"][0] for array in (x, where, y, failed, failure)]
        packed = ctypes.create_string_buffer(struct.pack("11q", 4, 3, at[0], 1, at[1], 1, at[2], 2, *at[3:], 0))
        size = ctypes.c_size_t(88)
        extra = (ctypes.c_size_t * 5)(1, ctypes.addressof(packed), 2, ctypes.addressof(size), 0)
        with current_context() as api:
            module = call(api.cuModuleLoadData, (built / "kernels.sm_90.cubin").read_bytes())
            function = call(api.cuModuleGetFunction, module, b"gather")
            call(api.cuLaunchKernel, function, 1, 1, 1, 32, 1, 1, 0, 0, 0, ctypes.addressof(extra))
            call(api.cuCtxSynchronize)
            call(api.cuModuleUnload, module)
        assert y.numpy().tolist() == [30, 0, 10, 0, 0, 0, 20, 0] and failed.numpy()[0]
        number, *rest = failure.numpy().tolist()
    assert rest[:6] == [2, 0, 0, 0, 0, 0] and 7 in rest[6:]
    assert manifest["sites"][number - 1]["code"] == "out-of-bounds"
