"""What makes one definition several kernels: types, constants, sizes, settings and captured names."""

import pydoc
import types
from typing import TypeVar

import numpy as np
import pytest
from support.calls import warmed
from support.expect import fails, floats, ints, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, f64, i32, i64, u8

n, k = lw.sizes("n k")
T = TypeVar("T")
Float = TypeVar("Float", f32, f64)
OFFSET = 1


class Hit(lw.Struct):
    flag: u8
    energy: f64


@lw.kernel(block=32, threads=n)
def fill(x: Mut[T, n], value: T) -> None:
    if lw.global_idx.x < n:
        x[lw.global_idx.x] = value


@lw.kernel(block=2)
def shape(out: Out[i64, 4]) -> None:
    if lw.global_idx.x == 0 and lw.global_idx.y == 0:
        out[0], out[1], out[2], out[3] = lw.grid_dim.x, lw.grid_dim.y, lw.block_dim.x, lw.block_dim.y


def test_a_type_variable_follows_the_arrays(target):
    for dtype, value in ((np.float32, 1), (np.int64, 2**40)):
        fill(x := np.zeros(3, dtype), value)
        same(x, [value] * 3)
    fill(hits := np.zeros(3, Hit.dtype), Hit(flag=7, energy=0.1))
    assert hits.tolist() == [(7, 0.1)] * 3
    with fails(lw.ArgumentError, "type-mismatch"):
        fill(np.zeros(3, np.int64), 0.5)
    with fails(lw.ArgumentError, "type-mismatch"):
        fill(np.zeros(3, "datetime64[s]"), 0)


def test_a_type_variable_is_one_of_its_constraints_throughout():
    @lw.kernel(grid=1)
    def pair(x: Array[Float, n], y: Out[Float, n]) -> None:
        pass

    assert pair(np.zeros(2)).dtype == np.float64
    with fails(lw.ArgumentError, "type-mismatch", "f32 or f64"):
        pair(ints(2))
    with fails(lw.ArgumentError, "type-mismatch", "`y`"):
        pair(floats(2), np.zeros(2))


def test_records_and_tuples_are_arguments(target):
    @lw.kernel(block=1, grid=1)
    def unpack(hit: Hit, pair: tuple[i32, tuple[bool, f32]], first: Out[f64, 2], *, second: Out[f32, 2]) -> None:
        first[0], first[1] = f64(hit.flag), hit.energy
        second[0], second[1] = f32(pair[0]), pair[1][1] if pair[1][0] else 0.0

    for hit in (Hit(flag=200, energy=0.1), np.array([(200, 0.1)], Hit.dtype)[0]):
        warmed(unpack, hit, (-3, (True, 0.5)))
        first, second = unpack(hit, (-3, (True, 0.5)))
        assert (first.tolist(), second.tolist()) == ([200, 0.1], [-3, 0.5])
    for arguments in (((200, 0.1), (1, (True, 0.5))), (hit, (1, 2)), (hit, [1, (True, 0.5)]), (hit, (1, (1, 0.5)))):
        with fails(lw.ArgumentError, "type-mismatch"):
            unpack(*arguments)


def test_each_constant_is_compiled_by_itself(target):
    @lw.kernel(block=1, grid=1)
    def constants(out: Out[f32, 2], count: lw.Const[i32] = 2, zero: lw.Const[f32] = 0.0) -> None:
        out[0], out[1] = f32(len(lw.local(f32, count))), 1.0 / zero

    warmed(constants)
    warmed(constants, count=3, zero=0.0)
    same(constants(), [2, np.inf])
    same(constants(count=3, zero=-0.0), [3, -np.inf])
    with fails(lw.ArgumentError, "type-mismatch"):
        constants(count=3.0, zero=0.0)


def test_a_size_may_come_from_an_integer(target):
    @lw.kernel(block=32, threads=k)
    def iota(count: lw.Size[k], out: Out[i64, k]) -> None:
        if lw.global_idx.x < count:
            out[lw.global_idx.x] = lw.global_idx.x

    warmed(iota, 3)
    for count in (3, 40, np.int32(5), 0):
        same(iota(count), np.arange(count))
    for count, code in ((-1, "size-mismatch"), (2**48, "size-mismatch"), (3.0, "type-mismatch")):
        with fails(lw.ArgumentError, code):
            iota(count)
    with fails(lw.ArgumentError, "size-mismatch"):
        iota(3, np.zeros(4, np.int64))


def test_a_specialised_size_is_a_constant(target):
    @lw.kernel(block=k, grid=1, specialize=[k])
    def reverse(x: Array[f32, k], y: Out[f32, k]) -> None:
        tile = lw.shared(f32, k)
        tile[lw.thread_idx.x] = x[lw.thread_idx.x]
        lw.sync_threads()
        y[lw.thread_idx.x] = tile[k - 1 - lw.thread_idx.x]

    for count in (5, 40, 5):
        same(reverse(floats(count)), floats(count)[::-1])
    with fails(lw.ArgumentError, "bad-launch"):
        reverse(floats(1025))


