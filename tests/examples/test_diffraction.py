"""The FFT of `examples/`, against NumPy's."""

import runpy

import numpy as np
from support.expect import close, floats
from support.pages import ROOT

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "diffraction.py"))


def test_the_transform(target):
    image = floats(16, 16) + 1j * floats(16, 16, seed=1)
    close(EXAMPLE["fft2"](image), np.fft.fft2(image))


def test_it_saves_a_picture(tmp_path):
    EXAMPLE["main"](tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
