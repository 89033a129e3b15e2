"""Decides how to run the loops that lanes leave at different times.

A vector iteration costs the same however few lanes are still active, and a scalar one costs each lane separately. So
the ratio of the two costs is the number of lanes below which it is faster to run one thread at a time. A loop that is
mostly arithmetic, such as Mandelbrot's, has a ratio near 1 and stays vectorised. A loop that is mostly gathers, such
as one over a sparse row, may have a ratio above the width, and is then never vectorised. Between those, the loop
counts its lanes at run time.

Costs are rough numbers of cycles. Only their ratio matters.
"""

from __future__ import annotations

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.iterations import SharedRangeLockstep
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.schedule.row_walks import IndexSteps
from lanewise.codegen.llvm.schedule.widths import ties_lanes
from lanewise.codegen.llvm.structure import KernelStructure, trip_count
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.types import Scalar, boolean
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import exits_in, operands_of, regions_of, results_of

_SCALAR_OP, _VECTOR_OP = 0.3, 0.4
"""The throughput of a simple operation, on a scalar and on one vector register."""
_STRIDED_ACCESS = 4.0
"""A scalar access that would have been contiguous in a vector. It touches a new cache line in each iteration."""
_MISPREDICTION = 4.0
"""The average loss at a scalar branch that depends on data."""
_LOAD_LATENCY, _FLOAT_LATENCY = 10, 3
_MAX_INNER_TRIP_COUNT = 16
MIN_SERIAL_LANES = 6
"""For fewer lanes than this, the gain does not pay for counting them in every iteration."""
_START_OF_A_GROUP, _MIN_RANGES = 2.0, 3
"""The first is a mispredicted exit, spread over the iterations of a short loop."""
_MAX_OPS, _MAX_RECURRENCES = 1000, 8


