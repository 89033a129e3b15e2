import copy
import gc
import pickle

import numpy as np
import pytest
from support.calls import warmed
from support.expect import fails, floats, same

import lanewise as lw
from lanewise import Array, Out, bf16, f32, i16

n = lw.size("n")


class Point(lw.Struct):
    x: f32
    id: i16


@lw.kernel(block=32, threads=n)
def double(x: Array[f32, n], y: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = 2.0 * x[lw.global_idx.x]


@pytest.mark.parametrize("dtype", [f32, bf16, bool, np.uint16, "int8", Point])
def test_new_arrays(target, dtype):
    expected = np.zeros((2, 3), getattr(dtype, "dtype", dtype) if dtype in (f32, bf16, Point) else dtype)
    zeros, empty = lw.zeros((2, 3), dtype), lw.empty([2, 3], dtype)
    assert (empty.shape, empty.dtype, empty.ndim, len(empty)) == ((2, 3), expected.dtype, 2, 2)
    assert (zeros.numpy() == expected).all()
    assert ("GPU 0" in repr(zeros)) == (target == "cuda")


def test_bad_shapes_and_types_are_refused():
    for shape, dtype, code in ((-1, f32, "size"), (1.5, f32, "size"), (1, object, "type"), (1, "nonsense", "type")):
        with fails(lw.ArgumentError, f"{code}-mismatch"):
            lw.zeros(shape, dtype)


def test_a_list_with_a_masked_row_is_refused():
    same(lw.to_device([np.ones(2), np.zeros(2)]).numpy(), [[1, 1], [0, 0]])
    with fails(lw.ArgumentError, "type-mismatch", "masked"):
        lw.to_device([np.ones(2), np.ma.array([1.0, 2.0], mask=[True, False])])


def test_going_there_and_back_copies(target):
    host = floats(4, 6)
    array = lw.to_device(host.T)
    host[...] = 0
    array.numpy()[...] = 0
    same(np.asarray(array), floats(4, 6).T)
    for clone in (pickle.loads(pickle.dumps(array)), copy.copy(array), lw.to_device(array)):
        same(clone.numpy(), floats(4, 6).T)
        clone.copy_from(np.zeros((6, 4), np.float32))
    same(array.numpy(), floats(4, 6).T)


@pytest.mark.parametrize("index", [1, -1, np.s_[1:3], np.s_[::-2, 1::2], np.s_[..., 2], (2, 3), np.s_[None, 4:]])
def test_a_slice_shares_memory(target, index):
    expected = floats(4, 6)
    array = lw.to_device(expected)
    same(array[index].numpy(), expected[index])
    assert array[index].size == expected[index].size
    expected[index] = 7
    array[index].copy_from(np.full(expected[index].shape, 7, np.float32))
    same(array.numpy(), expected)


def test_bad_slices_and_copies_are_refused(target):
    array = lw.zeros(4, f32)
    with pytest.raises(IndexError):
        array[4]
    with fails(lw.ArgumentError, "type-mismatch"):
        array[[0, 1]]
    with fails(lw.ArgumentError, "type-mismatch"):
        array.copy_from(np.zeros(4))
    with fails(lw.ArgumentError, "size-mismatch"):
        array.copy_from(floats(1))


def test_an_out_is_of_the_arguments_kind(target):
    x = lw.to_device(floats(40))[3:]
    gc.collect()
    warmed(double, x)
    y = double(double(x))
    assert isinstance(y, lw.DeviceArray)
    same(y.numpy(), 4 * floats(40)[3:])
    with fails(lw.ArgumentError, "aliased-arguments"):
        double(y[1:], y[:-1])


def test_numpy_takes_a_host_array_without_a_copy(host_target):
    array = lw.zeros((2, 3), f32)
    np.from_dlpack(array[:, 1])[...] = 5
    same(array.numpy(), [[0, 5, 0]] * 2)
    assert not hasattr(array, "__cuda_array_interface__")


def test_an_export_to_the_host_takes_no_stream_and_may_be_empty(target):
    with pytest.raises(BufferError, match="no streams"):
        lw.zeros(2, f32).__dlpack__(stream=1, dl_device=(1, 0))
    assert np.from_dlpack(lw.zeros((0, 3), f32), device="cpu").shape == (0, 3)
