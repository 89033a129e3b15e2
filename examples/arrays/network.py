"""A small convolutional network, joined from layers by `>>`, and trained by `lw.grad` to tell the direction of a line.

A layer of the wrong size is an error before anything runs.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from lanewise import Array, f32, i64

b, h, w, n = lw.sizes("b h w n")
SIDE, CHANNELS, CLASSES = 10, 4, 4
FEATURES = CHANNELS * ((SIDE - 2) // 2) ** 2


class Layer(lw.Struct):
    apply: Callable

    def __rshift__(self, following):
        return Layer(lambda x: following.apply(self.apply(x)))


class Weights(lw.Struct, sizes=(n,)):
    filters: Array[f32, CHANNELS, 3, 3]
    matrix: Array[f32, CLASSES, n]
    bias: Array[f32, CLASSES]


@lw.parallel(requires=[h >= 2, w >= 2])
def convolve(weights: Array[f32, 3, 3], image: Array[f32, h, w]) -> Array[f32, h - 2, w - 2]:
    def response(y, x):
        return lw.sum(weights * image[y : y + 3, x : x + 3])

    return lw.map(lambda y: lw.map(lambda x: response(y, x), lw.iota(w - 2)), lw.iota(h - 2))


@lw.parallel
def highest(plane: Array[f32, h, w]) -> Array[f32, h // 2, w // 2]:
    def of_square(y, x):
        return lw.max(plane[2 * y : 2 * y + 2, 2 * x : 2 * x + 2])

    return lw.map(lambda y: lw.map(lambda x: of_square(y, x), lw.iota(w // 2)), lw.iota(h // 2))


@lw.func
def network(weights):
    convolution = Layer(lambda image: lw.map(lambda each: convolve(each, image), weights.filters))
    relu = Layer(lambda planes: max(planes, 0.0))
    pool = Layer(lambda planes: lw.map(highest, planes))
    flatten = Layer(lambda planes: lw.flatten(lw.flatten(planes)))
    dense = Layer(lambda x: weights.matrix @ x + weights.bias)
    return convolution >> relu >> pool >> flatten >> dense


@lw.parallel
def scores(weights: Weights[FEATURES], images: Array[f32, b, SIDE, SIDE]) -> Array[f32, b, CLASSES]:
    return lw.map(network(weights).apply, images)


@lw.parallel
def loss(weights: Weights[FEATURES], images: Array[f32, b, SIDE, SIDE], labels: Array[i64, b]) -> f32:
    def surprise(row, label):
        return lw.log(lw.sum(lw.exp(row - row[label])))

    return lw.sum(lw.map(surprise, scores(weights, images), labels)) / f32(b)


@lw.parallel
def train(weights: Weights[FEATURES], images: Array[f32, b, SIDE, SIDE], labels: Array[i64, b]) -> Weights[FEATURES]:
    for _ in range(10):
        slope = lw.grad(loss)(weights, images, labels)
        weights = Weights(
            filters=weights.filters - 0.5 * slope.filters,
            matrix=weights.matrix - 0.5 * slope.matrix,
            bias=weights.bias - 0.5 * slope.bias,
        )
    return weights


def lines(random, count):
    """Noisy images of a line near the middle: level, upright, or along either diagonal."""
    labels, (y, x) = np.arange(count) % CLASSES, np.indices((SIDE, SIDE)) - SIDE // 2
    across = np.stack([y, x, x - y, x + y])[labels] + random.integers(-1, 2, (count, 1, 1))
    return np.float32((across == 0) + random.normal(0, 0.1, across.shape)), labels


def main():
    random = np.random.default_rng(0)
    shapes = (CHANNELS, 3, 3), (CLASSES, FEATURES), CLASSES
    weights = train(Weights(*(0.2 * random.standard_normal(shape, np.float32) for shape in shapes)), *lines(random, 16))
    images, labels = lines(random, 20)
    planes = np.einsum("cij,byxij->bcyx", weights.filters, sliding_window_view(images, (3, 3), axis=(1, 2))).clip(0)
    pooled = planes.reshape(-1, CHANNELS, 4, 2, 4, 2).max((3, 5))
    found = scores(weights, images)
    np.testing.assert_allclose(found, pooled.reshape(-1, FEATURES) @ weights.matrix.T + weights.bias, atol=1e-3)
    accuracy = np.mean(found.argmax(1) == labels)
    assert accuracy >= 0.9
    print(
        f"agrees with NumPy, and gets {accuracy:.0%} of new images right. A layer with one input too many is refused:"
    )

    @lw.parallel
    def too_wide(weights: Weights[FEATURES + 1], image: Array[f32, SIDE, SIDE]) -> Array[f32, CLASSES]:
        return network(weights).apply(image)

    try:
        lw.check(too_wide)
    except lw.CompileError as error:
        print(error)


if __name__ == "__main__":
    main()
