"""What a workload is, and the random inputs that several of them need."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Workload:
    problem: Callable
    """From a random generator and sizes, gives the inputs and the expected outputs. Its name is the workload's."""
    spellings: Mapping[str, Callable]
    """Each takes the inputs, then outputs that start as zeros."""
    sizes: tuple[int, ...]
    small_sizes: tuple[int, ...]
    tolerance: float = 1e-4
    """For floats, as a fraction of the output's largest magnitude."""

    @property
    def name(self) -> str:
        return self.problem.__name__

    def make(self, small: bool = False) -> tuple[tuple, tuple]:
        inputs, expected = self.problem(np.random.default_rng(0), *(self.small_sizes if small else self.sizes))
        return inputs, tuple(e.astype(np.float32) if e.dtype == np.float64 else e for e in expected)

    def check(self, function: Callable, inputs: tuple, expected: tuple) -> Callable[[], object]:
        """Runs a spelling or a rival once and compares its outputs. Gives a call that runs it again."""
        outputs = [np.zeros(e.shape, e.dtype) for e in expected]
        function(*inputs, *outputs)
        for got, wanted in zip(outputs, expected, strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, 0, self.tolerance * float(abs(wanted).max()), err_msg=self.name)
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=self.name)
        return lambda: function(*inputs, *outputs)


def flattened(kernel: Callable) -> Callable:
    """Passes every array as one dimension, as C passes a pointer."""
    return lambda *arrays: kernel(*(array.reshape(-1) for array in arrays))


def normal(random: np.random.Generator, *shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def power_law_graph(random: np.random.Generator, vertices: int) -> tuple[np.ndarray, np.ndarray]:
    """CSR offsets and columns. Most rows have a few entries, some have none, and a few have thousands."""
    degrees = np.minimum(4 * random.pareto(1.2, vertices), vertices // 4).astype(np.int64)
    offsets = np.r_[0, degrees.cumsum()].astype(np.int32)
    return offsets, random.integers(0, vertices, offsets[-1], np.int32)
