"""Makes a kernel from a few lines of body, so that a test can try many small programs."""

import itertools
import linecache
import textwrap

import lanewise as lw

HEAD = """\
import math
import lanewise as lw
from lanewise import Array, Mut, f32, i32, i64, u32, u64, u8, i16
n, m = lw.sizes("n m")
raw, FULL = lw.unsafe, 0xFFFFFFFF
@lw.func
def use(value):
    kept = lw.local(i64, 1)
    kept[0] = value
@lw.kernel({settings})
def k(x: Array[i32, n], y: Mut[i32, n], flag: i32, count: lw.Size[m]) -> None:
    t, i, lane, warp, block = lw.thread_idx.x, lw.global_idx.x, lw.lane_idx, lw.warp(), lw.block()
    v = x[i % n]
"""
_numbers = itertools.count()


def snippet(body, settings="block=128, threads=n"):
    """The kernel, and the lines of its source."""
    source = HEAD.format(settings=settings) + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n"
    return defined(source)["k"], source.splitlines(keepends=True)


def defined(source):
    """The names that `source` defines, when it runs as a file would."""
    file = f"snippet_{next(_numbers)}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"__name__": "snippet"}
    exec(compile(source, file, "exec"), names)
    return names


def typed(kernel, warp_size=32):
    """The frontend's IR, before any check."""
    variants = kernel.variants()
    with lw.target(warp_size=warp_size):
        return variants.typed(kernel, next(variants.without_arguments(warp_size))).compilation.kernel
