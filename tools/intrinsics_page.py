"""Writes docs/intrinsics.md from the table of intrinsics and the errors in tools/accuracy.json.

Run `python tools/intrinsics_page.py`. With `--measure`, it first measures the errors anew, which takes a minute.
"""

import argparse
import json
from pathlib import Path

import accuracy
import numpy as np

import lanewise as lw
from lanewise.ir.intrinsics import FLOATS, INTEGERS, INTRINSICS, NUMBERS
from lanewise.lower.intrinsics import IN_LIBRARY, is_replaced

MEASURED = Path(__file__).with_name("accuracy.json")
PAGE = Path(__file__).resolve().parents[1] / "docs" / "intrinsics.md"
SAMPLES = 1000

INTRODUCTION = f"""\
# Intrinsics

<!-- Written by tools/intrinsics_page.py: do not edit. -->

Each name below is `lw.<name>` in compiled code, on every target. The `math` module's functions mean the same.
Arguments are `a`, `b` and `c`, in order. `float` is `f32` or `f64`, and `integer` is a 32- or 64-bit integer type;
narrower types compute as `f32` or `i32`. [Small arrays](small-arrays.md#linear-algebra) describes `dot`, `cross`,
`outer`, `norm`, `trace`, `eye`, `det`, `inv`, `solve`, `cholesky` and `svd`.

## Accuracy

An error is the number of floats between a result and the correctly rounded one (ulps), for `f32` / `f64`.

- **Bound** is what the tests hold every target to, with infinities, NaN, signed zeros, subnormals and huge
  arguments. It is 4 for `exp log sin cos tanh erf`, and otherwise what CUDA documents. `fast_math=True` allows more.
- **Measured** is the worst error on `cpu` (x86-64 with FMA, glibc), against SciPy for `f32` and mpmath for `f64`, on at
  least {2 * SAMPLES:,} arguments each: `python tools/intrinsics_page.py --measure`. Nothing was measured on a GPU.
- **Vector** names the types for which `cpu` has lanewise's own code for a whole warp. Square roots, rounding,
  `fma` and the like are single instructions. The rest call the C library lane by lane, which is several times slower,
  as do `sin`, `cos` and `tan` past 2^17 in `f32` and 2^40 in `f64`.

The Bessel functions `j0 j1 jn y0 y1 yn` may instead be off by an absolute 2.2e-6 / 5e-12, which is not counted here.
`lgamma` has no bound between -23 and -2.26, where it has zeros.
"""

FAMILIES = {
    "basic": "Basic maths",
    "trigonometric": "Trigonometric",
    "exponential": "Exponential",
    "special": "Special",
    "classification": "Classification",
    "bits": "Bits",
}
NOTES = {"trigonometric": "`sincos(a)` gives `(sin(a), cos(a))`."}

