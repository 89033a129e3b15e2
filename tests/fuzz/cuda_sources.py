"""Random CUDA C++ kernels with no undefined behaviour, which must give what g++ gives on the harness.

Only statements have effects, so the order of operands does not matter. Signed arithmetic is on values that were first
cut to 16 bits, and each float is exact. There is one statement on each line, for reducing.
"""

import random
import struct
from contextlib import nullcontext

import numpy as np
from support.cuda.harness import HostKernel
from support.cuda.target import cuda_target

import lanewise as lw
from fuzz.trials import Outcome, crashed

BLOCK, BLOCKS = 64, 2
_HEAD = """\
typedef unsigned long long u64;
struct Base { short s = 3; __device__ int twice() const { return 2 * s; } };
struct Item : Base { unsigned char bytes[4]; int low : 5; unsigned high : 11; long long wide; };
union Word { unsigned whole; short halves[2]; signed char bytes[4]; };
template <class T> __device__ void exchange(T& x, T& y) { T kept = x; x = y; y = kept; }
template <class T> __device__ T& larger(T& x, T& y) { if (x > y) return x; return y; }
template <int N> __device__ unsigned mixed(unsigned x, unsigned by = 7) {
    if constexpr (N == 0) return x; else return mixed<N - 1>(x * 2654435761u + by, x >> 9);
}
extern "C" __global__ void kernel(const int* x, u64* out, int k) {
__shared__ unsigned tile[64];
const int t = threadIdx.x, i = blockIdx.x * blockDim.x + threadIdx.x;
int a = x[i], b = x[127 - i] % 50;
unsigned u = x[(i + 5) % 128], v = k, own[4] = {1, 2}, other[4] = {u, v, 3u, 4u}, *p = own, *q = other;
signed char c = a; unsigned short h = b; long long l = (long long)a * k; u64 w = u; bool flag = a & 1;
Item item = {}, items[2] = {}; Word word = {u};
auto bump = [&](auto by) { return v += (unsigned)by; };
"""
_TAIL = """\
u64 sum = 0;
u64 parts[] = {(u64)a, (u64)b, u, v, (u64)c, h, (u64)l, w, flag, word.whole,
               p[0], q[1], own[2], other[3], (u64)item.wide};
for (u64 part : parts) sum = sum * 1000003 + part;
for (Item& each : items) sum = sum * 31 + each.s + each.low + each.high + each.bytes[1] + item.low + item.high + item.s;
out[i] = sum;
}
"""
_TYPES = "signed char", "unsigned char", "short", "unsigned short", "int", "unsigned", "long long", "u64", "bool"
_CONSTANTS = "0", "1", "3", "-7", "31", "255", "65536", "-2000000000", "4000000000u", "5000000000ll", "k", "t", "i"


