"""Copies between arrays on one card stay there, and write the elements alone."""

import numpy as np
import pytest
from support.cuda.handles import new_streams
from support.expect import floats, same
from support.steps import reconstruction

import lanewise as lw
from lanewise import Mut, f32
from lanewise.devices.strides import byte_axes
from lanewise.runtime.arrays import transfer

n = lw.size("n")


@lw.kernel(block=32, threads=n)
def fill(x: Mut[f32, n], value: f32) -> None:
    if lw.global_idx.x < n:
        x[lw.global_idx.x] = value


class Pixel(lw.Struct):
    red: lw.u8
    green: lw.u8
    blue: lw.u8


class Strided:
    """Another library's view of an array, with any strides."""

    def __init__(self, array, shape, strides, stream=1):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {
            "shape": shape,
            "strides": strides,
            "stream": stream,
        }


def host_traffic(driver):
    return [name for name in driver.calls if "HtoD" in name or "DtoH" in name or "Synchronize" in name]


def random_slice(random, room, extent):
    step = random.integers(1, (room - 1) // max(extent - 1, 1) + 1)
    start = random.integers(room - step * (extent - 1))
    last = start + step * (extent - 1)
    return slice(start, last + 1, step) if random.random() < 0.7 else slice(last, start - 1 if start else None, -step)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32, np.int64, Pixel.dtype], ids=str)
def test_random_slices_are_copied_as_numpy_does(target, dtype):
    """Half of the copies are within one array, where the slices may overlap."""
    random, rooms = np.random.default_rng(0), (4, 5, 16)
    hosts = [np.frombuffer(random.bytes(320 * np.dtype(dtype).itemsize), dtype).reshape(rooms).copy() for _ in "ab"]
    arrays = list(map(lw.to_device, hosts))
    for _ in range(40):
        shape = [room if random.random() < 0.4 else random.integers(1, room) for room in rooms]
        to, out_of = (tuple(random_slice(random, *pair) for pair in zip(rooms, shape, strict=True)) for _ in "ab")
        which = random.integers(2)
        arrays[0][to].copy_from(arrays[which][out_of])
        hosts[0][to] = hosts[which][out_of].copy()
        assert arrays[0].numpy().tobytes() == hosts[0].tobytes(), (to, out_of, which)


def test_no_copy_within_a_card_goes_through_the_host_or_waits(driver):
    x, y = lw.to_device(floats(6, 8)), lw.zeros((6, 8), f32)
    driver.calls.clear()
    y.copy_from(x)
    assert driver.calls.count("cuMemcpyDtoDAsync") == 1 and "cuLaunchKernel" not in driver.calls
    y[:, ::2].copy_from(x[::-1, 1::2])
    y[1:].copy_from(y[:-1])
    lw.to_device(x[:, 3])
    x[::2].__dlpack__(copy=True, max_version=(1, 0))
    assert not host_traffic(driver)


@pytest.mark.parametrize("from_host", [False, True], ids=["device", "host"])
def test_what_another_stream_writes_in_the_gaps_stays(on_cuda, from_host):
    whole, source = lw.zeros(40, f32), floats(20) if from_host else lw.to_device(floats(20))
    fill(lw.zeros(4, f32)[::2], 0.0)
    with new_streams(1) as (stream,):
        lw.synchronize()
        fill(Strided(whole[1:], (20,), (8,), stream), 7.0)
        if on_cuda:
            on_cuda.calls.clear()
        whole[::2].copy_from(source)
        assert not on_cuda or "cuMemcpyDtoHAsync" not in on_cuda.calls
    same(whole.numpy(), np.stack([floats(20), np.full(20, 7)], axis=1).ravel())


def test_transposes_broadcasts_and_more_axes_than_the_kernel_has(on_cuda):
    host = floats(512)
    x = lw.to_device(host)
    for view in (host.reshape(16, 32).T, np.broadcast_to(host[:8], (5, 8)), host.reshape([2] * 9).T):
        same(lw.to_device(Strided(x, view.shape, view.strides)).numpy(), view)


def test_the_sources_own_stream_waits_for_the_copy(on_cuda):
    x = lw.zeros(40, f32)
    with new_streams(1) as (stream,):
        lw.synchronize()
        theirs = Strided(x, (40,), None, stream)
        fill(theirs, 1.0)
        y = lw.to_device(theirs)
        fill(theirs, 2.0)
        with lw.stream(stream):
            lw.zeros(1, f32).numpy()
        same(y.numpy(), np.ones(40))


def test_a_column_is_read_without_the_rest_of_its_matrix(driver, monkeypatch):
    monkeypatch.setattr(transfer, "_WORTH_GATHERING", 100)
    column = lw.to_device(floats(30, 30))[:, 4].numpy()
    assert driver.last_entry == "lw_copy"
    same(column, floats(30, 30)[:, 4])


def test_axes_without_gaps_are_merged():
    assert byte_axes((3, 1, 5), (20, 7, 4), (20, 0, 4), 4) == [(60, 1, 1)]
    assert byte_axes((3, 5), (4, 12), (4, 12), 4) == [(60, 1, 1)]
    assert byte_axes((2, 3, 5), (120, 40, 4), (60, 20, 4), 4) == [(20, 1, 1), (6, 40, 20)]


@pytest.mark.parametrize("length", [1, 64, 333])
def test_the_batches_of_a_sequence_go_through_pinned_memory(driver, monkeypatch, length):
    monkeypatch.setattr("lanewise.devices.cuda.staging.CHUNK_BYTES", 256)
    sequence, batches = reconstruction(), [{"raw": floats(length, seed=seed)} for seed in range(4)]
    sequence.run(**batches[0])
    before = driver.pageable_bytes
    for batch, result in zip(batches, sequence.map(batches), strict=True):
        same(result["hits"], 2 * batch["raw"][batch["raw"] > 0])
    assert driver.pageable_bytes == before
