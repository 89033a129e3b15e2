"""What the tests of PyTorch, JAX and CuPy share. `make test-frameworks` installs the first two."""

import os
import sys
from pathlib import Path
from typing import TypeVar

import numpy as np

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i64
from support.toolkits import run

ON_A_CARD = os.environ.get("LANEWISE_TEST_GPU") == "1"
n, m, k = lw.sizes("n m k")
T = TypeVar("T")


@lw.kernel(block=32, threads=n)
def copy(x: Array[T, n], y: Out[T, n]) -> None:
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = x[lw.global_idx.x]


@lw.kernel(block=32, threads=n)
def add_to(x: Array[f32, n, m], y: Mut[f32, n, m]) -> None:
    i = lw.global_idx.x
    if i < n:
        for j in range(m):
            y[i, j] += x[i, j]


@lw.kernel(block=32, threads=n)
def tally(x: Array[f32, n], count: Out[i64, 1], total: Out[f32, 1]) -> None:
    if lw.global_idx.x < n:
        lw.atomic_add(count, 0, 1 << 32)
        lw.atomic_add(total, 0, x[lw.global_idx.x])


@lw.parallel
def positives(x: Array[f32, n]) -> tuple[Array[f32, lw.some(k)], Array[f32, n], f32]:
    return lw.filter(lambda v: v > 0, x), x, lw.sum(x)


@lw.stencil(boundary="wrap")
def rolled(pos: lw.GridPos, x: Array[f32, n, m], y: Out[f32, n, m]) -> None:
    y[pos] = pos.west(x)


def check_other_definitions(made, kind, to_numpy=np.asarray):
    """An array function and a stencil give arrays of `kind`, for those that are `made` from NumPy's."""
    values = np.arange(-20, 40, dtype=np.float32)
    for x in (values, values[:5], values):
        kept, same, total = positives(made(x))
        shifted = rolled(made(x.reshape(5, -1)))
        assert float(total) == x.sum()
        for got, expected in ((kept, x[x > 0]), (same, x), (shifted, np.roll(x.reshape(5, -1), 1, 1))):
            assert isinstance(got, kind)
            np.testing.assert_array_equal(to_numpy(got), expected, strict=True)


def run_example(name):
    return run(sys.executable, Path(__file__).parents[2] / "examples/frameworks" / name)


def operators_in(function, *args):
    """Each operator of lanewise's that the function calls, with its arguments."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    found, tracks = [], any(each.requires_grad for each in args)

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "lanewise":
                found.append((operator, args))
            return operator(*args, **kwargs or {})

    def fresh(tensor):
        return tensor.detach().clone().requires_grad_(tracks and tensor.is_floating_point())

    with Watch():
        function(*args)
    return [(operator, tuple(fresh(it) if torch.is_tensor(it) else it for it in args)) for operator, args in found]
