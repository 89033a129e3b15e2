"""The passes that take checked IR to what a code generator accepts, in order, for each target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, get_args

from lanewise.ir import nodes as n
from lanewise.ir.effects import is_async
from lanewise.ir.kernel import Kernel
from lanewise.ir.short_sizes import fix_short_sizes
from lanewise.ir.values import Constant
from lanewise.ir.walk import contains, walk
from lanewise.lower.collectives import lower_collectives
from lanewise.lower.cpu.forward_stores import forward_stores
from lanewise.lower.cpu.hoist_row_loads import hoist_row_loads
from lanewise.lower.cpu.merge_stores import merge_stores
from lanewise.lower.cpu.top_barriers import lift_barriers
from lanewise.lower.intrinsics import ABSENT_ON_GPUS, IN_LIBRARY, lower_intrinsics
from lanewise.lower.simplify import simplify
from lanewise.lower.simplify.narrow import narrow
from lanewise.lower.simplify.unroll import is_guarded


class Pass(NamedTuple):
    name: str
    run: Callable[[Kernel], Kernel]


# Few kernels need these passes, so the rest do not import them.
def _lower_stencil(kernel: Kernel, **options: bool) -> Kernel:
    if kernel.stencil is None:
        return kernel
    from lanewise.lower.stencil import lower_stencil

    return lower_stencil(kernel, **options)


def _lower_copies(kernel: Kernel, *, at_once: bool) -> Kernel:
    if not any(is_async(op) or isinstance(op, n.CopyOp) for op in walk(kernel.body)):
        return kernel
    from lanewise.lower.copies import copy_at_once, copy_in_pieces

    return copy_at_once(kernel) if at_once else copy_in_pieces(kernel)


def _has_matrices(kernel: Kernel) -> bool:
    return any(isinstance(op, n.Collective) and op.op in get_args(n.MatrixOp) for op in walk(kernel.body))


def _lower_matrices(kernel: Kernel) -> Kernel:
    if not _has_matrices(kernel):
        return kernel
    from lanewise.lower.matrices import MatrixLowering

    return MatrixLowering(kernel).run()


def _use_tensor_cores(kernel: Kernel) -> Kernel:
    if not _has_matrices(kernel):
        return kernel
    from lanewise.lower.matrices.tensor_cores import TensorCores

    return TensorCores(kernel).run()


def _use_micro_kernels(kernel: Kernel, few_registers: Callable[[], bool]) -> Kernel:
    if not _has_matrices(kernel):
        return kernel
    from lanewise.lower.matrices.micro_kernels import MicroKernels

    return MicroKernels(kernel, few_registers()).run()


def cpu_passes(few_registers: Callable[[], bool]) -> tuple[Pass, ...]:
    return Pass("micro-kernels", partial(_use_micro_kernels, few_registers=few_registers)), *CPU_PASSES


def _lower_small_floats(kernel: Kernel) -> Kernel:
    converted = (each for op in walk(kernel.body) if isinstance(op, n.Prim) for each in (op.args[0], op.result))
    if not any(each.type.is_float and each.type.bits == 8 for each in converted):
        return kernel
    from lanewise.lower.small_floats import lower_small_floats

    return lower_small_floats(kernel)


def _cut_loops(kernel: Kernel) -> Kernel:
    from lanewise.lower.gpu.cut_loops import cut_loops

    return cut_loops(kernel)


def _carry_active_lanes(kernel: Kernel) -> Kernel:
    from lanewise.lower.gpu.active_lanes import carry_active_lanes

    return carry_active_lanes(kernel)


def _expose_adjacent(kernel: Kernel) -> Kernel:
    from lanewise.lower.gpu.guard_loads import guard_loads
    from lanewise.lower.gpu.low_bits import fold_low_bits
    from lanewise.lower.gpu.unroll_adjacent import unroll_adjacent
    from lanewise.lower.gpu.version_accesses import version_accesses

    return version_accesses(guard_loads(merge_stores(fold_low_bits(unroll_adjacent(kernel)))))


def _merge_accesses(kernel: Kernel) -> Kernel:
    from lanewise.lower.gpu.merge_accesses import merge_accesses

    return merge_accesses(kernel)


def _watch_races(kernel: Kernel) -> Kernel:
    if not kernel.watched:
        return kernel
    from lanewise.lower.cpu.race_watch import watch_races

    return watch_races(kernel)


def _watch_pending_copies(kernel: Kernel) -> Kernel:
    if not kernel.watched:
        return kernel
    from lanewise.lower.cpu.race_watch.pending_copies import watch_pending_copies

    return watch_pending_copies(kernel)


def _detect_stalls(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.Loop):
        return kernel
    from lanewise.lower.cpu.stalls import detect_stalls

    return detect_stalls(kernel)


def _accumulate_reductions(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.Collective):
        return kernel
    from lanewise.lower.cpu.accumulate_reductions import accumulate_reductions, widen_reductions
    from lanewise.lower.cpu.shuffle_ladders import with_tiles

    return widen_reductions(accumulate_reductions(with_tiles(kernel)))


def _remove_written_totals(kernel: Kernel) -> Kernel:
    if not (any(isinstance(op, n.Barrier) for op in kernel.body.ops) and contains(kernel.body, n.Atomic)):
        return kernel
    from lanewise.lower.cpu.written_totals import remove_written_totals

    return remove_written_totals(kernel)


def _split_grid_totals(kernel: Kernel) -> Kernel:
    if not all(any(isinstance(op, kind) for op in kernel.body.ops) for kind in (n.For, n.Atomic)):
        return kernel
    from lanewise.lower.cpu.grid_totals import split_grid_totals

    return split_grid_totals(kernel)


def _shorten_ladders(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.Collective):
        return kernel
    from lanewise.lower.cpu.shuffle_ladders import shorten_ladders

    return shorten_ladders(kernel)


def _fuse_warp_loops(kernel: Kernel) -> Kernel:
    if not any(isinstance(op, n.For) and not isinstance(op.start, Constant) for op in walk(kernel.body)):
        return kernel
    from lanewise.lower.cpu.fuse_warp_loops import fuse_warp_loops

    return fuse_warp_loops(kernel)


def _jam_columns(kernel: Kernel) -> Kernel:
    if not any(isinstance(op, n.For) and op.params for op in walk(kernel.body)):
        return kernel
    from lanewise.lower.cpu.jam_columns import jam_columns

    return jam_columns(kernel)


def _jam_outputs(kernel: Kernel) -> Kernel:
    ops = list(walk(kernel.body))
    if not any(isinstance(op, n.For) and op.params for op in ops):
        return kernel
    if not any(isinstance(op, n.Prim) and op.op == "floordiv" for op in ops):
        return kernel
    from lanewise.lower.cpu.jam_outputs import jam_outputs

    return jam_outputs(kernel)


def _lower_block_reductions(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.Collective):
        return kernel
    from lanewise.lower.cpu.block_reductions import lower_block_reductions

    return lower_block_reductions(kernel)


def _use_reciprocal_roots(kernel: Kernel) -> Kernel:
    if not kernel.settings.fast_math:
        return kernel
    from lanewise.lower.cpu.reciprocal_roots import use_reciprocal_roots

    return use_reciprocal_roots(kernel)


def _fix_butterflies(kernel: Kernel) -> Kernel:
    if not any(isinstance(op, n.Collective) and op.op == "shuffle_xor" for op in walk(kernel.body)):
        return kernel
    from lanewise.ir.rounding import with_strict_butterflies

    return replace(kernel, body=with_strict_butterflies(kernel.body))


def _canonicalize_loops(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.Loop | n.For):
        return kernel
    from lanewise.lower.simplify.counted_loops import count_loops
    from lanewise.lower.simplify.strided_loops import stride_loops
    from lanewise.lower.simplify.window_loops import align_windows

    for step in (count_loops, stride_loops, align_windows):
        if (changed := step(kernel)) is not kernel:
            kernel = _FIRST_CPU_SIMPLIFY.run(changed)
    return kernel


def _version_short_loops(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.For):
        return kernel
    from lanewise.lower.cpu.version_short_loops import version_short_loops

    versioned = version_short_loops(kernel)
    return _CPU_SIMPLIFY.run(versioned) if any(map(is_guarded, walk(kernel.body))) else versioned


def _hoist_gathers(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.For):
        return kernel
    from lanewise.lower.cpu.hoist_gathers import hoist_gathers

    return hoist_gathers(kernel)


def _put_blocks_in_lanes(kernel: Kernel) -> Kernel:
    if kernel.block[1:] != (1, 1) or not any(isinstance(op, n.For) for op in kernel.body.ops):
        return kernel
    from lanewise.lower.cpu.blocks_as_lanes import put_blocks_in_lanes

    return put_blocks_in_lanes(kernel)


def _coarsen_blocks(kernel: Kernel) -> Kernel:
    if kernel.block[1:] != (1, 1) or not any(isinstance(op, n.For) and op.results for op in kernel.body.ops):
        return kernel
    from lanewise.lower.cpu.coarsen_blocks import coarsen_blocks

    return coarsen_blocks(kernel)


# NVRTC hoists and unrolls by itself. The few LLVM passes that the CPU can afford to wait for do not.
_CPU_SIMPLIFY = Pass("simplify", partial(simplify, tune_loops=True))
_FIRST_CPU_SIMPLIFY = Pass("simplify", partial(simplify, tune_loops=True, keep_guarded=True))
_GPU_SIMPLIFY = Pass("simplify", simplify)

CPU_PASSES = (
    Pass("matrices", _lower_matrices),
    Pass("pending copies", _watch_pending_copies),
    Pass("copies", partial(_lower_copies, at_once=True)),
    Pass("short sizes", fix_short_sizes),
    Pass("stencil", partial(_lower_stencil, prefetch=True)),
    Pass("butterflies", _fix_butterflies),
    Pass("small floats", _lower_small_floats),
    Pass("race watch", _watch_races),
    Pass("stalls", _detect_stalls),
    Pass("top barriers", lift_barriers),
    Pass("reciprocal roots", _use_reciprocal_roots),
    _FIRST_CPU_SIMPLIFY,
    Pass("canonical loops", _canonicalize_loops),
    Pass("merge stores", merge_stores),
    Pass("forward stores", forward_stores),
    Pass("version short loops", _version_short_loops),
    Pass("hoist row loads", hoist_row_loads),
    Pass("blocks as lanes", _put_blocks_in_lanes),
    Pass("coarsen blocks", _coarsen_blocks),
    Pass("hoist gathers", _hoist_gathers),
    Pass("accumulate reductions", _accumulate_reductions),
    Pass("written totals", _remove_written_totals),
    Pass("grid totals", _split_grid_totals),
    Pass("shuffle ladders", _shorten_ladders),
    Pass("jam columns", _jam_columns),
    Pass("jam outputs", _jam_outputs),
    Pass("fuse warp loops", _fuse_warp_loops),
    Pass("block reductions", _lower_block_reductions),
    Pass("collectives", lower_collectives),
    Pass("narrow", narrow),
    Pass("intrinsics", partial(lower_intrinsics, names=IN_LIBRARY)),
    _CPU_SIMPLIFY,
)
GPU_PASSES = (
    Pass("matrices", _lower_matrices),
    Pass("stencil", partial(_lower_stencil, stage_tiles=True)),
    Pass("butterflies", _fix_butterflies),
    Pass("small floats", _lower_small_floats),
    Pass("cut loops", _cut_loops),
    _GPU_SIMPLIFY,
    Pass("expose adjacent accesses", _expose_adjacent),
    Pass("collectives", partial(lower_collectives, masked_reductions=True)),
    Pass("narrow", narrow),
    Pass("intrinsics", partial(lower_intrinsics, names=ABSENT_ON_GPUS)),
    _GPU_SIMPLIFY,
    Pass("active lanes", _carry_active_lanes),
)
WIDE_GPU_PASSES = (
    *GPU_PASSES,
    Pass("copies", partial(_lower_copies, at_once=False)),
    Pass("merge accesses", _merge_accesses),
)
"""For a dialect that spells `WideAccess` and `CopyAsync`."""
CUDA_PASSES = (Pass("tensor cores", _use_tensor_cores), *WIDE_GPU_PASSES)
