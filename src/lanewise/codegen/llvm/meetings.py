"""Where lanes meet again: keeps the values and the mask that exits bring to a junction of `analysis.lockstep`.

At a junction that is not split, all running lanes arrive at once, by a jump. At one that is, an exit only records
its lanes, and control goes on with whichever others are waiting nearest.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.analysis.lane_forms import NO_BASE
from lanewise.analysis.lockstep import Junction
from lanewise.codegen.llvm.prims import spread
from lanewise.codegen.llvm.warp import Lanes, Spread, Uniform, Vector, Warp
from lanewise.codegen.llvm.writer import I64, Type, element_of, literal, zero
from lanewise.ir.exits import ExitTarget
from lanewise.ir.values import Value


class Slot:
    """The variables for one parameter or result, in the shape of its lane form."""

    def __init__(self, warp: Warp, value: Value, lasting: bool) -> None:
        self.warp, self.value = warp, value
        self.form = form = warp.lockstep.form(value)
        self.element = element_of(value.type)
        if form is None or form.is_uniform:
            types = [Type(self.element, 0 if form else warp.width)]
        else:
            types = [] if form.align == NO_BASE else [I64] * (warp.width // form.run)
        self.variables = [warp.out.variable(type, lasting=lasting) for type in types]

    def clear(self) -> None:
        """Tells LLVM that what an earlier turn left here is dead."""
        for variable in self.variables:
            self.warp.out.put(variable, zero(variable.type))

    def put(self, lanes: Lanes) -> None:
        shaped = conformed(self.warp, self.value, lanes)
        regs = shaped.bases if isinstance(shaped, Spread) else (shaped.reg,)
        for variable, reg in zip(self.variables, regs, strict=False):
            self.warp.out.put(variable, reg)

    def blend(self, lanes: Lanes, mask: Vector) -> None:
        out, (variable,) = self.warp.out, self.variables
        out.put(variable, out.select(mask.reg, self.warp.expand(lanes, self.element), out.get(variable)))

    def get(self) -> Lanes:
        regs = tuple(map(self.warp.out.get, self.variables))
        if self.form is None or self.form.is_uniform:
            return Uniform(*regs) if self.form else Vector(regs[0])
        return Spread(regs or (literal(I64, 0),) * (self.warp.width // self.form.run), self.form)


def conformed(warp: Warp, value: Value, lanes: Lanes) -> Lanes:
    """`lanes` in the form of `value`, which is no narrower than their own."""
    form = warp.lockstep.form(value)
    if form is None:
        return lanes if isinstance(lanes, Vector) else Vector(warp.expand(lanes, element_of(value.type)))
    if form.is_uniform:
        return lanes
    if isinstance(lanes, Spread) and (lanes.form.run, lanes.form.offsets) == (form.run, form.offsets):
        return Spread(lanes.bases, form)
    return spread(warp, form, lambda lane: warp.wide_lane(lanes, value.type, lane))


class Meeting:
    """`lasting` says that the warp may pause before all lanes have arrived."""

    def __init__(
        self, warp: Warp, key: ExitTarget, junction: Junction, lasting: bool, slots: Sequence[Slot] | None = None
    ) -> None:
        self.warp, self.key, self.junction, self.lasting = warp, key, junction, lasting
        self.label = self.idle = warp.out.fresh("meet")
        """If the junction is split, `idle` is where control goes when no lane within it is left running."""
        self.entered = warp.mask
        self.slots = [Slot(warp, value, lasting) for value in junction.values] if slots is None else slots
        self.is_empty = True
        self.arrived = warp.out.variable(warp.full.reg.type, lasting=lasting) if junction.leaks else None
        if junction.split and self.arrived:
            warp.out.put(self.arrived, zero(self.arrived.type))
        if junction.split and slots is None and not lasting:
            for slot in self.slots:
                slot.clear()

    def receive(self, values: Sequence[Lanes], mask: Vector, *, repeatedly: bool = False) -> None:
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
        """Starts the code that follows the junction, with its lanes running. Goes to `idle` if there are none."""
        warp = self.warp
        warp.out.start(self.label, resumable=self.lasting)
        warp.mask = Vector(warp.out.get(self.arrived), may=self.entered.may) if self.arrived else self.entered
        if self.arrived and self.junction.split:
            warp.out.leave_unless(warp.any(warp.mask), idle)

    def bind(self) -> None:
        self.warp.values.update((slot.value, slot.get()) for slot in self.slots)
