"""A call runs the variant that its arrays are aligned for, and the stand-in faults where a card would."""

import re

import numpy as np
import pytest
from support.cuda.harness import HarnessFault, HostKernel

import lanewise as lw
from lanewise import Array, Mut, Out, f16, f32
from lanewise.devices.cuda.device import CudaDevice

n, m = lw.sizes("n m")


@lw.kernel(block=32, threads=n // 8, requires=[n % 8 == 0])
def scale(x: Array[f16, n], y: Out[f16, n]) -> None:
    i = lw.global_idx.x * 8
    if i < n:
        for j in lw.unroll(range(8)):
            y[i + j] = x[i + j] * 2.0


@lw.kernel(block=32, threads=m, requires=[n >= 4])
def flat_rows(rows: lw.Size[m], x: Array[f32, m * n], width: lw.Size[n], y: Out[f32, m]) -> None:
    r = lw.global_idx.x
    if r < m:
        y[r] = x[r * n] + x[r * n + 1] + x[r * n + 2] + x[r * n + 3]


@lw.kernel(block=32, threads=m, requires=[n >= 4])
def reverse_heads(x: Mut[f32, m, n]) -> None:
    r = lw.global_idx.x
    if r < m:
        x[r, 0], x[r, 1], x[r, 2], x[r, 3] = x[r, 3], x[r, 2], x[r, 1], x[r, 0]


@lw.parallel
def double(x: Array[f32, n]) -> Array[f32, n]:
    return 2 * x


def loaded_bytes(source):
    return [4 * int(words) for words in re.findall(r"\*\(const lw_words<(\d)>\*\)", source)]


@pytest.fixture
def compiled(gpu, monkeypatch):
    """The alignment that each compiled variant relies on."""
    found, compile = [], CudaDevice.compile
    monkeypatch.setattr(CudaDevice, "compile", lambda self, it: found.append(it.assumed) or compile(self, it))
    with lw.target("cuda"):
        yield found


def test_each_offset_of_a_pointer_gets_its_own_width_however_often_the_others_ran(compiled):
    x = np.arange(80, dtype=np.float16)
    on_card, kernel = lw.to_device(x), scale.options()
    for start, widths in [(0, [16]), (1, []), (4, [8, 8]), (8, [16]), (3, [])]:
        view = on_card[start : start + 64]
        assert loaded_bytes(kernel.source("cuda", view)) == widths
        for _ in range(5):
            np.testing.assert_array_equal(kernel(view).numpy(), x[start : start + 64] * 2)
    assert [each.arrays for each in compiled] == [(16, 16), (1, 16), (8, 16)]


def test_a_size_counts_only_as_far_as_an_address_depends_on_it(compiled):
    for rows, width, widths in [(3, 8, [16]), (16, 4, [16]), (5, 7, []), (5, 12, [16]), (4, 5, [])]:
        x = np.arange(rows * width, dtype=np.float32)
        assert loaded_bytes(flat_rows.source("cuda", rows, x, width)) == widths
        on_card = lw.to_device(x)
        for _ in range(4):
            np.testing.assert_array_equal(flat_rows(rows, on_card, width).numpy(), x.reshape(rows, -1)[:, :4].sum(1))
    assert len(compiled) == 2


def test_the_stride_of_the_rows_counts(compiled):
    for stride, widths in [(8, [16]), (6, [8, 8])]:
        x = np.arange(5 * stride, dtype=np.float32).reshape(5, stride)
        on_card = lw.to_device(x)
        assert loaded_bytes(reverse_heads.source("cuda", on_card[:, :4])) == widths
        reverse_heads(on_card[:, :4])
        x[:, :4] = x[:, 3::-1].copy()
        np.testing.assert_array_equal(on_card.numpy(), x)


def test_an_array_function_that_is_warm_still_sees_another_length_or_address(compiled):
    x = np.arange(1100, dtype=np.float32)
    on_card = lw.to_device(x)
    for part in [slice(1024)] * 5 + [slice(1027), slice(1, 1025)]:
        np.testing.assert_array_equal(double(on_card[part]).numpy(), 2 * x[part])
    assert [each.arrays for each in compiled] == [(16, 16), (1, 16)]


@pytest.mark.parametrize("misaligned", [(8, 0), (0, 8)])
def test_the_stand_in_faults_on_a_misaligned_wide_access(misaligned):
    memory = np.zeros(256, np.uint8)
    start = -(-memory.ctypes.data // 16) * 16
    kernel = HostKernel(scale.source("cuda"), "scale")
    kernel.run((1, 1, 1), (32, 1, 1), np.array([8, start, start + 64]).tobytes())
    with pytest.raises(HarnessFault):
        kernel.run((1, 1, 1), (32, 1, 1), np.array([8, start + misaligned[0], start + 64 + misaligned[1]]).tobytes())
