"""The quantised matrix-vector product of `examples/`, against NumPy."""

import numpy as np

from examples import quantised_matvec as example


def test_it_agrees_with_numpy(target):
    example.main()


def test_a_weight_is_within_half_a_step_of_what_it_stands_for():
    matrix = np.random.default_rng(0).normal(size=(3, 2 * example.GROUP))
    matrix[0, : example.GROUP] = 0
    weights, scales = example.quantise(matrix)
    assert (abs(example.dequantise(weights, scales) - matrix) <= 0.501 * scales.repeat(example.GROUP, axis=1)).all()


def test_a_lane_loads_128_bits_at_a_time():
    assert example.matvec.source("cuda").count("*(const lw_words<4>*)") == 5
