"""The C++ launchers of a build, on the driver: NumPy's results, and the refusals of a call from Python."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from support.cuda.hosts import current_context, host_library
from support.cuda.target import cuda_target, stand_in

import lanewise as lw
from lanewise.devices.cuda.bindings import call

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def library(built):
    return host_library(HERE / "host.cpp", built)


def described(array):
    """A `Given` of host.cpp. A tuple is an array, and the shape and strides to claim for it."""
    array, *claimed = array if isinstance(array, tuple) else (array,)
    interface = array.__cuda_array_interface__
    strides = interface["strides"] or np.empty(array.shape, array.dtype).strides
    shape, strides = claimed or (array.shape, [stride // array.dtype.itemsize for stride in strides])
    return [interface["data"][0], *[*shape, 0][:2], *[*strides, 0][:2]]


@pytest.fixture
def host(library):
    """Calls a function of host.cpp with arrays and integers."""

    def run(name, *arrays, numbers=(0,)):
        lw.synchronize()
        given, numbers = np.array(list(map(described, arrays)), np.int64), np.array(numbers, np.int64)
        function = getattr(library, name)
        function.restype = ctypes.c_char_p
        return (function(ctypes.c_void_p(given.ctypes.data), ctypes.c_void_p(numbers.ctypes.data)) or b"").decode()

    with cuda_target(), lw.target("cuda"):
        with current_context():
            assert not run("load")
        yield run
        run("unload")


def floats(*shape):
    values = RANDOM.integers(-9, 9, shape).astype(np.float32)
    return values, lw.to_device(values)


@pytest.mark.parametrize(
    ("name", "xs", "ys", "entry"),
    [
        ("saxpy_by_pointer", slice(100), slice(100, 200), "lw_dense_saxpy"),
        ("saxpy", slice(100), slice(100), "lw_dense_saxpy"),
        ("saxpy", slice(0, None, 2), slice(1, None, 2), "saxpy"),
        ("saxpy", slice(99, None, -1), slice(100, 200), "saxpy"),
        ("saxpy", slice(0), slice(0), None),
    ],
)
def test_any_strides(host, name, xs, ys, entry):
    values, memory = floats(200)
    assert not host(name, memory[xs], memory[ys]) and not host("synchronize")
    values[ys] += 2 * values[xs]
    np.testing.assert_array_equal(memory.numpy(), values)
    assert not (entry and stand_in()) or stand_in().last_entry == entry


def test_a_stream(host):
    (x, on_x), (y, on_y) = floats(70), floats(70)
    with current_context() as api:
        stream = call(api.cuStreamCreate, 1)
        assert not host("saxpy", on_x, on_y, numbers=[int(stream)])
        call(api.cuStreamSynchronize, stream)
        np.testing.assert_array_equal(on_y.numpy(), 2 * x + y)
        call(api.cuStreamDestroy, stream)


@pytest.mark.parametrize("scalar", [lw.i32, lw.f64], ids=str)
def test_overloads_and_solved_sizes(host, scalar):
    x = RANDOM.integers(-99, 99, 71).astype(scalar.dtype)
    on_x, y, pairs = lw.to_device(x), lw.empty(70, scalar), lw.empty(35, scalar)
    assert not host(f"differences_{scalar}", on_x, y, pairs)
    np.testing.assert_array_equal(y.numpy(), np.diff(x))
    np.testing.assert_array_equal(pairs.numpy(), x[:70].reshape(35, 2).sum(1))


def test_a_stencil_from_the_left_half_of_a_matrix_to_the_right(host):
    values, memory = floats(19, 80)
    assert not host("below", memory[:, :40], memory[:, 40:])
    np.testing.assert_array_equal(memory.numpy()[:, 40:], np.pad(values[1:, :40], ((0, 1), (0, 0))))
    whole = lw.empty((19, 80), lw.f32)
    assert not host("below_in_c_order", memory, whole)
    np.testing.assert_array_equal(whole.numpy()[:-1], memory.numpy()[1:])


def test_records_tuples_and_small_scalars(host):
    things = np.zeros(9, np.dtype([("at", [("x", "f4"), ("y", "f4")]), ("tag", "i1")], align=True))
    things["at"]["x"] = things["at"]["y"] = np.arange(9)
    memory = lw.to_device(things)
    assert not host("shift", memory[::2])
    things["at"]["x"][::2] += 2 * 1.5 * 2
    things["at"]["y"][::2] *= 0.25
    things["tag"][::2] = -7
    np.testing.assert_array_equal(memory.numpy(), things)


def test_refusals_write_nothing(host):
    (values, memory), (_, matrix) = floats(64), floats(8, 8)
    a, b, ints = memory[:32], memory[32:], lw.zeros(64, lw.i32)
    refused = [
        ("size-mismatch]: `y`: expected size 32 (n), got 31", "saxpy", a, b[:31]),
        ("size-mismatch]: `y`: expected size 4 (m along axis 1), got 3", "below", matrix[:, :4], matrix[:, 5:]),
        ("size-mismatch]: `x`", "saxpy", (a, [-1], [1]), (b, [-1], [1])),
        ("size-mismatch]: `x`", "below", (a, [1 << 40] * 2, [0, 0]), (b, [1 << 40] * 2, [0, 0])),
        ("overflow", "saxpy", (a, [9], [1 << 60]), b[:9]),
        ("size-mismatch]: `x`: expected size 1 (n + 1)", "differences_i32", ints[:0], ints[:0], ints[:0]),
        ("size-mismatch]: `pairs`", "differences_i32", ints[:5], ints[8:12], ints[16:19]),
        ("expected n % 2 == 0, got n = 3", "differences_i32", ints[:4], ints[8:11], ints[16:17]),
        ("aliased-arguments]: `y`", "saxpy", a, memory[31:63]),
        ("aliased-arguments]: `y`", "saxpy", memory[0:30:2], memory[1:46:3]),
        ("got the same array", "below", matrix, matrix),
        ("aliased-arguments]: `y`", "below", matrix[:, :5], matrix[:, 3:]),
        ("do not overlap each other", "saxpy", a, (b, [32], [0])),
        ("do not overlap each other", "below", matrix[:4, :4], (b, [4, 4], [3, 1])),
        ("a null pointer", "saxpy", (a[:0], [32], [1]), b),
    ]
    for expected, name, *arrays in refused:
        assert expected in host(name, *arrays)
    assert not host("synchronize")
    np.testing.assert_array_equal(memory.numpy(), values)


def test_what_numpy_finds_to_overlap_is_refused(host):
    values, memory = floats(6, 9)
    verdicts = set()
    for _ in range(150):
        starts, steps = RANDOM.integers(0, 3, (2, 2)), RANDOM.integers(1, 4, (2, 2))
        x, y = (tuple(map(slice, starts[k], starts[k] + steps[k] + 1, steps[k])) for k in range(2))
        error = host("below", memory[x], memory[y])
        assert "aliased-arguments" in error or not np.shares_memory(values[x], values[y])
        verdicts.add(bool(error))
    assert verdicts == {True, False}


def test_a_failed_check_is_thrown_once(host, capfd):
    (x, on_x), where, y = floats(5), np.arange(40) % 5, lw.empty(40, lw.f32)
    good, bad = lw.to_device(where), lw.to_device(np.where(np.arange(40) == 35, -2, where))
    assert not host("gather", on_x, bad, y)
    line = (HERE / "kernels.py").read_text().splitlines().index("        y[i] = x[where[i]]") + 1
    head, message = host("synchronize").split("\n", 1)
    assert head == f"out-of-bounds kernels.py {line} 3 1"
    assert "thread 3 of block 1" in message and "-2" in message and f"kernels.py:{line}" in message
    assert not host("gather", on_x, good, y) and not host("synchronize")
    np.testing.assert_array_equal(y.numpy(), x[where])

    assert not host("gather", on_x, bad[::-1], y) and not host("unload")
    assert "thread 4 of block 0" in capfd.readouterr().err


def test_indices_are_validated(host):
    (x, on_x), where, y = floats(5), lw.to_device(np.array([4, 9, 0, 9, 2])), lw.empty(3, lw.f32)
    assert not host("trusting", on_x, where[::-2], y, numbers=[1])
    np.testing.assert_array_equal(y.numpy(), x[[2, 0, 4]] - x[1])
    assert "`where`: expected an index in [0, 5), got 9" in host("trusting", on_x, where[2:], y)
    assert "`base`: expected an index in [0, 5), got 5" in host("trusting", on_x, where[::2], y, numbers=[5])


def test_prints_and_a_grid_from_the_caller(host, capfd):
    assert not host("greet", numbers=[2, 1, 26, 3]) and not host("synchronize")
    expected = [f'"); \\ ??/ %s%n größe {block} 26 3 0.1 {0.1:8.3f}|{26:04x} True' for block in (-1, 0)]
    assert sorted(capfd.readouterr().out.splitlines()) == expected
    assert "expected k == 3, as built, got k = 4" in host("greet", numbers=[1, 1, 0, 4])
    assert "bad-launch" in host("greet", numbers=[1, 65536, 0, 3])


def test_loading_says_what_is_wrong_and_leaks_nothing(host, monkeypatch):
    if (driver := stand_in()) is None:
        pytest.skip("it looks inside the stand-in driver")
    host("unload")
    before = set(driver.modules), set(driver.memory)
    assert "no GPU is current" in host("load")
    with current_context():
        assert not host("load") and not host("unload")
        monkeypatch.setattr(driver, "arch", 120)
        assert "unsupported-device" in host("load")
    assert set(driver.modules) <= before[0] and set(driver.memory) <= before[1]
