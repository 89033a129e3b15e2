"""The flash attention of `examples/` on a card, beside PyTorch's and a plain one in Triton."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness import Rival, close
from benchmarks.suite.problems import Problem
from examples.attention import attention, with_numpy

_WIDTH, _TOKENS_FOR_A_HEAD = 64, 32


def _inputs(causal: bool, length: int) -> tuple[Any, ...]:
    shape = 3, length // _TOKENS_FOR_A_HEAD, length, _WIDTH
    return *np.random.default_rng(0).standard_normal(shape, np.float32).astype(np.float16), causal


def _compare(found: Any, expected: Any) -> None:
    close(2e-3, 3e-3)(found[[0, -1]], expected)


class _Problem(Problem):
    def expected(self, inputs: tuple[Any, ...]) -> Any:
        """Of the first head and the last. NumPy would take longer for all of them than the whole benchmark may."""
        *arrays, causal = inputs
        return with_numpy(*(each[[0, -1]] for each in arrays), causal)


PROBLEMS = (
    _Problem("attention", "f16 attention over 2048", partial(_inputs, False), 2048, 70, _compare),
    _Problem("causal_attention", "f16 causal attention over 2048", partial(_inputs, True), 2048, 70, _compare),
)


def rivals(problem: str) -> Iterator[tuple[str, Callable[[Any], Any], Callable[..., Rival]]]:
    """Each one's name, how it takes an array to the card, and its function for the problem."""
    yield "lanewise", lw.to_device, _with_lanewise
    if importlib.util.find_spec("torch") and (torch := importlib.import_module("torch")).cuda.is_available():
        place = partial(torch.tensor, device="cuda")
        yield "PyTorch", place, partial(with_torch, torch)
        if importlib.util.find_spec("triton"):
            yield "Triton", place, importlib.import_module("benchmarks.attention_with_triton").attention


def _with_lanewise(q: Any, k: Any, v: Any, causal: bool) -> Rival:
    return partial(attention, q, k, v, lw.empty(q.shape, np.float16), causal)


def with_torch(torch: Any, q: Any, k: Any, v: Any, causal: bool) -> Rival:
    # Its fused kernels need an axis for the batch.
    fused = partial(torch.nn.functional.scaled_dot_product_attention, q[None], k[None], v[None], is_causal=causal)
    return lambda: fused()[0]
