"""The state that all parts of the generator share: the registers of each value, and the mask of active lanes.

A value is held in the cheapest of three representations that `analysis.lockstep` allows: one scalar for all lanes
(`UniformValue`), a few scalar bases plus constant offsets (`BaseOffset`), or a full `Vector`.

Code with effects never runs under an empty mask. The value in an inactive lane is arbitrary, but it is never LLVM's
poison.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple, TypeAlias

from lanewise.analysis.affine import Affine
from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import LaneForm
from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.codegen.llvm.emit.wide_masks import WideMaskWriter
from lanewise.codegen.llvm.emit.writer import I64, PTR, YES, Reg, Type, Variable, element_of, literal, literals
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.values.division import Reciprocal
from lanewise.ir.kernel import Kernel
from lanewise.ir.nodes import Prim
from lanewise.ir.types import Scalar
from lanewise.ir.values import Constant, Operand, Value, bits_of
from lanewise.ir.walk import walk


class UniformValue(NamedTuple):
    """A value that is the same in all active lanes, held as one scalar."""

    reg: Reg


class BaseOffset(NamedTuple):
    """An integer held as one i64 base for each run of lanes. `form` gives each lane's constant offset from its base."""

    bases: tuple[Reg, ...]
    form: LaneForm


class Vector(NamedTuple):
    """A value with one element for each lane. The other fields describe booleans and masks, and let code skip tests."""

    reg: Reg
    all_true: Reg | None = None
    """A scalar that, when true, implies that all active lanes are true.

    For a mask, it implies that every lane is set.
    """
    all_false: Reg | None = None
    """A scalar that, when true, implies that all active lanes are false."""
    may: int = -1
    """`may` has a bit for each lane that can be true, and `must` for each that always is.

    Both are compile-time facts.
    """
    must: int = 0


class PrefixCount(NamedTuple):
    """An integer that is `first` plus the number of set `bits` below the lane. `end` is `first` plus all set bits."""

    bits: Reg
    first: Reg
    end: Reg


WarpValue: TypeAlias = UniformValue | BaseOffset | Vector