EFFECTS = """\
## Random numbers

Each is `lw.random.<name>(seed, stream, counter)`, on three `u64`s. There is no state: the same arguments give the same
bits on every target, and `normal` the same value up to rounding. `uniform` and `normal` also take `dtype=f64`.

| Function | Result | Meaning |
| --- | --- | --- |
{random}

## Barriers and fences

Every thread of the block must reach a barrier, or the kernel is refused (`divergent-barrier`).

| Function | Meaning |
| --- | --- |
| `sync_threads()` | waits for the block, and orders its memory accesses |
| `sync_threads_count(p)` | the same, and gives the number of threads in which `p` holds |
| `sync_threads_and(p)`, `sync_threads_or(p)` | the same, and gives whether `p` holds in all threads, or in any |
| `grid().sync()` | [waits for the whole grid](pipelines.md#grid-barriers), and orders its memory accesses |
| `thread_fence_block()` | orders this thread's accesses as the block sees them |
| `thread_fence()` | as the device sees them |
| `thread_fence_system()` | as the host and other devices see them too |

## Atomics

Each takes `(array, index, value)` and gives the old value. The array is a `Mut`, an `Out` or shared, and the index may
be a tuple. Atomics are device-wide, and relaxed except for the last two.

| Function | Types | Stores |
| --- | --- | --- |
| `atomic_add`, `atomic_sub` | integer, float, `f16`, `bf16` | `old + value`, `old - value`, rounded to that type |
| `atomic_min`, `atomic_max` | integer, float | the smaller, the larger; NaN wins |
| `atomic_and`, `atomic_or`, `atomic_xor` | integer | the bitwise result |
| `atomic_exchange` | integer, float | `value` |
| `atomic_inc` | integer, compared as unsigned | `0 if old >= value else old + 1` |
| `atomic_dec` | integer, compared as unsigned | `value if old == 0 or old > value else old - 1` |
| `atomic_cas(array, index, expected, value)` | integer, float | `value`, if `old` has the bits of `expected` |
| `atomic_load(array, index)` | integer, float | nothing; it acquires |
| `atomic_store` | integer, float | `value`; it releases, and gives nothing |

## Memory and time

| Function | Meaning |
| --- | --- |
| `ldg(array, index)` | `array[index]`, as CUDA's `__ldg` |
| `prefetch_l1(array, index)`, `prefetch_l2(array, index)` | a hint; an index outside the array does no harm |
| `copy_async(into, source)`, `commit_copies()`, `wait_copies(pending)` | [asynchronous copies](pipelines.md) |
| `fragment(dtype, rows, columns)` | a matrix of zeros that is spread over a warp, for [tensor cores](tensor-cores.md) |
| `clock()`, `clock64()` | a count of ticks, in 32 or 64 bits; a tick's length depends on the target |
| `nanosleep(nanoseconds)` | lets the thread pause for about that long |

## Raw masks

`lw.unsafe` is for porting CUDA code. `mask` has a bit for each lane of the warp that takes part. The checker
[works out most masks](warps.md#raw-masks) and refuses a wrong one. Only the `debug` target checks the others.

| Function | Meaning |
| --- | --- |
| `warp_active_mask()` | the lanes that reach this point |
| `warp_shfl(mask, value, lane)` | the value of `lane` |
| `warp_shfl_up(mask, value, delta)`, `warp_shfl_down(mask, value, delta)` | of the lane `delta` lower, or higher |
| `warp_shfl_xor(mask, value, bits)` | of the lane `own ^ bits` |
| `warp_ballot(mask, p)`, `warp_all(mask, p)`, `warp_any(mask, p)` | the lanes in which `p` holds; whether all, or any |
| `warp_match_any(mask, value)` | the lanes whose value has the same bits |
| `warp_match_all(mask, value)` | whether that is all of them |
| `warp_reduce_add(mask, value)`, `warp_reduce_min`, `warp_reduce_max` | the reduction, in every lane of the mask |
| `warp_reduce_and`, `warp_reduce_or`, `warp_reduce_xor` | the same, of integers |
"""


def signature(intrinsic):
    generic = {FLOATS: "float", INTEGERS: "integer", NUMBERS: "number"}.get(intrinsic.types)
    params, result = (
        ", ".join(generic if slot == "T" else str(slot) for slot in slots)
        for slots in (intrinsic.params, [intrinsic.result])
    )
    return f"`{intrinsic.name}({params}) -> {result}`"


def family_section(family, measured):
    members = [intrinsic for intrinsic in INTRINSICS.values() if intrinsic.family == family]
    inexact = any(intrinsic.name in measured for intrinsic in members)
    heads = ["Function", "Meaning", *(["Bound", "Measured", "Vector"] if inexact else [])]
    rows = [heads, ["---"] * len(heads)]
    for intrinsic in members:
        name = intrinsic.name
        rows.append([signature(intrinsic), intrinsic.summary.replace("*", "\\*")])
        if inexact:
            errors = (accuracy.FUNCTIONS[name].bounds, measured[name]) if name in measured else ((0, 0), (0, 0))
            rows[-1] += [" / ".join(map(str, pair)) for pair in errors]
            vector = [str(real) for real in FLOATS if is_replaced(name, real, IN_LIBRARY) and name not in ("jn", "yn")]
            rows[-1].append(" ".join(vector))
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"## {FAMILIES[family]}\n\n{table}" + (f"\n{NOTES[family]}\n" if family in NOTES else "")


def page_text():
    measured = json.loads(MEASURED.read_text())
    random = "\n".join(
        f"| `{intrinsic.name.split('_')[1]}` | `{intrinsic.result}` | {intrinsic.summary} |".replace("*", "\\*")
        for intrinsic in INTRINSICS.values()
        if intrinsic.family == "random"
    )
    sections = (family_section(family, measured) for family in FAMILIES)
    return "\n".join([INTRODUCTION, *sections, EFFECTS.format(random=random)])


def measure():
    with lw.target("cpu"):
        columns = [accuracy.measure(list(accuracy.FUNCTIONS), dtype, SAMPLES) for dtype in (np.float32, np.float64)]
    lines = (f' "{name}": {[int(column[name][0]) for column in columns]}' for name in accuracy.FUNCTIONS)
    MEASURED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", action="store_true", help="measure every function's error on this machine")
    if parser.parse_args().measure:
        measure()
    PAGE.write_text(page_text())
