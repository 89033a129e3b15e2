"""The material-point simulation of `examples/`, against the same step in NumPy."""

import numpy as np
from support.expect import close, floats

from benchmarks.simulations import example
from benchmarks.simulations.with_numpy import material_step


def test_a_step_of_strained_snow_that_touches_the_floor(target):
    snow = example("material_points")
    x, v, gradient, elastic, plastic = state = snow.snowballs(200)
    x[:, 1] += 1 / snow.CELLS - x[:, 1].min()
    v += floats(200, 2)
    gradient += 50 * floats(200, 2, 2)
    elastic += 0.03 * floats(200, 2, 2, seed=1)
    plastic += 0.1 * floats(200)
    expected = material_step(*state)
    snow.step(*state)
    for actual, wanted in zip(state, expected, strict=True):
        close(actual, wanted, atol=1e-4 * np.abs(wanted).max())


def test_it_saves_a_picture(tmp_path):
    example("material_points").main(tmp_path / "snow.png", count=500, steps=5)
    assert (tmp_path / "snow.png").read_bytes().startswith(b"\x89PNG")