class WarpState:
    def __init__(
        self, kernel: Kernel, machine: CpuModel, lockstep: Lockstep, counted_masks: Mapping[Operand, Operand]
    ) -> None:
        self.kernel = kernel
        self.machine = machine
        self.width = kernel.warp_size
        self.lockstep = lockstep
        self.out = WideMaskWriter()
        self.values: dict[Value, WarpValue] = {}
        self.reciprocals: dict[Operand, Reciprocal] = {}
        """The reciprocals of some divisors, which a loop over rows has computed before it starts."""
        self.quiet: set[Reg] = set()
        """Some vectors of floats that hold no signalling NaN."""
        self.counted_masks = counted_masks
        """For each result of `mask.count_below()`, the mask."""
        self.prefix_counts: dict[Operand, PrefixCount] = {}
        """The vectors in `values` that are known to be prefix counts."""
        self.in_memory: dict[Operand, Variable] = {}
        """The vectors in `values` that were loaded from read-only memory, where a single lane can be read again."""
        self.shuffled: dict[Reg, Variable] = {}
        """Copies on the stack of the vectors from which the current loop takes one lane after another."""
        self.definitions: dict[Operand, Prim] = {op.result: op for op in walk(kernel.body) if isinstance(op, Prim)}
        self.all_lanes = (1 << self.width) - 1
        self.full = Vector(literal(Type("i1", self.width), True), YES, must=-1)
        self.mask = self.full
        self.vectorised_by_rows: dict[int, set[int]] = {}
        """For the first division of each waterfall loop, the operations in it that need no gather. All are ids."""
        self.mask_may_be_empty = False
        """Whether loads must be safe with no active lane. Only `control/predication.py` sets this."""
        self.expects_lane_ranges = False
        """Whether the active lanes are usually consecutive, and not the whole warp. This is only a hint."""
        self.expects_few_lanes = False
        """Another hint: that often only the first few lanes are active."""

    def __getitem__(self, operand: Operand) -> WarpValue:
        if not isinstance(operand, Constant):
            return self.values[operand]
        scalar, value = operand.type, operand.value
        if scalar.is_float and scalar.bits < 32:
            value = bits_of(operand)
        return UniformValue(literal(Type(element_of(scalar)), value))

    def scalar(self, operand: Operand) -> Reg:
        lanes = self[operand]
        assert isinstance(lanes, UniformValue)
        return lanes.reg

    def vector(self, operand: Operand) -> Reg:
        return self.expand(self[operand], element_of(operand.type))

    def expand(self, lanes: WarpValue, element: str) -> Reg:
        """Converts any representation to a full vector."""
        out = self.out
        if not isinstance(lanes, BaseOffset):
            return lanes.reg if isinstance(lanes, Vector) else out.splat(lanes.reg, self.width)
        bases = out.concatenate([out.splat(out.resize(base, element), lanes.form.run) for base in lanes.bases])
        return out.binary("add", bases, literals(element, lanes.form.offsets))

    def wide_lane(self, lanes: WarpValue, scalar: Scalar, lane: int) -> Reg:
        """One lane of a uniform or base-and-offset integer, as an i64.

        If its form is not exact, the high bits are junk.
        """
        if isinstance(lanes, BaseOffset):
            base, offset = lanes.bases[lane // lanes.form.run], lanes.form.offsets[lane]
            return self.out.binary("add", base, offset) if offset else base
        assert isinstance(lanes, UniformValue)
        return self.out.resize(lanes.reg, "i64", scalar.is_signed)

    def lane(self, operand: Operand, lane: int) -> Reg:
        lanes = self[operand]
        if isinstance(lanes, BaseOffset):
            return self.out.resize(self.wide_lane(lanes, operand.type, lane), element_of(operand.type))
        return lanes.reg if isinstance(lanes, UniformValue) else self.out.extract(lanes.reg, lane)

    def evaluated(self, form: Affine, scalar: Callable[[Value], Reg]) -> Reg:
        """The value of `form` as an i64. `scalar` gives that of an atom."""
        out, total = self.out, literal(I64, 0)
        for term, factor in form.terms.items():
            product = literal(I64, factor)
            for atom in term:
                product = out.binary("mul", product, out.resize(scalar(atom), "i64", atom.type.is_signed))
            total = out.binary("add", total, product)
        return total

    def truth(self, operand: Operand) -> Vector:
        """A boolean operand as a vector, with what is known about it."""
        lanes = self[operand]
        if isinstance(lanes, UniformValue):
            if lanes.reg == YES:
                return self.full
            return Vector(self.out.splat(lanes.reg, self.width), lanes.reg, self.out.invert(lanes.reg))
        assert isinstance(lanes, Vector)
        return lanes

    def negated(self, truth: Vector) -> Vector:
        return Vector(self.out.invert(truth.reg), truth.all_false, truth.all_true, ~truth.must, ~truth.may)

    def known(self, bits: int) -> Vector:
        """The constant boolean vector that is true in the lanes whose bits are set."""
        if bits & self.all_lanes == self.all_lanes:
            return self.full
        return Vector(literals("i1", [bits >> lane & 1 for lane in range(self.width)]), may=bits, must=bits)

    def either(self, a: Vector, b: Vector) -> Vector:
        return self.negated(self.both(self.negated(a), self.negated(b)))

    def both(self, a: Vector, b: Vector) -> Vector:
        if self.full in (a, b):
            return b if a == self.full else a
        all_true = a.all_true and b.all_true and self.out.binary("and", a.all_true, b.all_true)
        all_false = a.all_false or b.all_false
        if a.all_false and b.all_false:
            all_false = self.out.binary("or", a.all_false, b.all_false)
        return Vector(self.out.binary("and", a.reg, b.reg), all_true, all_false, a.may & b.may, a.must & b.must)

    def any(self, mask: Vector) -> Reg:
        return YES if mask.must & self.all_lanes else self.out.any(mask.reg)

    def only_lane(self) -> int | None:
        """The number of the only active lane, if it is known at compile time that no other can be active."""
        lanes = self.mask.may & self.all_lanes
        return lanes.bit_length() - 1 if lanes.bit_count() == 1 else None

    def for_each_active_lane(self, unroll: int = 1) -> AbstractContextManager[Reg]:
        """Emits a loop that runs the `with` body for the number of each active lane, lowest first."""
        if self.mask == self.full:
            return self.out.for_range(self.width, unroll)
        return self.out.for_each_lane(self.mask.reg)

    def first_lane(self, mask: Vector) -> Reg:
        return self.out.lowest_bit(self.out.bits(mask.reg))

    def pick(self, operand: Operand, lane: Reg) -> Reg:
        """The value of `operand` in a lane whose number is known only at run time."""
        lanes = self[operand]
        if isinstance(lanes, BaseOffset) and lanes.form.run == self.width and (step := lanes.form.step) is not None:
            wide = self.out.binary("add", self.wide_lane(lanes, operand.type, 0), self.out.binary("mul", lane, step))
            return self.out.resize(wide, element_of(operand.type))
        if isinstance(lanes, Vector) and lanes.reg in self.shuffled:
            return self.out.get(self.out.lane_of(self.shuffled[lanes.reg], lane))
        return lanes.reg if isinstance(lanes, UniformValue) else self.out.extract(self.vector(operand), lane)

    def define(self, value: Value, lanes: WarpValue) -> None:
        """Records the registers of `value`. They are expanded to a vector if the analysis expects one."""
        if self.lockstep.form(value) is None and not isinstance(lanes, Vector):
            lanes = Vector(self.expand(lanes, element_of(value.type)))
        self.values[value] = lanes

    @cached_property
    def dummy(self) -> Reg:
        """A scratch cache line.

        Inactive lanes are pointed at it where that is faster than branching around the access.
        """
        line = self.out.allocate(CACHE_LINE, persistent=False)
        # The volatile store makes its address escape. Otherwise LLVM would find the stores dead and restore the
        # branches.
        self.out.entry += [f"  store <{CACHE_LINE} x i8> zeroinitializer, {line}", f"  store volatile {line}, {line}"]
        return line

    def word_address(self, position: int) -> Reg:
        return self.out.hoist(self.out.entry, PTR, f"getelementptr i64, ptr %arguments, i64 {position}")

    def argument(self, position: int, type: Type = I64, within: range | None = None) -> Reg:
        """Loads a word of the argument buffer that is constant during the launch. `within` tells LLVM its range."""
        facts = "!invariant.load !{}" + (f", !range !{{i64 {within.start}, i64 {within.stop}}}" if within else "")
        return self.out.hoist(self.out.entry, type, f"load {type}, {self.word_address(position)}, {facts}")
