"""Flat indices are computed in 32 bits, and each range holds in Python's integers at the limits of a small call."""

import math
import operator
import random
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.expect import floats, same
from support.ir import lowered_ir, typed_ir

from lanewise.analysis.intervals import analyse
from lanewise.definitions.kernel import Kernel
from lanewise.ir import nodes as n
from lanewise.ir.kernel import MAX_GRID, SIZE_LIMIT, SMALL_LIMIT, Layout
from lanewise.ir.values import Constant, constant
from lanewise.ir.walk import walk

NAMES = runpy.run_path(str(Path(__file__).parents[2] / "checks/programs/flat_indexing.py"))
KERNELS = {name: value for name, value in NAMES.items() if isinstance(value, Kernel)}
# The product of a head and a count of heads may really pass 2^31. And any of a fixed grid's sizes may be 0.
PARTLY_WIDE = {"grouped_heads", "grouped_heads_flat", "repeated_heads", "in_a_grid_stride_loop"}
OPERATIONS = {
    **{name: getattr(operator, name) for name in "add sub mul lt le gt ge eq ne".split()},
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "convert": int,
    "and": operator.and_,
    "in_range": lambda index, length: 0 <= index < length,
}


def wide_operations(kernel, target):
    prims = (op for op in walk(lowered_ir(kernel, target).body) if isinstance(op, n.Prim))
    return {op.op for op in prims if op.op != "convert" and op.args[0].type.bits == 64}


@pytest.mark.parametrize("name", sorted(KERNELS.keys() - PARTLY_WIDE))
def test_no_arithmetic_stays_in_64_bits(name):
    assert wide_operations(KERNELS[name], "cuda") == set()


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_a_wide_divisor_of_a_narrow_index_is_clamped(name):
    assert wide_operations(KERNELS["in_a_grid_stride_loop"], name) <= {"mul", "min"}


@pytest.mark.parametrize("name", ["from_the_outside", "from_the_inside", "each_from_the_whole", "remainders_first"])
def test_a_split_index_agrees_with_numpy(name, target):
    x = floats(2, 5, 3 * 7)
    q = np.zeros((2, 3, 5, 7), np.float32)
    KERNELS[name](x, q)
    same(q, x.reshape(2, 5, 3, 7).transpose(0, 2, 1, 3))


def test_a_clamped_divisor_agrees_with_numpy(target):
    x = floats(3, 5, 7)
    same(KERNELS["in_a_grid_stride_loop"](x), x.T)


def a_call(kernel, choose, limit):
    """Random sizes and their grid, or None if no such call runs a thread with every offset below `limit`."""
    sizes = {name: int(2 ** choose.uniform(-0.3, choose.choice([2, 8, 16, math.log2(limit)]))) for name in kernel.sizes}
    grid = [extent.evaluate(sizes) for extent in kernel.grid]
    shapes = [(array, [extent.evaluate(sizes) for extent in array.shape]) for array in kernel.arrays]
    conditions = [
        *(required.holds(sizes) for required in kernel.requires),
        *(
            0 < count <= most and count * threads < limit
            for count, threads, most in zip(grid, kernel.block, MAX_GRID, strict=True)
        ),
        *(0 <= extent < limit for _, shape in shapes for extent in shape),
        *(math.prod(shape) < (limit if array.writable else SIZE_LIMIT) for array, shape in shapes),
    ]
    return (sizes, grid) if all(conditions) else None


def run(region, values, coordinates, intervals, choose):
    """Follows one thread through one iteration of each loop. Tells whether it goes on."""

    def get(operand):
        return operand.value if isinstance(operand, Constant) else values[operand]

    for op in region.ops:
        if isinstance(op, n.Coordinate):
            values[op.result] = coordinates[op.kind][op.axis]
        elif isinstance(op, n.Prim) and not op.args[0].type.is_float:
            unwrapped = OPERATIONS[op.op](*map(get, op.args))
            value = values[op.result] = constant(op.result.type, unwrapped).value
            low, high = intervals.of(op.result)
            assert low <= value <= high and (value == unwrapped or op.result not in intervals.exact), op.span.text
        elif isinstance(op, n.Check):
            values[op.result] = all(map(get, op.conditions))
        elif isinstance(op, n.If):
            if not run(op.then if get(op.condition) else op.otherwise, values, coordinates, intervals, choose):
                return False
        elif isinstance(op, n.For) and (indices := range(get(op.start), get(op.stop), get(op.step))):
            values[op.index] = indices[choose.choice([0, -1])]
            run(op.body, values, coordinates, intervals, choose)
    return isinstance(region.exit, n.Yield)


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("name", KERNELS)
def test_every_range_holds(name, small):
    kernel, choose = replace(typed_ir(KERNELS[name]), layout=Layout(small=small)), random.Random(0)
    intervals = analyse(kernel)
    calls = [call for _ in range(400) if (call := a_call(kernel, choose, SMALL_LIMIT if small else SIZE_LIMIT))]
    assert calls
    for sizes, grid in calls:
        coordinates = {
            kind: [choose.choice([0, count - 1, count - 1, choose.randrange(count)]) for count in counts]
            for kind, counts in (("thread_idx", kernel.block), ("block_idx", grid))
        }
        values = {kernel.sizes[name]: size for name, size in sizes.items()}
        run(kernel.body, values, {**coordinates, "grid_dim": grid}, intervals, choose)
