"""A builder that appends instructions to the text of one LLVM function.

It emits no phi nodes. A value that changes lives in a stack variable, which LLVM promotes to registers. The text is
divided into segments, with a new one wherever a suspended warp may resume. `spills.py` later replaces each operand
that was defined in another segment.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias

from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.ir.types import Scalar, boolean

_NAMED_BITS = {"half": 16, "float": 32, "double": 64, "ptr": 64}


class Type(NamedTuple):
    element: str
    lanes: int = 0
    """The length of the vector, or 0 for a scalar."""

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    def of(self, element: str) -> Type:
        """The type with the same number of lanes and another element type."""
        return Type(element, self.lanes)

    @property
    def bits(self) -> int:
        """The width of one element."""
        return _NAMED_BITS.get(self.element) or int(self.element[1:])

    @property
    def is_float(self) -> bool:
        return self.element in ("half", "float", "double")


class Reg(NamedTuple):
    """An SSA register or a constant. In an instruction, it is written with its type."""

    type: Type
    name: str

    @property
    def is_of_a_segment(self) -> bool:
        """Whether only the segment that defines it can use it."""
        return self.name.startswith(_OF_A_SEGMENT)

    @property
    def untyped(self) -> Reg:
        return Reg(_NO_TYPE, self.name)

    def aligned(self, size: int) -> Reg:
        """A pointer, or a vector of them, as the argument of a masked intrinsic."""
        return Reg(Type(f"{self.type} align {size}"), self.name)

    def __str__(self) -> str:
        assert not self.is_of_a_segment, "pass this register as a part of its instruction, not as text"
        return f"{self.type} {self.name}"


Instruction: TypeAlias = tuple[str | Reg, ...]
"""Pieces of text, with the operands between them. They are kept apart so that `spills.py` can replace an operand."""
Line: TypeAlias = str | Instruction


def rendered(line: Line) -> str:
    if isinstance(line, str):
        return line
    return "".join([part if isinstance(part, str) else f"{part.type} {part.name}" for part in line])


def text_of(lines: Iterable[Line]) -> str:
    return "\n".join(map(rendered, lines))


def _listed(args: Sequence[Reg | str]) -> Instruction:
    return tuple(part for arg in args for part in (", ", arg))[1:]


class Variable(NamedTuple):
    """A typed location in memory, read with `Writer.get` and written with `Writer.put`."""

    type: Type
    address: Reg
    suffix: str
    """The alignment and metadata to append to each load and store."""


BIT, I8, I32, I64, PTR, VOID = map(Type, ("i1", "i8", "i32", "i64", "ptr", "void"))
_NO_TYPE = Type("")
_OF_A_SEGMENT = "%v"
YES, NO = Reg(BIT, "true"), Reg(BIT, "false")
WARP_SLOT = Variable(I64, Reg(PTR, "%warp_slot"), "align 8")
FRAME_SLOT = Variable(PTR, Reg(PTR, "%frame_slot"), "align 8")
"""The driver keeps the running warp's number and the address of its frame in these."""
_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "udiv": 1}
_CHEAP = frozenset("add sub mul shl ashr lshr and or xor icmp sext zext trunc".split())


def element_of(scalar: Scalar) -> str:
    """The LLVM type for `scalar`. Narrow floats are held as integers, because no arithmetic is done on them."""
    if scalar.is_float and scalar.bits >= 32:
        return "float" if scalar.bits == 32 else "double"
    return "i1" if scalar is boolean else f"i{scalar.bits}"


def literal(type: Type, value: int | float) -> Reg:
    text = _number(type, value)
    return Reg(type, f"splat ({type.element} {text})" if type.lanes else text)


def literals(element: str, values: Sequence[int]) -> Reg:
    return _literals(element, tuple(values))


@lru_cache(256)
def _literals(element: str, values: tuple[int, ...]) -> Reg:
    type = Type(element, len(values))
    return Reg(type, f"<{', '.join(f'{element} {_number(type, value)}' for value in values)}>")


