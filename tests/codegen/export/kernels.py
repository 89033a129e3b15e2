"""What the tests of `lanewise build` export: one of each kind of parameter."""

from typing import TypeVar

import lanewise as lw
from lanewise import Array, Mut, Out, f16, f32, f64, i8, i32, i64, u32

n, m, k = lw.sizes("n m k")
T = TypeVar("T", i32, f64)


class Place(lw.Struct):
    x: f32
    y: f32


class Kernel(lw.Struct):
    at: Place
    tag: i8


@lw.kernel(block=64, threads=n, may_alias=[("x", "y")])
def saxpy(a: f32, x: Array[f32, n], y: Mut[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = a * x[i] + y[i]


@lw.kernel(block=32, threads=n, requires=[n % 2 == 0])
def differences(x: Array[T, n + 1], y: Out[T, n], pairs: Out[T, n // 2]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = x[i + 1] - x[i]
    if i < n // 2:
        pairs[i] = x[2 * i] + x[2 * i + 1]


@lw.stencil(boundary="zero", fast_math=True)
def below(pos: lw.GridPos, x: Array[f32, n, m], y: Out[f32, n, m]) -> None:
    y[pos] = pos.south(x)


@lw.kernel(block=32, threads=n)
def shift(flip: bool, by: Kernel, scale: tuple[f16, f64], things: Mut[Kernel, n], times: lw.Const[i32] = 2) -> None:
    i = lw.global_idx.x
    if i < n:
        at = things[i].at
        moved = Place(x=at.x + times * by.at.x * scale[0], y=f32(at.y * scale[1]))
        things[i] = Kernel(at=moved, tag=by.tag if flip else things[i].tag)


@lw.kernel(block=32, threads=m)
def gather(x: Array[f32, n], where: Array[i64, m], y: Out[f32, m]) -> None:
    i = lw.global_idx.x
    if i < m:
        y[i] = x[where[i]]


@lw.kernel(block=32, threads=m)
def trusting(x: Array[f32, n], where: Array[lw.Index[n], m], base: lw.Index[n], y: Out[f32, m]) -> None:
    i = lw.global_idx.x
    if i < m:
        y[i] = x[where[i]] - x[base]


@lw.kernel(block=1, specialize=[k])
def greet(value: f32, count: lw.Size[n], width: lw.Size[k] = 3) -> None:
    print('"); \\ ??/ %s%n größe', lw.block_idx.x - 1, count, width, value, f"{value:8.3f}|{u32(count):04x}", value > 0)
