"""The native interpreter's arithmetic agrees with NumPy, as `ir.evaluate` applies it."""

import itertools
import math
import platform
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from lanewise.devices.registry import CPU
from lanewise.ir.arrays.plan import Compute, Packed, Plan
from lanewise.ir.evaluate import fold
from lanewise.ir.types import boolean, f16, f32, f64, i8, i32, i64, u16, u32, u64
from lanewise.ir.values import Constant, Value, constant
from lanewise.runtime.plans.executor import Executor
from lanewise.runtime.plans.native.arithmetic import chain_for
from lanewise.runtime.plans.state import RunState
from lanewise.runtime.targets import DEFAULT_STREAM

COMPARISONS = "eq ne lt le gt ge".split()
FLOAT_TESTS = "isnan isinf isfinite".split()
UNARY = "neg abs not sqrt floor ceil trunc round".split()
ELEMENTARY = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh cbrt exp exp2 expm1 log log2 log10 log1p"
OPERATIONS = {
    "integer": [*COMPARISONS, *"in_range add sub mul floordiv mod min max and or xor shl shr neg abs not".split()],
    "boolean": [*COMPARISONS, *"and or xor not min max".split()],
    "float": [
        *COMPARISONS,
        *FLOAT_TESTS,
        *"add sub mul div strict_mul muladd neg abs min max fmin fmax fmod copysign atan2 hypot pow".split(),
        *"sqrt floor ceil trunc round".split(),
        *ELEMENTARY.split(),
    ],
}


def samples(scalar):
    if scalar is boolean:
        return [False, True]
    if scalar.is_float:
        reals = [0.0, -0.0, 0.1, -2.5, 3.5, 300.7, -3e9, 1e19, 1e-40, 1e300, math.inf, -math.inf, math.nan]
        with np.errstate(over="ignore"):
            return [constant(scalar, each).value for each in reals]
    whole = [0, 1, -1, 7, -7, 31, 32, 64, (1 << 53) + (1 << 29) + 1, scalar.lowest, scalar.highest]
    return sorted({constant(scalar, each).value for each in whole})


def assert_agrees(op, given, result, arity):
    step = Compute(Value(result), op, tuple(Value(given) for _ in range(arity)))
    assert chain_for(step) or (given is f64 and platform.machine() != "x86_64"), f"{op} of {given} is not native"
    plan = Plan("test", {}, step.args, (), (step,), Packed(None, (step.result,)))
    executor = Executor(plan, CPU.device(), SimpleNamespace(lock=nullcontext))
    for args in itertools.product(samples(given)[:: 3 if arity == 3 else 1], repeat=arity):
        (got,) = executor.run(args, RunState(None, DEFAULT_STREAM, (), ()))
        expected = fold(op, [Constant(given, each) for each in args], result).value
        # NumPy does not say which of two zeros is the smaller.
        is_tie = op.endswith(("min", "max")) and args[0] == args[1]
        assert got == expected if is_tie else repr(got.item()) == repr(expected), (op, given, args, got, expected)
    assert executor.frames


@pytest.mark.parametrize("scalar", [boolean, i32, u32, i64, u64, f32, f64], ids=str)
def test_operations(scalar):
    for op in OPERATIONS["float" if scalar.is_float else "integer" if scalar.is_integer else "boolean"]:
        arity = 1 if op in (*UNARY, *FLOAT_TESTS, *ELEMENTARY.split()) else 3 if op == "muladd" else 2
        assert_agrees(op, scalar, boolean if op in (*COMPARISONS, *FLOAT_TESTS, "in_range") else scalar, arity)


@pytest.mark.parametrize("given", [boolean, i8, u16, i32, u32, i64, u64, f16, f32, f64], ids=str)
def test_conversions(given):
    for result in (boolean, i8, u16, i32, u32, i64, u64, f32, f64):
        assert_agrees("convert", given, result, 1)