def test_an_out_needs_other_arguments_to_tell_its_size():
    @lw.kernel(threads=n)
    def lonely(out: Out[f32, n]) -> None:
        pass

    with fails(lw.ArgumentError, "size-mismatch", "an argument that tells n"):
        lonely()


def test_a_size_that_no_parameter_binds_is_refused():
    with fails(lw.CompileError, "unbound-size"):
        lw.check(fill.options(threads=k))


def test_a_call_may_give_the_launch(target):
    warmed(shape[3, 2])
    same(shape[3, 2](), [3, 1, 2, 1])
    same(shape[(2, 5), (3, 4)](), [2, 5, 3, 4])
    same(shape[0, 2](), [0, 0, 0, 0])


def test_options_give_a_copy(target):
    by_threads = shape.options(threads=(7, 2))
    same(by_threads(), [4, 2, 2, 1])
    same(by_threads.options(grid=3, block=(1, 2))(), [3, 1, 1, 2])
    with fails(lw.ArgumentError, "bad-launch", "threads="):
        shape()


@pytest.mark.parametrize(
    "launch",
    [1, (1,), (1, 1, 0), (-1, 1), (1.0, 1), (True, 1), (1, 0), (1, 1025), (1, (1, 1, 65)), ((1, 65536), 1), (2**31, 1)],
)
def test_a_launch_holds_cudas_limits(launch):
    with fails(lw.ArgumentError, "bad-launch"):
        shape[launch]()


@pytest.mark.parametrize(
    "settings",
    [
        {"blocks": 1},
        {"block": n},
        {"block": 1.5},
        {"threads": (1, 1, 1, 1)},
        {"threads": 1, "grid": 1},
        {"requires": n > 0},
        {"requires": ["n > 0"]},
        {"specialize": [n + 1]},
        {"may_alias": [("x", "value")]},
        {"allow": ["divergent-barrier"]},
        {"strict": "yes"},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused(settings):
    with fails(lw.ArgumentError, "bad-setting"):
        lw.check(fill.options(**settings), floats(2), 1.0)


def test_rebinding_a_captured_name_compiles_again(target, monkeypatch):
    scale, config = 10, types.SimpleNamespace(shift=(100,))

    @lw.func
    def helper():
        return OFFSET

    @lw.kernel(block=1, grid=1)
    def captured(out: Out[i64, 1]) -> None:
        out[0] = helper() + scale + config.shift[0]

    def result():
        first = captured()[0]
        warmed(captured)
        return first

    assert result() == 111
    monkeypatch.setitem(globals(), "OFFSET", 2)
    assert result() == 112
    scale = 20
    assert result() == 122
    config.shift = (200,)
    assert result() == 222
    helper = lw.func(lambda: 3)  # noqa: F811
    assert result() == 223
    monkeypatch.setattr(config, "shift", "text")
    with pytest.raises(lw.CompileError):
        captured()


def test_a_name_that_is_defined_later_repairs_a_kernel(monkeypatch):
    @lw.kernel(block=1, grid=1)
    def early(out: Out[i64, 1]) -> None:
        out[0] = LATE  # noqa: F821

    with fails(lw.CompileError, "undefined-name"):
        early()
    monkeypatch.setitem(globals(), "LATE", 5)
    same(early(), [5])


def test_check_takes_each_constraint_and_names_the_one_that_fails():
    Number = TypeVar("Number", i32, f32)

    @lw.kernel(block=1, grid=1)
    def halve(x: Mut[Number, 1]) -> None:
        x[0] = x[0] >> 1

    with fails(lw.CompileError, "type-mismatch", "with Number = f32"):
        lw.check(halve)
    assert lw.check(halve, ints(1)).warnings == []
    assert [warning.code for warning in lw.check(fill).warnings] == ["unchecked"]
    with fails(lw.ArgumentError, "type-mismatch"):
        lw.check(print)


def test_a_kernel_in_a_class_takes_no_self():
    class Filters:
        @lw.kernel(block=1, grid=1)
        def one(y: Out[f32, 1]) -> None:
            """Gives a one."""
            y[0] = 1.0

        @lw.kernel(block=1, grid=1)
        def method(self, y: Out[f32, 1]) -> None:
            y[0] = 1.0

    assert Filters().one() == [1.0]
    assert "one(y: Out[f32, 1]) -> None\n    Gives a one." in pydoc.plain(pydoc.render_doc(Filters.one))
    with pytest.raises(lw.ArgumentError, match="without `self`"):
        Filters().method()
