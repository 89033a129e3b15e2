"""A 2-D FFT gives the light far behind a mask. Run `python examples/diffraction.py [diffraction.png]`.

Each block transforms one line in shared memory. Columns are the lines of a transposed view, so one kernel does both.
"""

import cmath
import math
import sys

import numpy as np
from matplotlib.figure import Figure

import lanewise as lw
from lanewise import Mut, c64, f32, u32

lines, n = lw.sizes("lines n")
POWERS = tuple(2**k for k in range(10))


@lw.kernel(block=n // 2, grid=lines, specialize={n: (16, 256)})
def transform_lines(z: Mut[c64, lines, n]) -> None:
    """Cooley and Tukey's method: the elements go in bit-reversed order, and each thread does a butterfly a stage."""
    line, t = z[lw.block_idx.x], lw.thread_idx.x
    tile = lw.shared(c64, n)
    for k in (t, t + n // 2):
        tile[k] = line[lw.brev(u32(k)) // (2**32 // n)]
    for half in POWERS:
        if half < n:
            lw.sync_threads()
            low = t // half * 2 * half + t % half
            even, odd = tile[low], tile[low + half] * cmath.exp(-1j * math.pi / half * f32(t % half))
            tile[low], tile[low + half] = even + odd, even - odd
    lw.sync_threads()
    for k in (t, t + n // 2):
        line[k] = tile[k]


def fft2(image):
    z = image.astype(np.complex64)
    transform_lines(z)
    transform_lines(z.T)
    return z


def mask(size):
    """Six round holes, at the corners of a hexagon."""
    y, x = np.mgrid[:size, :size] / size - 0.5
    centres = 0.06 * np.exp(2j * np.pi * np.arange(6) / 6)
    return (abs((x + 1j * y)[..., None] - centres) < 0.016).any(axis=-1)


def main(path, size=256):
    holes = mask(size)
    field = fft2(holes)
    np.testing.assert_allclose(field, np.fft.fft2(holes), atol=1e-5 * holes.sum())
    light = np.fft.fftshift(abs(field) ** 2) / holes.sum() ** 2
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    near, far = figure.subplots(1, 2)
    near.imshow(holes, cmap="gray")
    near.set_title("the mask")
    shown = far.imshow(np.maximum(light, 1e-5), cmap="inferno", norm="log")
    far.set_title("the light far behind it")
    figure.colorbar(shown, ax=far, label="intensity, relative to the centre")
    figure.savefig(path)
    print(f"agrees with NumPy; saved {path}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "diffraction.png")
