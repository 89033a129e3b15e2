"""Launches the kernels of `kernels`. On a GPU or OpenCL, the inputs and outputs are `lw.DeviceArray`s."""

import numpy as np

import lanewise as lw
from benchmarks.suite import kernels
from benchmarks.suite.constants import SCALE
from lanewise.runtime.targets import chosen


def zeros(shape, dtype):
    return (lw.zeros if chosen().target.has_own_memory else np.zeros)(shape, dtype)


def _into(kernel, *args, like):
    out = zeros(like.shape, like.dtype)
    return lambda: kernel(*args, out)


def saxpy(x, y):
    return _into(kernels.saxpy, SCALE, x, y, like=x)


def total(x):
    return lambda: kernels.total(x)


def dot(x, y):
    return lambda: kernels.dot(x, y)


def five_point(a):
    return _into(kernels.five_point, a, like=a)


def seven_point(a):
    return _into(kernels.seven_point, a, like=a)


def black_scholes(price, strike, years):
    return _into(kernels.black_scholes, price, strike, years, zeros(price.shape, price.dtype), like=price)


def mandelbrot(side):
    out = zeros((side, side), np.int32)
    return lambda: kernels.mandelbrot(out) or out


def matmul(a, b):
    return _into(kernels.matmul, a, b, like=a)


def transpose(a):
    return _into(kernels.transpose, a, like=a)


def softmax(a):
    return _into(kernels.softmax, a, like=a)


def nbody(x, y, z, mass):
    return _into(kernels.nbody, x, y, z, mass, like=np.empty((3, len(x)), x.dtype))


def histogram(x):
    return lambda: kernels.histogram(x)


def _in_three_passes(count, write, x):
    segments = -(-len(x) // kernels.SEGMENT)
    sums, starts, out = zeros(segments, np.int32), zeros(segments + 1, np.int32), zeros(x.shape, x.dtype)

    def run():
        count(x, sums)
        kernels.offsets(sums, starts)
        return write(x, starts, out)

    return run, starts


def scan(x):
    return _in_three_passes(kernels.segment_sums, kernels.scan_segments, x)[0]


def positives(x):
    run, starts = _in_three_passes(kernels.count_positives, kernels.keep_positives, x)
    return lambda: run()[: np.asarray(starts[-1:])[0]]
