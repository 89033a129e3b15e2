"""The rest of a transformer's layers, as array functions. lanewise works out their derivatives."""

from typing import TypeVar

import lanewise as lw
from lanewise import Array, f32, f64

rows, n, steps, classes = lw.sizes("rows n steps classes")
T = TypeVar("T", f32, f64)


@lw.parallel
def swiglu(x: Array[T, lw.batch(rows), 2 * n]) -> Array[T, lw.batch(rows), n]:
    """The first half of each row gates the second."""
    return lw.map(lambda row: row[:n] / (1 + lw.exp(-row[:n])) * row[n:], x)


@lw.parallel
def rotary(
    x: Array[T, lw.batch(rows), steps, 2 * n], angles: Array[T, steps, n]
) -> Array[T, lw.batch(rows), steps, 2 * n]:
    """Turns the pairs of elements that are half a row apart."""

    def turn(row, angle):
        cos, sin = lw.cos(angle), lw.sin(angle)
        return lw.concat(row[:n] * cos - row[n:] * sin, row[:n] * sin + row[n:] * cos)

    return lw.map(lambda head: lw.map(turn, head, angles), x)


@lw.parallel
def cross_entropy(logits: Array[T, lw.batch(rows), classes], labels: Array[lw.Index[classes], lw.batch(rows)]) -> T:
    def loss(row, label):
        top = lw.max(row)
        return top + lw.log(lw.sum(lw.exp(row - top))) - row[label]

    return lw.sum(lw.map(loss, logits, labels)) / rows