def zero(type: Type) -> Reg:
    return Reg(type, "zeroinitializer")


def _number(type: Type, value: int | float) -> str:
    if type.is_float:
        return "0x" + struct.pack(">d", value).hex()
    if type.element == "i1":
        return "true" if value else "false"
    half = 1 << (type.bits - 1)
    return str((int(value) + half) % (2 * half) - half)


class Writer:
    def __init__(self) -> None:
        self.entry: list[Line] = []
        """The entry block, which runs once for each worker."""
        self.block_entry: list[Line] = []
        """Instructions that run whenever a worker enters a block."""
        self.warp_entry: list[Line] = []
        """The definitions of the registers that depend only on which warp is running. They all have recipes."""
        self.prologue: list[Line] = []
        """Code that runs before a worker claims its first block."""
        self.block_exit: list[Line] = []
        """Instructions, with no branch, that run whenever a worker leaves a block."""
        self.exit: list[Line] = []
        """Code that runs when a worker has finished."""
        self.lines: list[Line] = ["start:"]
        self.segments = [self.lines]
        self.declarations: set[str] = set()
        self.metadata: list[str] = ['!{!"memory"}']
        self.frame_size = 0
        self.shared_size = 0
        self.types: dict[str, Type] = {}
        self.positions: dict[str, tuple[list[Line], int]] = {}
        """The lines in which each register is defined, and at which position."""
        self.recipes: dict[str, Instruction] = {}
        """The instruction of each register that a later segment may compute again, given the same operands."""
        self.loop_count = 0
        self._tags: dict[object, str] = {}
        self._count = 0
        self._rereads = False
        self.warp_number = self._of_warp(I64, "load i64, ", WARP_SLOT.address)
        self._frame = self._of_warp(PTR, "load ptr, ", FRAME_SLOT.address)

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def emit(self, *parts: str | Reg) -> None:
        self.lines.append(("  ", *parts))

    @contextmanager
    def writing_to(self, lines: list[Line]) -> Iterator[None]:
        """Redirects the instructions of the `with` body to `lines`, such as `prologue` or `exit`."""
        usual, self.lines = self.lines, lines
        yield
        self.lines = usual

    @contextmanager
    def rereading(self) -> Iterator[None]:
        """Promises that what the `with` body reads is unchanged at the start of each segment that uses it."""
        self._rereads = True
        yield
        self._rereads = False

    def _of_warp(self, type: Type, *parts: str | Reg) -> Reg:
        name = self.fresh(_OF_A_SEGMENT)
        self.warp_entry.append((f"  {name} = ", *parts))
        self.recipes[name] = parts
        return Reg(type, name)

    def op(self, type: Type, *parts: str | Reg, repeatable: bool = False) -> Reg:
        """Emits an instruction that has a result, and returns the register that holds it."""
        name = self.fresh(_OF_A_SEGMENT)
        self.types[name], self.positions[name] = type, (self.lines, len(self.lines))
        self.lines.append((f"  {name} = ", *parts))
        if repeatable:
            self.recipes[name] = parts
        return Reg(type, name)

    def hoist(self, lines: list[Line], type: Type, text: str) -> Reg:
        """Appends an instruction to `lines`, such as `entry`, where all segments can use its result."""
        name = self.fresh("%e")
        lines.append(f"  {name} = {text}")
        return Reg(type, name)

    def binary(self, opcode: str, a: Reg, b: Reg | int | float) -> Reg:
        if not isinstance(b, Reg) and _IDENTITIES.get(opcode) == b:
            return a
        # A division that is computed again, outside its branch, must not be by zero.
        is_cheap = opcode.split()[0] in _CHEAP or (opcode in ("udiv", "urem") and isinstance(b, int) and b > 0)
        b = b if isinstance(b, Reg) else literal(a.type, b)
        if opcode == "and" and YES in (a, b):
            return b if a == YES else a
        type = a.type.of("i1") if opcode.startswith(("icmp", "fcmp")) else a.type
        return self.op(type, f"{opcode} ", a, ",", b.untyped, repeatable=is_cheap and not type.lanes)

    def select(self, condition: Reg, a: Reg | int | float, b: Reg | int | float) -> Reg:
        type = next(side.type for side in (a, b) if isinstance(side, Reg))
        a, b = (side if isinstance(side, Reg) else literal(type, side) for side in (a, b))
        return self.op(type, "select ", condition, ", ", a, ", ", b)

    def opaque(self, a: Reg) -> Reg:
        """The scalar `a`, with its origin hidden. LLVM's strength reduction would compute it again in inner loops."""
        wide = self.resize(a, "i64", signed=False)
        return self.resize(
            self.op(I64, 'call i64 asm "", "=r,0"(', wide, ") nounwind memory(none) willreturn"), a.type.element
        )

    def invert(self, a: Reg) -> Reg:
        return NO if a == YES else YES if a == NO else self.binary("xor", a, -1)

    def cast(self, opcode: str, a: Reg, element: str) -> Reg:
        type = a.type.of(element)
        if type == a.type:
            return a
        return self.op(type, f"{opcode} ", a, f" to {type}", repeatable=not type.lanes and opcode in _CHEAP)

    def resize(self, a: Reg, element: str, signed: bool = True) -> Reg:
        return self.cast("trunc" if Type(element).bits < a.type.bits else "sext" if signed else "zext", a, element)

    def call(self, type: Type, function: str, *args: Reg | str, suffix: str = "") -> Reg:
        return self.op(type, f"call {type} @{function}(", *_listed(args), f"){suffix}")

    def call_address(self, type: Type, callee: Reg, *args: Reg | str, suffix: str = "") -> Reg:
        return self.op(type, f"call {type}", callee.untyped, "(", *_listed(args), f") nounwind{suffix}")

    def call_void(self, function: str, *args: Reg | str, suffix: str = "") -> None:
        self.emit(f"call void @{function}(", *_listed(args), f"){suffix}")

    def cmpxchg(self, address: Reg, expected: Reg, value: Reg, suffix: str) -> tuple[Reg, Reg]:
        """Emits a relaxed compare-and-swap, and returns the old value and whether it succeeded."""
        type, operands = value.type, _listed((address, expected, value))
        pair = self.op(Type(f"{{{type}, i1}}"), "cmpxchg ", *operands, f" monotonic monotonic, {suffix}")
        return self.op(type, "extractvalue ", pair, ", 0"), self.op(BIT, "extractvalue ", pair, ", 1")

    def splat(self, a: Reg, lanes: int) -> Reg:
        type = Type(a.type.element, lanes)
        if not a.name.startswith("%"):
            return Reg(type, f"splat ({a})")
        first = self.op(type, f"insertelement {type} poison, ", a, ", i32 0")
        return self.op(type, "shufflevector ", first, f", {type} poison, <{lanes} x i32> zeroinitializer")

    def extract(self, a: Reg, lane: Reg | int) -> Reg:
        return self.op(
            Type(a.type.element), "extractelement ", a, ", ", lane if isinstance(lane, Reg) else f"i32 {lane}"
        )

    def shuffle(self, a: Reg, sources: Sequence[int], b: Reg | None = None) -> Reg:
        """Picks the lanes numbered in `sources`.

        Numbers past the end of `a` pick from `b`, or give zero without `b`.
        """
        if list(sources) == list(range(a.type.lanes)):
            return a
        picks = literals("i32", sources)
        return self.op(Type(a.type.element, len(sources)), "shufflevector ", a, ", ", b or zero(a.type), ", ", picks)

    def concatenate(self, parts: Sequence[Reg]) -> Reg:
        if len(parts) == 1:
            return parts[0]
        low, high = self.concatenate(parts[: len(parts) // 2]), self.concatenate(parts[len(parts) // 2 :])
        return self.shuffle(low, range(2 * low.type.lanes), high)

    def bits(self, mask: Reg) -> Reg:
        """Packs a vector of booleans into an integer with one bit for each lane."""
        type = Type(f"i{mask.type.lanes}")
        return self.op(type, "bitcast ", mask, f" to {type}")

    def popcount(self, bits: Reg) -> Reg:
        """The number of set bits, in a type wide enough that it is not negative."""
        bits = self.cast("zext", bits, f"i{max(bits.type.bits, 8)}")
        return self.call(bits.type, "llvm.ctpop", bits)

    def conjunction(self, conditions: Iterable[Reg]) -> Reg:
        return reduce(lambda a, b: self.binary("and", a, b), conditions, YES)

    def prefetch(self, address: Reg, level: int) -> None:
        self.call_void("llvm.prefetch", address, "i32 0", f"i32 {4 - level}", "i32 1")

    def lowest_bit(self, bits: Reg) -> Reg:
        return self.resize(self.call(bits.type, "llvm.cttz", bits, YES), "i64", signed=False)

    def any(self, mask: Reg) -> Reg:
        return self.binary("icmp ne", self.bits(mask), 0)

    def all(self, mask: Reg) -> Reg:
        return self.binary("icmp eq", self.bits(mask), -1)

    def gep(self, address: Reg, count: Reg | int, unit: str = "i8") -> Reg:
        """`address` advanced by `count` elements of type `unit`. A vector of counts gives a vector of pointers."""
        count = count if isinstance(count, Reg) else literal(I64, count)
        lanes = count.type.lanes
        return self.op(Type("ptr", lanes), f"getelementptr {unit}, ", address, ", ", count, repeatable=not lanes)

    def add_metadata(self, text: str) -> str:
        """Adds a metadata node and returns its name. In `text`, `{self}` stands for that name."""
        name = f"!{len(self.metadata)}"
        self.metadata.append(text.replace("{self}", name))
        return name

    def alias_tag(self, memory: object) -> str:
        """The alias metadata (TBAA) for accesses to `memory`. LLVM may assume that different tags never overlap."""
        if memory not in self._tags:
            kind = self.add_metadata(f'!{{!"m{len(self._tags)}", !0, i64 0}}')
            self._tags[memory] = ", !tbaa " + self.add_metadata(f"!{{{kind}, {kind}, i64 0}}")
        return self._tags[memory]

    def allocate(self, size: int, *, persistent: bool) -> Reg:
        """Reserves `size` bytes. `persistent` memory is in the warp's frame, so it survives while other warps run."""
        align = min(CACHE_LINE, 1 << (size - 1).bit_length())
        if not persistent:
            return self.hoist(self.entry, PTR, f"alloca [{size} x i8], align {align}")
        start = -(-self.frame_size // align) * align
        self.frame_size = start + size
        return self._of_warp(PTR, "getelementptr i8, ", self._frame, f", i64 {start}")

    def allocate_shared(self, size: int, padding: int = 0) -> Reg:
        """Reserves memory that all warps of a block share, with `padding` unused bytes on each side."""
        start = self.shared_size + padding
        self.shared_size = -(-(start + size + padding) // CACHE_LINE) * CACHE_LINE
        return self.hoist(self.block_entry, PTR, f"getelementptr i8, ptr %block_memory, i64 {start}")

    def variable(self, type: Type, *, persistent: bool = False) -> Variable:
        size = -(-type.bits * max(type.lanes, 1) // 8)
        suffix = f"align {min(size & -size, CACHE_LINE)}"
        if persistent:
            return Variable(type, self.allocate(size, persistent=True), suffix + self.alias_tag("frame"))
        return Variable(type, self.hoist(self.entry, PTR, f"alloca {type}, {suffix}"), suffix)

    def get(self, variable: Variable) -> Reg:
        type, address, suffix = variable
        return self.op(type, f"load {type}, ", address, f", {suffix}", repeatable=self._rereads)

    def put(self, variable: Variable, value: Reg) -> None:
        self.emit("store ", value, ", ", variable.address, f", {variable.suffix}")

    def temporary(self, value: Reg) -> Variable:
        """A new stack variable, initialised with `value`."""
        variable = self.variable(value.type)
        self.put(variable, value)
        return variable

    def start(self, label: str, *, resumable: bool = False) -> None:
        """Begins a basic block. It is `resumable` if the warp may have been suspended since the preceding code."""
        if resumable:
            self.lines = []
            self.segments.append(self.lines)
        self.lines.append(f"{label}:")

    def jump(self, label: str, suffix: str = "") -> None:
        self.emit(f"br label %{label}{suffix}")

    def branch(self, condition: Reg, yes: str, no: str, *, likely: bool | None = None) -> None:
        weights = ""
        if likely is not None:
            weights = f', !prof !{{!"branch_weights", i32 {2000 if likely else 1}, i32 {1 if likely else 2000}}}'
        self.emit("br ", condition, f", label %{yes}, label %{no}{weights}")

    def jump_unless(self, condition: Reg, label: str, *, likely: bool | None = None) -> None:
        stay = self.fresh("stay")
        self.branch(condition, stay, label, likely=likely)
        self.start(stay)

    @contextmanager
    def when(self, condition: Reg, *, likely: bool | None = None, then: str | None = None) -> Iterator[None]:
        """Emits an `if`: the `with` body runs only if `condition` holds, and then jumps to `then`, if given."""
        after = self.fresh("after")
        self.jump_unless(condition, after, likely=likely)
        yield
        self.jump(then or after)
        self.start(after)

    def fall_into(self, label: str) -> None:
        """Ends the current basic block by continuing into a new one named `label`."""
        self.jump(label)
        self.start(label)

    @contextmanager
    def for_range(self, count: Reg | int, unroll: int = 1) -> Iterator[Reg]:
        """Emits a loop that runs the `with` body for each number below `count`."""
        counter, again, done = self.temporary(literal(I64, 0)), self.fresh("each"), self.fresh("each_done")
        self.fall_into(again)
        number = self.get(counter)
        self.jump_unless(self.binary("icmp ult", number, count), done)
        self.put(counter, self.binary("add nuw nsw", number, 1))
        yield number
        self.jump(again, self.loop_hint(unroll))
        self.start(done)

    @contextmanager
    def repeated(self, count: int, unroll: int) -> Iterator[Reg]:
        """As `for_range`, for a count above zero. The test comes after the body."""
        counter, again, done = self.temporary(literal(I64, 0)), self.fresh("each"), self.fresh("each_done")
        self.fall_into(again)
        number = self.get(counter)
        yield number
        self.put(counter, following := self.binary("add nuw nsw", number, 1))
        goes_on = self.binary("icmp ult", following, count)
        self.emit("br ", goes_on, f", label %{again}, label %{done}{self.loop_hint(unroll)}")
        self.start(done)

    @contextmanager
    def for_each_lane(self, mask: Reg) -> Iterator[Reg]:
        """Emits a loop that runs the `with` body for the number of each lane set in `mask`, lowest first."""
        left, again, done = self.temporary(self.bits(mask)), self.fresh("lane"), self.fresh("lanes_done")
        self.fall_into(again)
        bits = self.get(left)
        self.jump_unless(self.binary("icmp ne", bits, 0), done)
        self.put(left, self.binary("and", bits, self.binary("sub", bits, 1)))
        yield self.lowest_bit(bits)
        self.jump(again, self.loop_hint())
        self.start(done)

    def lane_of(self, variable: Variable, lane: Reg) -> Variable:
        """One element of a vector variable, as a variable of its own."""
        element = Type(variable.type.element)
        return Variable(element, self.gep(variable.address, lane, element.element), f"align {element.bits // 8}")

    def loop_hint(self, unroll: int = 1) -> str:
        """Metadata for a back edge, which tells LLVM to unroll the loop by exactly this factor."""
        self.loop_count += 1
        hint = '!"llvm.loop.unroll.disable"' if unroll == 1 else f'!"llvm.loop.unroll.count", i32 {unroll}'
        return ", !llvm.loop " + self.add_metadata(f"distinct !{{{{self}}, !{{{hint}}}}}")
