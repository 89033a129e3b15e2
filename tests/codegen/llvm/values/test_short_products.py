"""Products of integers that were widened from bytes or shorts."""

import itertools

import numpy as np
import pytest
from support.expect import same

import lanewise as lw
from lanewise import Array, Out, i8, i16, i32, u8, u16, u32
from lanewise.codegen.llvm.machine import host

n = lw.size("n")


@lw.kernel(threads=n)
def products(a: Array[i8, n], b: Array[u8, n], c: Array[i16, n], d: Array[u16, n], out: Out[i32, 6, n]):
    i = lw.global_idx.x
    if i < n:
        out[0, i], out[1, i], out[2, i] = i32(a[i]) * i32(b[i]), i32(c[i]) * i32(a[i]), i32(c[i]) * i32(c[i])
        out[3, i], out[4, i], out[5, i] = i32(d[i]) * i32(a[i]), i32(u32(a[i]) * u32(c[i])), i32(b[i]) * i32(c[0])


def check(kernel):
    types = np.int8, np.uint8, np.int16, np.uint16
    ends = itertools.product(*([np.iinfo(type).min, 3, np.iinfo(type).max] for type in types))
    arrays = [np.array(column, type) for column, type in zip(zip(*ends, strict=True), types, strict=True)]
    a, b, c, d = map(np.int32, arrays)
    same(kernel(*arrays), np.array([a * b, c * a, c * c, d * a, a * c, b * c[0]]))


def test_each_target(target):
    check(products)


def test_each_machine(machine):
    check(products.options())


def test_the_short_instruction_is_used():
    if not host().has("avx2"):
        pytest.skip("this processor has no AVX2")
    assert "vpmaddwd" in products.source("asm")