class _Writer:
    def __init__(self, seed):
        self.random, self.counters = random.Random(seed), []

    def pick(self, *choices):
        chosen = self.random.choice(choices)
        return chosen() if callable(chosen) else chosen

    def index(self, length):
        return self.pick(str(self.random.randrange(length)), lambda: f"{self.value(1)} & {length - 1}")

    def wrapping(self):
        """A place on which any compound assignment is defined."""
        return self.pick(
            *("u", "v", "w", "word.whole", "*p"),
            lambda: f"{self.pick('own', 'other', 'p', 'q')}[{self.index(4)}]",
            lambda: f"({self.value(1)} ? u : v)",
        )

    def narrow(self):
        item = self.pick("item", lambda: f"items[{self.index(2)}]")
        return self.pick(
            *("c", "h", f"{item}.s", f"{item}.low", f"{item}.high"),
            lambda: f"{item}.bytes[{self.index(4)}]",
            lambda: f"word.halves[{self.index(2)}]",
            lambda: f"word.bytes[{self.index(4)}]",
            lambda: f"((unsigned char*)p)[{self.index(16)}]",
        )

    def place(self):
        return self.pick("a", "b", "l", "flag", "item.wide", self.wrapping, self.narrow)

    def value(self, depth=3):
        if depth == 0 or self.random.random() < 0.15:
            return self.pick(*_CONSTANTS, *self.counters * 3, *"abuvchlw" * 2, *[self.place] * 4 * bool(depth))

        def inner():
            return self.value(depth - 1)

        def small():
            return f"({self.pick('short', 'signed char', 'unsigned char')}){inner()}"

        unsigned = self.pick("unsigned", "u64")
        text = self.pick(
            lambda: f"{small()} {self.pick(*'+-*')} {small()}",
            lambda: f"({unsigned}){inner()} {self.pick(*'+-*')} (unsigned){inner()}",
            lambda: f"{inner()} {self.pick('&', '|', '^', '<', '<=', '>', '==', '!=', '&&', '||')} {inner()}",
            lambda: f"{inner()} {self.pick(*'/%')} {self.pick('3', '8', '-5', '32u', lambda: f'({small()} * 4 + 2)')}",
            lambda: f"{inner()} >> ({inner()} & 31)",
            lambda: f"({unsigned}){inner()} << ({inner()} & 31)",
            lambda: f"{self.pick('~', '!', '-(unsigned)', '-(short)')}({inner()})",
            lambda: f"({self.pick(*_TYPES)}){inner()}",
            lambda: f"{inner()} ? {inner()} : {inner()}",
            lambda: f"(int)({small()} * {self.pick('0.25f', '-1.5')} + {small()})",
            lambda: f"mixed<{self.random.randrange(3)}>({inner()})",
            lambda: self.pick("item.twice()", "p == own", lambda: f"x[{self.index(128)}]"),
        )
        return f"({text})"

    def simple(self):
        operator = self.pick("+=", "-=", "^=", "|=", "&=")
        return self.pick(
            lambda: f"{self.place()} = {self.value()};",
            lambda: f"{self.place()} = {self.value()};",
            lambda: f"{self.wrapping()} {self.pick(operator, '*=')} (unsigned){self.value()};",
            lambda: f"{self.narrow()} {operator} (short){self.value()};",
            lambda: f"{self.pick('++', '--')}{self.pick(self.wrapping, self.narrow)};",
            lambda: f"exchange({self.pick('p, q', 'a, b', 'u, own[1]', lambda: f'item, items[{self.index(2)}]')});",
            lambda: f"larger(u, q[{self.index(4)}]) += 5;",
            lambda: f"p = {self.value(1)} ? q : {self.pick('own', 'other')};",
            lambda: f"bump({self.value(2)});",
        )

    def block(self, depth, jumps=()):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, jumps)]

    def loop(self, depth):
        j, bound = f"j{depth}", f"(int)({self.value(1)} & 7)"
        kind = self.pick("int", "unsigned", "long long")
        head = self.pick(
            f"for ({kind} {j} = 0; {j} < {self.pick('3', bound)}; {self.pick(f'{j}++', f'{j} += 2')}) {{",
            f"for (int {j} = {bound}; {j} >= -1; --{j}) {{",
            f"for ({kind} {j} = {self.pick('4', bound)}; {j} > 0; {j} >>= 1) {{",
            f"for ({kind} {j} = {bound}; {j}--;) {{",
        )
        self.counters.append(j)
        body = self.block(depth - 1, ("break;", "continue;"))
        self.counters.pop()
        return [head, *body, "}"]

    def switch(self, depth, jumps):
        lines = [f"switch ({self.value(1)} & 3) {{"]
        for label in self.random.sample(("case 0:", "case 1:", "case 2:", "default:"), 3):
            lines += [label, *self.block(depth - 1, (*jumps, "break;")), self.pick("break;", ";")]
        return [*lines, "}"]

    def statement(self, depth, jumps=()):
        def branch():
            sides = self.block(depth - 1, jumps), self.block(depth - 1, jumps)
            return [f"if ({self.value(2)}) {{", *sides[0], "} else {", *sides[1], "}"]

        nested = branch, lambda: self.loop(depth), lambda: self.switch(depth, jumps)
        leaving = [lambda: [f"if ({self.value(2)}) {self.pick(*jumps)}"]] * bool(jumps)
        return self.pick(*[lambda: [self.simple()]] * 5, *leaving, *nested * bool(depth))

    def together(self):
        """What every thread must reach."""
        width, name = self.pick("32", "8"), self.pick("", "_xor", "_up", "_down")
        return self.pick(
            lambda: f"tile[t] = {self.value(2)}; __syncthreads(); u += tile[{self.index(64)}]; __syncthreads();",
            lambda: (
                f"v = __shfl{name}_sync(~0u, (unsigned){self.value(2)}, {self.pick('1', '5', '(k & 7)')}, {width});"
            ),
            lambda: f"u ^= __ballot_sync(~0u, !{self.value(2)});",
        )


def random_kernel(seed):
    writer = _Writer(seed)
    lines = [line for _ in range(3) for line in (*writer.block(2), writer.together())]
    return _HEAD + "\n".join(lines) + "\n" + _TAIL


def try_kernel(source, targets=("debug", "cpu", "cuda")):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, BLOCK * BLOCKS).astype(np.int32)
    x[::3] %= 9
    expected = np.zeros(len(x), np.uint64)
    try:
        arguments = struct.pack("PPi", x.ctypes.data, expected.ctypes.data, -11)
        HostKernel(source, "::kernel").run((BLOCKS, 1, 1), (BLOCK, 1, 1), arguments)
    except AssertionError as error:
        return Outcome(False, "g++ refuses it, or it is undefined", str(error))
    try:
        kernel = lw.load_cuda(source=source).kernel
        for target in targets:
            with cuda_target() if target == "cuda" else nullcontext(), lw.target(target):
                kernel[BLOCKS, BLOCK](x, out := np.zeros_like(expected), -11)
            if len(wrong := np.flatnonzero(out != expected)):
                return Outcome(True, f"{target} disagrees with g++", f"in threads {wrong[:8]}")
    except (lw.CompileError, lw.KernelError) as error:
        return Outcome(True, f"reports {error.code}", str(error))
    except Exception as error:
        return crashed(error)
    return Outcome(False, "agreed")
