"""Every boundary mode in one to three dimensions, against `numpy.pad` and `scipy.ndimage`."""

import numpy as np
import pytest
from scipy import ndimage
from support.expect import ints, same

import lanewise as lw
from lanewise import Array, Out, i32, i64

d, h, w = lw.sizes("d h w")
NDIMAGE = {"zero": "constant", "clamp": "nearest", "wrap": "wrap", "reflect": "mirror", "interior": "constant"}
PAD = {"zero": "constant", "clamp": "edge", "wrap": "wrap", "reflect": "reflect", "interior": "constant"}
BOUNDARIES = pytest.mark.parametrize("boundary", PAD)


def computed(cells, boundary, halo):
    """An `Out` stays zero where a stencil skips it."""
    if boundary != "interior":
        return cells
    inner, kept = (slice(halo, -halo),) * cells.ndim, np.zeros_like(cells)
    kept[inner] = cells[inner]
    return kept


@lw.stencil(halo=3, strict=True)
def line(a: Array[i32, w], k: Array[i32, 7], out: Out[i32, w], far: Out[i32, w], pos: lw.GridPos) -> None:
    for dx in range(-3, 4):
        out[pos] += k[dx + 3] * pos.at(a, dx)
    far[pos] = pos.at(a, -3) + 1000 * pos.at(a, 2)


@BOUNDARIES
def test_a_line_of_any_length(target, boundary):
    stencil, weights = line.options(boundary=boundary), ints(7, seed=1)
    for length in (1, 2, 3, 4, 6, 7, 33, 256, 300):
        a = ints(length)
        padded = np.pad(a, 3, PAD[boundary])
        out, far = stencil(a, weights)
        same(out, computed(np.correlate(padded, weights), boundary, 3))
        same(far, computed(padded[:-6] + 1000 * padded[5:-1], boundary, 3))


@lw.stencil(halo=2, strict=True)
def plane(
    weights: Array[i32, 5, 5], a: Array[i32, h, w], b: Array[i32, h, w], out: Out[i32, h, w], pos: lw.GridPos
) -> None:
    """On CUDA, `a` is staged in shared memory and `b` is not."""
    total = pos.north(b) + 2 * pos.south(b) + 3 * pos.west(b) + 4 * pos.east(b) + 5 * pos.at(b, -2, 2)
    for row in range(5):
        for column in range(5):
            total += weights[row, column] * pos.at(a, column - 2, row - 2)
    out[pos] = total


@BOUNDARIES
def test_a_plane_of_any_shape(target, boundary):
    stencil, weights, compass = plane.options(boundary=boundary), ints(5, 5, seed=1), np.zeros((5, 5), np.int32)
    compass[[1, 3, 2, 2, 4], [2, 2, 1, 3, 0]] = 1, 2, 3, 4, 5
    for shape in ((1, 1), (2, 3), (1, 40), (40, 1), (5, 5), (8, 32), (19, 70), (6, 290)):
        a, b = ints(*shape), ints(*shape, seed=2)
        expected = sum(ndimage.correlate(*pair, mode=NDIMAGE[boundary]) for pair in ((a, weights), (b, compass)))
        same(stencil(weights, a, b), computed(expected, boundary, 2))


@lw.stencil(strict=True)
def volume(a: Array[i64, d, h, w], b: Array[i64, d, h, w], out: Out[i64, d, h, w], pos: lw.GridPos) -> None:
    total = pos.up(b) + 2 * pos.down(b) + 3 * pos.north(b) + 4 * pos.east(b)
    for dz in (-1, 0, 1):
        for dy in (-1, 0, 1):
            for dx in (-1, 0, 1):
                total += (14 + 9 * dz + 3 * dy + dx) * pos.at(a, dx, dy, dz)
    out[pos] = total


@BOUNDARIES
def test_a_volume_of_any_shape(target, boundary):
    stencil, compass = volume.options(boundary=boundary), np.zeros((3, 3, 3), np.int64)
    compass[[0, 2, 1, 1], [1, 1, 0, 1], [1, 1, 1, 2]] = 1, 2, 3, 4
    for shape in ((1, 1, 1), (2, 1, 3), (3, 3, 3), (9, 6, 37), (3, 4, 130)):
        a, b = (ints(*shape, seed=seed, dtype=np.int64) for seed in (0, 1))
        pairs = (a, np.arange(1, 28).reshape(3, 3, 3)), (b, compass)
        expected = sum(ndimage.correlate(*pair, mode=NDIMAGE[boundary]) for pair in pairs)
        same(stencil(a, b), computed(expected, boundary, 1))


@pytest.mark.parametrize("tile", [(16, 16), (5, 3), 64], ids=str)
def test_the_tile_changes_no_result(target, tile):
    a, weights = ints(21, 37), ints(5, 5, seed=1)
    out = plane.options(boundary="reflect", tile=tile)(weights, a, np.zeros_like(a))
    same(out, ndimage.correlate(a, weights, mode="mirror"))


def test_an_empty_grid(target):
    empty = np.zeros((0, 5), np.int32)
    same(plane.options(boundary="wrap")(ints(5, 5), empty, empty), empty)


def assert_covers(shape):
    @lw.stencil(boundary="wrap", tile=(2, 1, 1), strict=True)
    def step(a: Array[i32, d, h, w], out: Out[i32, d, h, w], pos: lw.GridPos) -> None:
        if a[pos] < 0:
            return
        out[pos] = pos.up(a) + 3 * pos.south(a) + 9 * pos.west(a)

    a = ints(*shape)
    a.flat[0] = -1
    same(step(a), np.where(a < 0, 0, np.roll(a, 1, 0) + 3 * np.roll(a, -1, 1) + 9 * np.roll(a, 1, 2)))


def test_blocks_take_several_tiles_along_every_axis(target, monkeypatch):
    monkeypatch.setattr("lanewise.definitions.stencil.MAX_GRID", (4, 3, 2))
    assert_covers((5, 7, 300))


@pytest.mark.parametrize("name", ["cpu", "cuda"])
@pytest.mark.parametrize("shape", [(1, 65_540, 1), (65_540, 1, 1)], ids=str)
def test_more_tiles_than_a_launch_has_blocks(gpu, name, shape):
    with lw.target(name):
        assert_covers(shape)


@pytest.mark.parametrize("modes", [("wrap", "clamp"), ("zero", "reflect"), ["interior", "wrap"], ("clamp", "interior")])
def test_a_boundary_for_each_axis(target, modes):
    @lw.stencil(halo=2, boundary=modes, strict=True)
    def window(a: Array[i32, h, w], k: Array[i32, 5, 5], out: Out[i32, h, w], pos: lw.GridPos) -> None:
        for dy in range(-2, 3):
            for dx in range(-2, 3):
                out[pos] += k[dy + 2, dx + 2] * pos.at(a, dx, dy)

    a, weights = ints(11, 37), ints(5, 5, seed=1)
    padded = np.pad(np.pad(a, ((2, 2), (0, 0)), PAD[modes[0]]), ((0, 0), (2, 2)), PAD[modes[1]])
    kept, expected = tuple(slice(2, -2) if mode == "interior" else slice(None) for mode in modes), np.zeros_like(a)
    expected[kept] = ndimage.correlate(padded, weights)[2:-2, 2:-2][kept]
    same(window(a, weights), expected)
