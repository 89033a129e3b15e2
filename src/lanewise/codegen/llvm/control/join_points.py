"""Join points: the places where lanes that took different paths come together again.

There is one for each `ReconvergencePoint` of `analysis.lockstep`, and it collects the values and the mask that exits
bring. If the junction is not split, all active lanes arrive at once, by a jump. If it is split, an exit only records
its lanes, and control passes to the innermost lanes that are still waiting to run.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.analysis.lockstep import ReconvergencePoint
from lanewise.analysis.lockstep.lane_forms import NO_BASE
from lanewise.codegen.llvm.emit.writer import I64, Type, element_of, literal, zero
from lanewise.codegen.llvm.values.prims import base_offset
from lanewise.codegen.llvm.values.warp import BaseOffset, UniformValue, Vector, WarpState, WarpValue
from lanewise.ir.exits import ExitTarget
from lanewise.ir.values import Value


class PhiSlot:
    """The variables that stand in for a phi node: a loop's parameter or a region's result, in its representation."""

    def __init__(self, warp: WarpState, value: Value, persistent: bool) -> None:
        self.warp, self.value = warp, value
        self.form = form = warp.lockstep.form(value)
        self.element = element_of(value.type)
        if form is None or form.is_uniform:
            types = [Type(self.element, 0 if form else warp.width)]
        else:
            types = [] if form.align == NO_BASE else [I64] * (warp.width // form.run)
        self.variables = [warp.out.variable(type, persistent=persistent) for type in types]

    def clear(self) -> None:
        """Zeroes the variables, which tells LLVM that their values from an earlier iteration are dead."""
        for variable in self.variables:
            self.warp.out.put(variable, zero(variable.type))

    def put(self, lanes: WarpValue) -> None:
        shaped = in_form_of(self.warp, self.value, lanes)
        regs = shaped.bases if isinstance(shaped, BaseOffset) else (shaped.reg,)
        for variable, reg in zip(self.variables, regs, strict=False):
            self.warp.out.put(variable, reg)

    def blend(self, lanes: WarpValue, mask: Vector) -> None:
        """Writes only the lanes in `mask`, and keeps what other lanes have already brought."""
        out, (variable,) = self.warp.out, self.variables
        out.put(variable, out.select(mask.reg, self.warp.expand(lanes, self.element), out.get(variable)))

    def get(self) -> WarpValue:
        regs = tuple(map(self.warp.out.get, self.variables))
        if self.form is None or self.form.is_uniform:
            return UniformValue(*regs) if self.form else Vector(regs[0])
        return BaseOffset(regs or (literal(I64, 0),) * (self.warp.width // self.form.run), self.form)


def in_form_of(warp: WarpState, value: Value, lanes: WarpValue) -> WarpValue:
    """Converts `lanes` to the representation of `value`, which must be at least as general as their own."""
    form = warp.lockstep.form(value)
    if form is None:
        return lanes if isinstance(lanes, Vector) else Vector(warp.expand(lanes, element_of(value.type)))
    if form.is_uniform:
        return lanes
    if isinstance(lanes, BaseOffset) and (lanes.form.run, lanes.form.offsets) == (form.run, form.offsets):
        return BaseOffset(lanes.bases, form)
    return base_offset(warp, form, lambda lane: warp.wide_lane(lanes, value.type, lane))


class JoinPoint:
    """One join point. It is `persistent` if the warp may be suspended before all lanes have arrived."""

    def __init__(
        self,
        warp: WarpState,
        key: ExitTarget,
        junction: ReconvergencePoint,
        persistent: bool,
        slots: list[PhiSlot] | None = None,
    ) -> None:
        self.warp, self.key, self.junction, self.persistent = warp, key, junction, persistent
        self.label = self.idle = warp.out.fresh("join")
        """For a split junction, `idle` is the label to jump to when no lane inside it is active any more."""
        self.entered = warp.mask
        self.slots = [PhiSlot(warp, value, persistent) for value in junction.values] if slots is None else slots
        self.is_empty = True
        self.arrived = warp.out.variable(warp.full.reg.type, persistent=persistent) if junction.leaks else None
        if junction.split and self.arrived:
            warp.out.put(self.arrived, zero(self.arrived.type))
        if junction.split and slots is None and not persistent:
            for slot in self.slots:
                slot.clear()

    def receive(self, values: Sequence[WarpValue], mask: Vector, *, repeatedly: bool = False) -> None:
        """Records that the lanes in `mask` arrive with `values`.

        `repeatedly` says that this exit is in an inner loop.
        """
        out, junction = self.warp.out, self.junction
        is_first = self.is_empty and not repeatedly and not junction.repeats
        self.is_empty = False
        for slot, lanes in zip(self.slots, values, strict=True):
            if slot.value in junction.mixed and not is_first and mask != self.entered:
                slot.blend(lanes, mask)
            else:
                slot.put(lanes)
        if self.arrived:
            out.put(self.arrived, out.binary("or", out.get(self.arrived), mask.reg) if junction.split else mask.reg)

    def close(self, idle: str) -> None:
        """Starts the code after the join point, with the arrived lanes active. Jumps to `idle` if none arrived."""
        warp = self.warp
        warp.out.start(self.label, resumable=self.persistent)
        warp.mask = Vector(warp.out.get(self.arrived), may=self.entered.may) if self.arrived else self.entered
        if self.arrived and self.junction.split:
            warp.out.jump_unless(warp.any(warp.mask), idle)

    def bind(self) -> None:
        """Makes the collected values available to the code that follows."""
        self.warp.values.update((slot.value, slot.get()) for slot in self.slots)
