"""Stencils in one to three dimensions, each with another boundary."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from lanewise import Array, Out, f32
from lanewise.cli.selftest.expect import floats, same

d, h, w = lw.sizes("d h w")


def check_periodic_line() -> None:
    @lw.stencil(halo=2, boundary="wrap")
    def difference(a: Array[f32, w], out: Out[f32, w], pos: lw.GridPos) -> None:
        out[pos] = pos.at(a, 2) - pos.west(a)

    a = floats(300)
    same("differences", difference(a), np.roll(a, -2) - np.roll(a, 1))


def check_reflected_box() -> None:
    """A GPU reads this one through shared memory."""

    @lw.stencil(halo=1, boundary="reflect")
    def blur(a: Array[f32, h, w], weights: Array[f32, 3, 3], out: Out[f32, h, w], pos: lw.GridPos) -> None:
        total = f32(0.0)
        for row in range(3):
            for column in range(3):
                total += weights[row, column] * pos.at(a, column - 1, row - 1)
        out[pos] = total

    a, weights = floats(19, 70), floats(3, 3)
    windows = sliding_window_view(np.pad(a, 1, "reflect"), (3, 3))
    same("blurred", blur(a, weights), (windows * weights).sum(axis=(2, 3)), 1e-5)


def check_interior_of_a_volume() -> None:
    @lw.stencil(halo=1, boundary="interior")
    def gradient(a: Array[f32, d, h, w], out: Out[f32, d, h, w], pos: lw.GridPos) -> None:
        out[pos] = pos.down(a) + pos.north(a) - pos.east(a)

    a = floats(5, 7, 37)
    same("sums", gradient(a), np.pad(a[2:, 1:-1, 1:-1] + a[1:-1, :-2, 1:-1] - a[1:-1, 1:-1, 2:], 1), 1e-6)
