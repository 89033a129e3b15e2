"""Some of the problems in Triton, which works on tiles, so that each thread handles several elements."""

from functools import partial

import triton
import triton.language as tl

from benchmarks.suite import constants

SCALE, RATE, VOLATILITY = map(tl.constexpr, (constants.SCALE, constants.RATE, constants.VOLATILITY))
BLOCK = tl.constexpr(1024)


@triton.jit
def saxpy_kernel(n, x, y, out):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) * SCALE + tl.load(y + i, i < n), i < n)


@triton.jit
def total_kernel(n, x, out):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + i, i < n, 0.0)), sem="relaxed")


@triton.jit
def _normal_cdf(d):
    return 0.5 + 0.5 * tl.erf(d * 0.70710678)


@triton.jit
def black_scholes_kernel(n, price, strike, years, call, put):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    s, k, t = tl.load(price + i, i < n, 1.0), tl.load(strike + i, i < n, 1.0), tl.load(years + i, i < n, 1.0)
    spread = tl.sqrt(t) * VOLATILITY
    d1 = (tl.log(s / k) + t * (RATE + 0.5 * VOLATILITY * VOLATILITY)) / spread
    discounted = k * tl.exp(t * -RATE)
    value = s * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
    tl.store(call + i, value, i < n)
    tl.store(put + i, value - s + discounted, i < n)


@triton.jit
def softmax_kernel(n, a, out, width: tl.constexpr):
    j = tl.arange(0, width)
    row = tl.load(a + tl.program_id(0) * n + j, j < n, float("-inf"))
    e = tl.exp(row - tl.max(row))
    tl.store(out + tl.program_id(0) * n + j, e / tl.sum(e), j < n)


@triton.jit
def gemm_kernel(n, a, b, c, tile: tl.constexpr, depth: tl.constexpr):
    rows = tl.program_id(1) * tile + tl.arange(0, tile)[:, None]
    columns, along = tl.program_id(0) * tile + tl.arange(0, tile)[None, :], tl.arange(0, depth)
    total = tl.zeros((tile, tile), tl.float32)
    for at in range(0, n, depth):
        left, right = tl.load(a + rows * n + (at + along)[None, :]), tl.load(b + (at + along)[:, None] * n + columns)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total)


@triton.jit
def multiply_kernel(n, x, y, out):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) * tl.load(y + i, i < n), i < n)


def multiply(length):
    """For timing a launch. The grid is computed once, which is Triton's quickest way."""
    launch = multiply_kernel[(triton.cdiv(length, BLOCK.value),)]
    return partial(launch, length)


def cubins(arch):
    """For floats at addresses, and a size, that are multiples of 16: what Triton finds for the suite's inputs."""
    from triton.backends.compiler import GPUTarget

    found = {}
    for kernel in (saxpy_kernel, total_kernel, black_scholes_kernel, softmax_kernel):
        types = {name: "i32" if name == "n" else "*fp32" for name in kernel.arg_names}
        fixed = {"width": 2048} if "width" in types else {}
        aligned = {(at,): [["tt.divisibility", 16]] for at in range(len(types) - len(fixed))}
        source = triton.compiler.ASTSource(kernel, types | dict.fromkeys(fixed, "constexpr"), fixed, aligned)
        compiled = triton.compile(source, GPUTarget("cuda", arch, 32))
        found[kernel.__name__.removesuffix("_kernel")] = compiled.asm["cubin"]
    return found


def _launch(kernel, *tensors):
    kernel[(triton.cdiv(len(tensors[0]), BLOCK.value),)](len(tensors[0]), *tensors)
    return tensors[-1]


def saxpy(x, y):
    out = x.clone()
    return lambda: _launch(saxpy_kernel, x, y, out)


def total(x):
    return lambda: _launch(total_kernel, x, x.new_zeros(1))


def black_scholes(price, strike, years):
    call, put = price.clone(), price.clone()
    return lambda: (call, _launch(black_scholes_kernel, price, strike, years, call, put))


def softmax(a):
    out, width = a.clone(), triton.next_power_of_2(a.shape[1])

    def run():
        softmax_kernel[(len(a),)](a.shape[1], a, out, width, num_warps=max(4, width // 1024))
        return out

    return run


def gemm(a, b):
    c, blocks = a.float(), len(a) // 128

    def run():
        gemm_kernel[blocks, blocks](len(a), a, b, c, 128, 64, num_warps=4, num_stages=3)
        return c

    return run
