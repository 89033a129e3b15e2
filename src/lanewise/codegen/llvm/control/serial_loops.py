"""Runs a loop one thread at a time, in scalar code, inside a kernel that is otherwise vectorised.

The vectors that the loop reads are stored on the stack. For each active lane, the loop is then run on that lane's
elements, by the usual emitter: to it, every value is uniform and only lane 0 is active. What the thread brings out of
the loop is stored in that lane of further vectors, which go to the join points once all lanes have finished.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lanewise.analysis.lockstep import Lockstep, ReconvergencePoint, SingleLane
from lanewise.codegen.llvm.control.join_points import JoinPoint
from lanewise.codegen.llvm.control.region_emitter import RegionEmitter
from lanewise.codegen.llvm.emit.writer import Reg, Type, element_of, literal, zero
from lanewise.codegen.llvm.values.warp import UniformValue, Vector, WarpState, WarpValue
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.exits import jumps_out_of, target_of
from lanewise.ir.types import Scalar, boolean
from lanewise.ir.values import Value


def run_serially(
    control: RegionEmitter, op: n.Loop | n.For, state: Sequence[WarpValue], emit: Callable[[list[WarpValue]], None]
) -> None:
    """Finishes the loop for the active lanes. Its join point must be the innermost open one.

    `state` holds the loop's parameters, and then the index of a `For`. `emit` emits the loop from one lane's state.
    """
    warp, out, end = control.warp, control.out, control.open[-1]
    carried = (*op.params, op.index) if isinstance(op, n.For) else op.params
    entries = [LaneReader(warp, lanes, value.type) for lanes, value in zip(state, carried, strict=True)]
    captures = {value: LaneReader(warp, warp[value], value.type) for value in control.structure.captured_by(op)}
    outer = {join.key: join for join in control.open}
    own = _Arrivals(warp, end)
    others = [_Arrivals(warp, outer[key]) for key in dict.fromkeys(map(target_of, jumps_out_of(op)))]
    with warp.for_each_active_lane() as lane, _single_lane(control, op, lane):
        warp.values.update((value, reader.read(lane)) for value, reader in captures.items())
        joins = [
            JoinPoint(warp, each.join.key, ReconvergencePoint(each.join.junction.values), False) for each in others
        ]
        control.open, finished = list(joins), out.fresh("finished")
        emit([reader.read(lane) for reader in entries])
        own.add(lane)
        for join, arrivals in zip(joins, others, strict=True):
            out.jump(finished)
            join.close("")
            join.bind()
            arrivals.add(lane)
        out.fall_into(finished)
    own.deliver(own.lanes() if others else warp.mask)
    for arrivals in others:
        arrivals.deliver(arrivals.lanes())
    out.jump(end.idle)


@contextmanager
def _single_lane(control: RegionEmitter, loop: n.Loop | n.For, lane: Reg) -> Iterator[None]:
    """Within the `with` body, the emitter takes the thread in `lane` for lane 0, and for the only active one."""
    warp, addresses = control.warp, control.operations.addresses
    buffers = dict.fromkeys(access.buffer for op in control.structure.within(loop) for access in accesses_of(op))
    local = {buffer: addresses.storage(buffer) for buffer in buffers if buffer.space == "local"}
    for buffer, storage in local.items():
        start = warp.out.gep(storage.start, lane, f"[{buffer.element.size} x i8]")
        addresses.storages[buffer] = storage._replace(start=start)
    with as_one_thread(control, lane, SingleLane(warp.kernel), warp.known(1)):
        yield
    addresses.storages.update(local)


@contextmanager
def as_one_thread(control: RegionEmitter, lane: Reg, lockstep: Lockstep, mask: Vector) -> Iterator[None]:
    """Within the `with` body, the lanes in `mask` work for the thread in `lane`. What they define is then forgotten."""
    warp = control.warp
    saved = warp.lockstep, warp.values, warp.prefix_counts, warp.in_memory, warp.mask, control.open
    warp.lockstep, warp.values, warp.prefix_counts, warp.in_memory = lockstep, dict(warp.values), {}, {}
    # Within a serial loop, the thread has been chosen already.
    outer = control.driver.serial_lane
    warp.mask, control.driver.serial_lane = mask, outer or lane
    yield
    warp.lockstep, warp.values, warp.prefix_counts, warp.in_memory, warp.mask, control.open = saved
    control.driver.serial_lane = outer


def _stored_element(scalar: Scalar) -> str:
    return "i8" if scalar is boolean else element_of(scalar)


class LaneReader:
    """A value from which any one lane can be read."""

    def __init__(self, warp: WarpState, lanes: WarpValue, scalar: Scalar) -> None:
        self.out, self.element = warp.out, element_of(scalar)
        if isinstance(lanes, UniformValue):
            self.uniform: UniformValue | None = lanes
        else:
            vector = self.out.cast("zext", warp.expand(lanes, self.element), _stored_element(scalar))
            self.uniform, self.held = None, self.out.temporary(vector)

    def read(self, lane: Reg) -> UniformValue:
        out = self.out
        return self.uniform or UniformValue(out.cast("trunc", out.get(out.lane_of(self.held, lane)), self.element))


class _Arrivals:
    """Collects the lanes that leave the loop for one join point, and the values that they bring."""

    def __init__(self, warp: WarpState, join: JoinPoint) -> None:
        self.warp, self.out, self.join = warp, warp.out, join
        self.bits = self.out.temporary(literal(Type(f"i{warp.width}"), 0))
        self.held = {
            value: self.out.temporary(zero(Type(_stored_element(value.type), warp.width)))
            for value in join.junction.values
            if value in join.junction.mixed
        }

    def add(self, lane: Reg) -> None:
        out, type = self.out, self.bits.type
        bit = out.binary("shl", literal(type, 1), out.resize(lane, type.element))
        out.put(self.bits, out.binary("or", out.get(self.bits), bit))
        for value, held in self.held.items():
            out.put(out.lane_of(held, lane), out.cast("zext", self.warp.scalar(value), held.type.element))

    def lanes(self) -> Vector:
        type = self.warp.full.reg.type
        return Vector(self.out.op(type, "bitcast ", self.out.get(self.bits), f" to {type}"), may=self.warp.mask.may)

    def deliver(self, mask: Vector) -> None:
        self.join.receive(list(map(self._collected, self.join.junction.values)), mask, repeatedly=True)

    def _collected(self, value: Value) -> WarpValue:
        if value not in self.held:
            # What leaves a divergent loop without being mixed is one constant.
            return self.warp[self.join.junction.sources[value]]
        return Vector(self.out.cast("trunc", self.out.get(self.held[value]), element_of(value.type)))