class DivergentLoops:
    def __init__(self, structure: KernelStructure, lockstep: Lockstep, machine: CpuModel, width: int) -> None:
        self.structure, self.lockstep, self.machine, self.width = structure, lockstep, machine, width

    def needs_wide_masks(self, loop: n.Loop | n.For) -> bool:
        """Whether lanes leave the loop at data-dependent times, on a processor whose masks are ordinary vectors."""
        if not self.machine.has("avx2") or self.machine.masks_are_free or self.structure.may_suspend(loop):
            return False
        return self.lockstep.junction(loop, n.Continue).leaks or self._has_irregular_range(loop)

    def serial_lanes(self, loop: n.Loop | n.For) -> int:
        """The number of lanes from which down the loop should run one thread at a time."""
        if not self._may_be_serial(loop):
            return 0
        if self.machine.forced_serial_lanes is not None:
            return min(self.machine.forced_serial_lanes, self.width)
        if not (self._has_irregular_range(loop) or self._has_irregular_exit(loop)):
            return 0
        vector, scalar = self._throughputs(loop.body, IndexSteps(self.structure, loop))
        lanes = int(vector / max(scalar, _recurrence_latency(loop)))
        # A loop that would be vectorised only while most lanes are left is not worth its second version.
        return self.width if 8 * lanes >= 5 * self.width else lanes if lanes >= MIN_SERIAL_LANES else 0

    def most_ranges(self, loop: n.For) -> int:
        """Up to how many groups of lanes, each with one range, should run the loop in turn. 0 if none should."""
        lockstep, ops = self.lockstep, self.structure.within(loop)
        if self._has_form(loop.start) or not lockstep.is_uniform(loop.step) or not self._may_be_serial(loop):
            return 0
        if jumps_out_of(loop) or any(isinstance(op, n.Loop | n.For) for op in ops[1:]):
            return 0
        # Each thread has a range of its own unless the data picks it, as a particle's position picks its cell.
        loads = (op for op in self.structure.ops if isinstance(op, n.Load))
        picked = {op.result for op in loads if not all(map(self._has_form, op.place.indices))}
        if not self.structure.affine.depends_on(loop.start, picked):
            return 0
        steps = IndexSteps(self.structure, loop)
        vector, scalar = self._throughputs(loop.body, steps)
        together = DivergentLoops(self.structure, SharedRangeLockstep(lockstep, loop), self.machine, self.width)
        shared, _ = together._throughputs(loop.body, steps)
        most = min(int(min(vector, self.width * scalar) / (shared + _START_OF_A_GROUP)), self.width // 2)
        return most if most >= _MIN_RANGES else 0

    def _may_be_serial(self, loop: n.Loop | n.For) -> bool:
        ops = self.structure.within(loop)
        if not self.lockstep.junction(loop, n.Break).split or self.lockstep.survives_failure or len(ops) > _MAX_OPS:
            return False
        if self.structure.may_suspend(loop) or ties_lanes(self.structure, ops):
            return False
        # A local array is cleared for all lanes at once, and one lane's part of it is found only if it holds scalars.
        local = [access.buffer for op in ops for access in accesses_of(op) if access.buffer.space == "local"]
        is_plain = all(isinstance(buffer.element, Scalar) for buffer in local)
        return is_plain and not any(isinstance(op, n.Clear) for op in ops)

    def _has_irregular_range(self, loop: n.Loop | n.For) -> bool:
        if not isinstance(loop, n.For) or all(map(self._has_form, (loop.start, loop.stop, loop.step))):
            return False
        # Chunks of one length, as in `range(t * k, min(t * k + k, n))`, differ only at the end of the array.
        affine, clamp = self.structure.affine, self.structure.affine.definitions.get(loop.stop)
        ends = clamp.args if clamp and clamp.op == "min" else (loop.stop,)
        lengths = [affine.of_index(end) - affine.of_index(loop.start) for end in ends if not self._has_form(end)]
        return len(lengths) != 1 or not self.lockstep.is_uniform(loop.step, *lengths[0].atoms)

    def _has_irregular_exit(self, loop: n.Loop | n.For) -> bool:
        """Whether lanes leave on a condition other than a comparison of indices, which splits only a few warps."""
        irregular: set[Operand] = set()
        for op in self.structure.within(loop):
            if isinstance(op, n.Prim) and op.result.type is boolean:
                if any(arg in irregular or (arg.type is not boolean and not self._has_form(arg)) for arg in op.args):
                    irregular.add(op.result)
            elif isinstance(op, n.If) and op.condition in irregular and jumps_out_of(op):
                return True
            else:
                irregular.update(result for result in results_of(op) if not self._has_form(result))
        return False

    def _has_form(self, operand: Operand) -> bool:
        return self.lockstep.form(operand) is not None

    def _throughputs(self, region: n.Region, steps: IndexSteps) -> tuple[float, float]:
        """The cycles that `region` takes as vector code, and those that it takes for one thread as scalar code."""
        vector, scalar = self._registers(32) * _VECTOR_OP, _SCALAR_OP
        for op in region.ops:
            own_vector, own_scalar = self._op_throughputs(op, steps)
            vector, scalar = vector + own_vector, scalar + own_scalar
            for inner in regions_of(op):
                inner_vector, inner_scalar = self._throughputs(inner, steps)
                times = min(trip_count(op), _MAX_INNER_TRIP_COUNT)
                # A vector runs both sides of a branch, and a thread runs one.
                share = 0.5 if isinstance(op, n.If) and not jumps_out_of(op) else 1
                vector, scalar = vector + times * inner_vector, scalar + times * share * inner_scalar
        return vector, scalar

    def _op_throughputs(self, op: n.Op, steps: IndexSteps) -> tuple[float, float]:
        match op:
            case n.Load(place=place) | n.Store(place=place):
                if self.lockstep.is_uniform(*place.indices) and place.buffer.space != "local":
                    return _SCALAR_OP, _SCALAR_OP
                if self.lockstep.is_uniform(*place.indices[:-1]) and all(map(self._has_form, place.indices)):
                    is_cached = place.buffer.space != "global" or steps.stays(place)
                    return self._registers(place.field.type.bits), _SCALAR_OP if is_cached else _STRIDED_ACCESS
                return self.width * (1 if self.machine.gathers_quickly and isinstance(op, n.Load) else 2), _SCALAR_OP
            case n.Atomic():
                # A vector makes them one active lane at a time too, but must first take its operands apart.
                return self.width, _SCALAR_OP
            case n.If() if not self.lockstep.is_uniform(op.condition):
                return self._registers(32), _SCALAR_OP if jumps_out_of(op) else _MISPREDICTION
        varying = [value.type.bits for value in (*operands_of(op), *results_of(op)) if not self._has_form(value)]
        return self._registers(max(*varying, 32)) * _VECTOR_OP if varying else _SCALAR_OP, _SCALAR_OP

    def _registers(self, bits: int) -> float:
        return max(self.width * bits / self.machine.vector_bits, 1)


def _recurrence_latency(loop: n.Loop | n.For) -> int:
    """The longest chain from a loop parameter to its next value. Scalar code waits for it, where lanes overlap."""
    repeats = [exit for exit in exits_in(loop.body) if isinstance(exit, n.Continue) and exit.label is loop.label]
    longest = 1
    for position, param in enumerate(loop.params[:_MAX_RECURRENCES]):
        depths: dict[Operand, int] = {param: 0}
        _extend_chains(loop.body, depths)
        longest = max([longest, *(depths.get(exit.values[position], 0) for exit in repeats)])
    return longest


def _extend_chains(region: n.Region, depths: dict[Operand, int]) -> None:
    """Adds to `depths` each value that depends on one already there, with the cycles until it is ready."""
    for op in region.ops:
        for inner in regions_of(op):
            _extend_chains(inner, depths)
        for position, result in enumerate(results_of(op)):
            if ready := [depths[source] for source in _sources(op, position) if source in depths]:
                depths[result] = max(ready) + _latency(op, result)


def _sources(op: n.Op, position: int) -> list[Operand]:
    exits = (side.exit for side in regions_of(op))
    return [*operands_of(op), *(exit.values[position] for exit in exits if isinstance(exit, n.Yield))]


def _latency(op: n.Op, result: Value) -> int:
    if isinstance(op, n.Prim):
        return _FLOAT_LATENCY if result.type.is_float and op.op != "select" else 1
    return _LOAD_LATENCY if isinstance(op, n.Load) else 0
