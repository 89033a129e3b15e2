"""The stencils of `examples/`, against SciPy and their own physics."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from support.expect import close, floats


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_heat_diffuses(target):
    wanted = start = floats(5, 6, 7)
    for _ in range(3):
        wanted = wanted + ndimage.laplace(wanted, mode="nearest") / 8
    close(example("heat")["simulate"](start, 3), wanted)


def test_waves_are_symmetric_and_stay_out_of_the_wall(target):
    heights, wall = example("waves")["simulate"](height=24, width=40, wavelength=6, steps=40)
    close(heights, heights[::-1])
    assert not heights[wall].any() and np.abs(heights[:, 14:]).max() > 1e-3


@pytest.mark.parametrize("name", ["heat", "waves"])
def test_it_saves_a_picture(name, tmp_path):
    example(name)["main"](tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
