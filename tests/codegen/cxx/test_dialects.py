"""The printer takes every spelling that differs between languages from a `Dialect`."""

import re
from dataclasses import fields, replace
from unittest import mock

import pytest
from support.hip.device import compile_everywhere
from support.toolkits import needs_rocm

import lanewise as lw
from lanewise import Array, Mut, bf16, f16, f32, f64, i8, i32, i64, u32, u64
from lanewise.codegen.cxx import source
from lanewise.codegen.cxx.dialects.base import Dialect
from lanewise.codegen.cxx.dialects.cuda import CUDA
from lanewise.codegen.cxx.dialects.hip import HIP
from lanewise.ir.types import SCALARS

n, m = lw.sizes("n m")

TOY = Dialect(
    name="Toy",
    preambles={32: ("toy_preamble",)},
    file_scope="toy_file {{\n{code}\n}}",
    entry_scope="toy_scope_{number} {{\n{code}\n}}",
    entry_qualifiers="toy_entry{block}",
    fast_math_option="-toy_fast",
    keywords=frozenset({"tile"}),
    types={scalar: f"toy_{name}" for name, scalar in SCALARS.items()},
    integer_suffixes={SCALARS[name]: f"_toy_{name}" for name in ("i32", "u32", "i64", "u64")},
    half_literal="toy_half({bits})",
    address_spaces={space: f"toy_{space} " for space in ("global", "shared", "local")},
    restrict="toy_restrict",
    no_unroll="toy_no_unroll",
    unroll="toy_unroll",
    coordinates={kind: f"toy_{kind}({{number}})" for kind in ("thread_idx", "block_idx", "grid_dim")},
    barrier="toy_barrier()",
    fences={scope: f"toy_fence_{scope}()" for scope in ("block", "device", "system")},
    functions={"atomic_add": "toy_add_in_{space}_{scalar}", "popc_64": "toy_wide_popc"},
    maths_function={32: "toy_single_{name}", 64: "toy_double_{name}"},
    helper_function="toy_{name}_{scalar}",
    helper_files=(),
)

COMMON_TO_THE_FAMILY = set("if else for while do break continue goto return const struct void true false".split())
GENERATED_VARIABLES = re.compile(r"t\d*|ok|iteration|lw_(lane|failed|failure|prints)|(next|after)_\w+")


class Point(lw.Struct):
    x: f32
    y: f32


@lw.kernel(block=(8, 8), grid=1, fast_math=True, requires=[n >= 64], allow=["data-race"])
def everything(
    step: i64,
    reals: Mut[f32, n],
    wide: Mut[f64, n, m],
    words: Mut[i32, 64],
    longs: Mut[u64, 64],
    halves: Mut[f16, 64],
    brains: Mut[bf16, 64],
    octets: Array[i8, 64],
    points: Array[Point, n, m],
) -> None:
    rank, warp = lw.thread_idx.x + 8 * lw.thread_idx.y, lw.warp()
    tile, own, counter = lw.shared(f32, 64), lw.local(f32, 64), lw.shared(i32, 1)
    real, word = reals[rank] + points[rank, step].x, words[rank] + i32(octets[rank])
    large = lw.shared(f32, 13_000)
    tile[rank], own[word], large[rank] = real, real, real
    lw.atomic_store(counter, 0, 0)
    for index in range(0, step, 3):
        lw.sync_threads()
        real += tile[index] + own[index]
    for index in range(0, n, step):
        real += reals[index]
    kept = lw.local(f32, 100)
    for index in range(1, 100):
        kept[index] = kept[index - 1] + real
    real = kept[99] + large[63 - rank]

    word += lw.sync_threads_count(real > 0) + i32(lw.sync_threads_and(real > 1)) + i32(lw.sync_threads_or(real > 2))
    word += warp.reduce_sum(word) + warp.tile(8).reduce_max(word) + warp.ballot(real > 0).count()
    word += i32(warp.any(real > 3)) + i32(warp.all(real > 4)) + i32(warp.tile(8).any(real > 5))
    word += warp.match_any(word).count()
    real += warp.shuffle(real, word) + warp.shuffle_xor(real, 1) + warp.shuffle_up(real, 2) + warp.shuffle_down(real, 3)
    warp.sync()

    lw.thread_fence_block()
    lw.thread_fence()
    lw.thread_fence_system()
    word += lw.atomic_add(words, 0, word) + lw.atomic_add(counter, 0, word) + lw.atomic_load(words, 1)
    lw.atomic_max(reals, 0, real)
    lw.prefetch_l2(wide, (rank, step))
    lw.nanosleep(10)

    long = longs[rank] + u64(lw.clock64() + lw.grid_dim.x + lw.block_idx.x)
    word += lw.popc(word) + lw.popc(long) + min(word, 7) + i32(real) + word // i32(step) + lw.ilogb(real)
    word += i32(lw.funnel_shift_left(u32(word), u32(rank), u32(step)))
    real = lw.fast_div(lw.sqrt(real), f32(halves[rank])) + lw.bitcast(word, f32) if lw.isnan(real) else float("inf")
    wide[rank, step] = lw.exp(wide[rank, step]) + lw.jn(word, f64(real))
    halves[rank], brains[rank] = f16(real) if word > 0 else f16(1.5), bf16(long)
    print(word)


