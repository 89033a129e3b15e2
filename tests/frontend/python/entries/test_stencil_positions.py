"""What a stencil can do with its position, and how it is called."""

from typing import TypeVar

import numpy as np
from scipy import ndimage
from support.expect import close, fails, floats, ints, same

import lanewise as lw
from lanewise import Array, Mut, Out, f16, f32, i32, i64

d, h, w, n, r = lw.sizes("d h w n r")
T = TypeVar("T", f16, i32)


class Cell(lw.Struct):
    mass: f32
    kind: lw.u8


def test_coordinates_and_the_row_major_number(target):
    @lw.stencil(halo=0, strict=True)
    def where(out: Out[i64, 3, 5, 37], flat: Out[i64, 555], pos: lw.GridPos) -> None:
        out[pos] = pos.idx()
        flat[pos.idx()] = 10_000 * pos.z + 100 * pos.y + pos.x

    out, flat = where()
    z, y, x = np.indices(out.shape)
    same(out, np.arange(555).reshape(out.shape))
    same(flat, (10_000 * z + 100 * y + x).ravel())


def test_a_position_passes_through_helpers_branches_and_loops(target):
    @lw.func
    def across(a: Array[f32, n, r], at: lw.GridPos) -> f32:
        return at.east(a) - at.west(a)

    @lw.func
    def chosen(first, second):
        if first.x % 2 == 0:
            return first
        return second

    @lw.stencil(boundary="clamp")
    def slopes(pos: lw.GridPos, a: Array[f32, h, w], b: Array[f32, h, w], out: Out[f32, h, w], turns: i32 = 3) -> None:
        here, source = chosen(pos, pos), a if pos.y < 4 else b
        for _ in range(turns):
            out[here] += across(source, here) + (lambda read: read(a))(pos.north)
            here = chosen(here, pos)

    a, b = floats(9, 40), floats(9, 40, seed=1)
    padded = np.pad(np.concatenate([a[:4], b[4:]]), ((0, 0), (1, 1)), "edge")
    close(slopes(a, b), 3 * (padded[:, 2:] - padded[:, :-2] + np.concatenate([a[:1], a[:-1]])))


def test_planes_and_channels_of_larger_arrays(target):
    @lw.stencil(boundary="wrap", strict=True)
    def stream(f: Mut[f32, 2, h, w], picture: Out[f32, h, w, 3], pos: lw.GridPos) -> None:
        f[1, pos] = pos.west(f[0])
        for channel in range(3):
            picture[pos, channel] = f[0][pos] * channel

    f = floats(2, 7, 45)
    picture = stream(f)
    same(f[1], np.roll(f[0], 1, 1))
    close(picture, f[0, :, :, None] * np.arange(3))


def test_records_and_strided_arrays(target):
    @lw.stencil(boundary="zero")
    def spread(cells: Array[Cell, h, w], out: Mut[Cell, h, w], pos: lw.GridPos) -> None:
        mass = 0.0
        for k in range(9):
            mass += pos.at(cells, k % 3 - 1, k // 3 - 1).mass
        out[pos] = Cell(mass=mass, kind=pos.south(cells).kind + cells[pos].kind)

    cells, out = np.zeros((40, 11), Cell.dtype).T, np.zeros((22, 40), Cell.dtype)[::-2]
    cells["mass"], cells["kind"] = floats(11, 40), ints(11, 40, low=0)
    spread(cells, out)
    close(out["mass"], ndimage.correlate(cells["mass"], np.ones((3, 3)), mode="constant"))
    same(out["kind"], cells["kind"] + np.pad(cells["kind"], ((0, 1), (0, 0)))[1:])


def test_generic_elements_and_a_constant_radius(target):
    @lw.stencil(halo=2, boundary="reflect")
    def largest(a: Array[T, w], out: Out[T, w], radius: lw.Const[i32], pos: lw.GridPos) -> None:
        best = a[pos]
        for dx in range(-radius, radius + 1):
            best = max(best, pos.at(a, dx))
        out[pos] = best

    for dtype, radius in ((np.float16, 1), (np.int32, 2)):
        a = ints(70)
        same(largest(a.astype(dtype), radius=radius), ndimage.maximum_filter1d(a, 2 * radius + 1, mode="mirror"))


def test_a_residual_by_atomics_and_active_lanes(target):
    @lw.stencil(boundary="clamp")
    def change(total: Out[i32, 2], a: Array[i32, h, w], pos: lw.GridPos) -> None:
        difference, lanes = abs(pos.east(a) - a[pos]), lw.active_lanes()
        lw.atomic_max(total, 0, difference)
        of_lanes = lanes.reduce_sum(difference)
        if lanes.rank == 0:
            lw.atomic_add(total, 1, of_lanes)

    a = ints(9, 45)
    same(change(a=a), [np.abs(np.diff(a)).max(), np.abs(np.diff(a)).sum()])


def test_an_index_beyond_a_zero_boundary_is_zero_and_checked(target):
    @lw.stencil(boundary="zero")
    def look_up(ids: Array[lw.Index[n], w], table: Array[i32, n], out: Out[i32, w], pos: lw.GridPos) -> None:
        out[pos] = table[pos.east(ids)]

    same(look_up(np.array([2, 1, 2]), np.array([5, 6, 7], np.int32)), [6, 7, 5])


def test_other_indices_are_checked_as_in_a_kernel(target):
    @lw.stencil(boundary="wrap")
    def paint(ids: Array[i32, h, w], colours: Array[f32, n], out: Out[f32, h, w], pos: lw.GridPos) -> None:
        out[pos] = colours[pos.west(ids)]

    ids, colours = ints(6, 9, low=0, high=4), floats(4)
    same(paint(ids, colours), colours[np.roll(ids, 1, 1)])
    with fails(lw.KernelError, "out-of-bounds"):
        paint(ids, colours[:3])
    with fails(lw.ArgumentError, "size-mismatch"):
        paint(ids, colours, np.zeros((6, 8), np.float32))


def test_the_grid_is_the_shape_of_all_arrays_if_none_is_reached_through_the_position(target):
    @lw.stencil(strict=True)
    def shift(a: Array[i32, h, w], out: Out[i32, h, w], pos: lw.GridPos) -> None:
        out[pos.y, pos.x] = a[pos.y - 1, pos.x + 1]

    a = ints(5, 8)
    same(shift(a), np.pad(a[:-2, 2:], 1))


def test_red_black_ordering_in_place(target):
    @lw.stencil(strict=True)
    def relax(a: Mut[i32, h, w], colour: i64, pos: lw.GridPos) -> None:
        if (pos.x + pos.y) % 2 == colour:
            a[pos] = pos.north(a) + pos.south(a) + pos.east(a) + pos.west(a)

    a = ints(7, 40)
    sums, expected = ndimage.correlate(a, [[0, 1, 0], [1, 0, 1], [0, 1, 0]]), a.copy()
    red = np.pad(np.indices((5, 38)).sum(axis=0) % 2 == 1, 1)
    expected[red] = sums[red]
    relax(a, 1)
    same(a, expected)


def test_a_rebound_name_may_change_the_grid(target):
    first = True

    @lw.stencil(halo=0)
    def fill(a: Out[i32, 3], b: Out[i32, 2, 2], pos: lw.GridPos) -> None:
        if first:
            a[pos] = 1
        else:
            b[pos] = 1

    assert [out.sum() for out in fill()] == [3, 0]
    first = False
    assert [out.sum() for out in fill()] == [0, 4]
