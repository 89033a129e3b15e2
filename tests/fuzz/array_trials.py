"""Runs an array function fused, unfused and as plain NumPy, in versions chosen at random."""

import ast
import operator
import random
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
from support import combinators
from support.cuda.target import cuda_target

import lanewise as lw
from fuzz.trials import Outcome, crashed, saved
from lanewise import Array, Out, i64
from lanewise.cli.loading import imported
from lanewise.lower.arrays.planning import plan_for

n, m = lw.sizes("n m")
_SHAPES = {"cpu": [(35, 3), (2, 34), (0, 2), (1, 0)], "debug": [(3, 2)], "cuda": [(4, 33)]}


@lw.kernel(block=32, threads=n)
def copy(x: Array[i64, n], out: Out[i64, n]) -> None:
    """Nothing fuses across a kernel."""
    if lw.global_idx.x < n:
        out[lw.global_idx.x] = x[lw.global_idx.x]


@lw.kernel(block=32, threads=n)
def copy_rows(a: Array[i64, n, m], out: Out[i64, n, m]) -> None:
    if lw.global_idx.x < n:
        for j in range(m):
            out[lw.global_idx.x, j] = a[lw.global_idx.x, j]


def unchanged(x):
    return x


def _with_small_tiles(program, schedule):
    small = replace(schedule, min_tile=schedule.block_size, reach=schedule.warp_size)
    return plan_for(program, replace(small, single_pass_length=schedule.single_pass_length and 35))


def _as_numpy(source, *args):
    (function,) = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    function.decorator_list = []
    for parameter in function.args.args:
        parameter.annotation = None
    names = {"lw": combinators, "add": operator.add, "xor": operator.xor}
    exec(compile(ast.Module([function], []), "<numpy>", "exec"), names)
    with np.errstate(all="ignore"):
        return names["program"](unchanged, unchanged, *args)


def _arguments(rows, columns):
    numbers = np.random.default_rng(rows)
    return *(numbers.integers(-20, 50, shape) for shape in (rows, columns, (rows, columns))), np.int64(rows + 5)


def try_program(source, targets=("cpu",)):
    try:
        calls = [(target, _arguments(*shape)) for target in targets for shape in _SHAPES[target]]
        expected = [_as_numpy(source, *args) for _, args in calls]
    except Exception as error:
        return Outcome(False, f"NumPy fails: {type(error).__name__}", str(error))
    try:
        with (
            saved(source) as path,
            imported(path) as module,
            mock.patch("lanewise.lower.arrays.planning.plan_for", _with_small_tiles),
            mock.patch("lanewise.library.skeletons._MIN_STREAMED_LENGTH", 20),
        ):
            return _compare(module.program, calls, expected)
    except (lw.CompileError, lw.KernelError) as error:
        return Outcome(True, f"{type(error).__name__}: {error.code}", str(error))
    except Exception as error:
        return crashed(error)


def _compare(program, calls, expected):
    versions = random.Random(0)

    def at_random(state):
        state.choose = lambda choice, measures: versions.choice(choice.ranked(*measures))

    for (target, args), wanted in zip(calls, expected, strict=True):
        ways = {"fused": (unchanged, unchanged)} | ({"unfused": (copy, copy_rows)} if target == "cpu" else {})
        for way, keeps in ways.items():
            with cuda_target() if target == "cuda" else nullcontext(), lw.target(target):
                found = program.run((*keeps, *args), {}, at_random)[0]
            for got, want in zip(found, wanted, strict=True):
                if not np.array_equal(got, want):
                    return Outcome(True, f"{way} on {target} disagrees", f"for {args[2].shape}: {got}, not {want}")
    return Outcome(False, "agreed")