@pytest.fixture(scope="module")
def lowered():
    """The IR that `everything.source` hands to the printer."""
    with mock.patch.object(source, "entry", wraps=source.entry) as entry:
        everything.source("cuda")
    return entry.call_args.args[0]


def foreign_words(text):
    """The words of `text` that come from neither C, the kernel's own source, nor the toy table."""
    own = {*everything.function.__code__.co_varnames, "everything", "Point", "x", "y", "n", "m"}
    code = re.sub(r"//.*", "", text)
    words = {word for word in re.findall(r"[#\w]+", code) if "toy_" not in word}
    numbers = {word for word in words if re.fullmatch(r"\d+(e\d*)?f?|0x[\da-f]+", word)}
    stems = {re.sub(r"(_\d+|_stride\d|_remaining|_)+$", "", word) for word in words - numbers}
    return {stem for stem in stems - own - COMMON_TO_THE_FAMILY if not GENERATED_VARIABLES.fullmatch(stem)}


def test_no_spelling_of_cuda_leaks_into_another_dialect(lowered):
    text = source.kernel_source(lowered, TOY) + source.plan_source([lowered, lowered], TOY)
    assert foreign_words(text) == set()
    assert "--use_fast_math" not in text


WITHOUT_WORDS_OF_CUDA = {
    *("name", "preambles", "fast_math_option", "keywords", "half_literal", "helper_files"),
    *("is_c", "generics", "entry_prefix", "warp_qualifiers", "aligned"),
}
"""CUDA's entry for these puts no word into the code of a toy file."""


@pytest.mark.parametrize("entry", sorted({each.name for each in fields(Dialect)} - WITHOUT_WORDS_OF_CUDA))
def test_a_single_entry_of_cuda_would_be_noticed(lowered, entry):
    assert foreign_words(source.plan_source([lowered], replace(TOY, **{entry: getattr(CUDA, entry)})))


def test_entries_are_filled_in_with_the_operation(lowered):
    text = source.kernel_source(lowered, TOY)
    for spelling in (
        "toy_preamble",
        *("toy_entry(8, 8, 1)", "Compile with -toy_fast.", "toy_thread_idx(1)", "toy_half(0x3e00)"),
        *("toy_add_in_global_i32(", "toy_add_in_shared_i32(", "toy_popc_i32(", "toy_wide_popc("),
        *("toy_single_sqrt(", "toy_double_exp(", "toy_shuffle_xor_f32(0xffffffff_toy_u32, "),
        *("toy_global const toy_i8* toy_restrict octets", "toy_shared toy_f32 tile_1[64];", "toy_local toy_f32 own["),
    ):
        assert spelling in text


def test_hip_calls_no_function_that_only_cuda_has(lowered):
    only_cuda = re.compile(r"__\w+_sync\b|__syncwarp|__nanosleep|__[fd](?:add|sub|mul)_rn|__nv_\w+|\basm\b")
    assert len(set(only_cuda.findall(source.kernel_source(lowered, CUDA)))) > 10
    assert only_cuda.findall(source.kernel_source(lowered, HIP)) == []


@needs_rocm
def test_hiprtc_compiles_the_kernel(lowered):
    assert len(compile_everywhere(source.kernel_source(lowered, HIP), 32)) == 3
