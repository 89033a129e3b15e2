"""Translates a plan's steps, and the packing of its result, into bytecode."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Hashable, Sequence, Set
from functools import partial
from operator import getitem
from typing import Any, NamedTuple, Protocol, assert_never

from lanewise.codegen.llvm import abi
from lanewise.ir import nodes as n
from lanewise.ir.arrays import plan as p
from lanewise.ir.types import Complex, Element, Record, Scalar, boolean, f32, f64, i64, u64
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.language.struct import class_of
from lanewise.runtime.native.fast_paths import BLOCK_WORDS
from lanewise.runtime.plans.actions import Action, Actions, Block, Choosing
from lanewise.runtime.plans.launches import Launching
from lanewise.runtime.plans.native.arithmetic import Link, chain_for, decoding
from lanewise.runtime.plans.native.bytecode import ARITHMETIC, CellWord, Kind, Op
from lanewise.runtime.plans.native.slots import ALL_BITS, Cell, NativeSlots, object_at, word_of

Table = dict[Hashable, bytes]


class Misses(Protocol):
    """What the interpreter calls when it cannot run a step."""

    def act(self, action: Action) -> None: ...

    def allocate(self, action: Action, target: int, live: Sequence[int]) -> None: ...

    def launch(self, action: Launching, table: Table, key: bytes) -> None: ...

    def choose(self, action: Choosing, table: Table, key: bytes) -> None: ...

    def kernel_call(self, step: p.Call, action: Action) -> int:
        """Gives the address of a word that points to the step's code."""


class LaunchOperands(NamedTuple):
    blocks: Operand
    grid: Sequence[Operand]
    measures: Sequence[Operand]
    """Further numbers whose length in bits may decide the program."""
    sizes: Sequence[Operand]
    scalars: Sequence[tuple[Operand, Scalar]]
    arrays: Sequence[tuple[Value, Element, int]]
    """Each with its rank."""
    passes_extents: bool
    """Whether the arrays' extents follow the sizes."""


class Code:
    """One list of instructions. It keeps alive every object whose address is in its words."""

    def __init__(self, actions: Actions, slots: NativeSlots, misses: Misses) -> None:
        self._actions, self._slots, self._misses = actions, slots, misses
        self._words = array("Q")
        self._kept: list[object] = []
        self._targets: list[int] = []
        self._guards: list[int] = []
        self._own: dict[Operand, int] = {}
        self.choices: list[Table] = []

    def end(self) -> int:
        """Ends the code, and gives its address."""
        self._emit(Op.END, None, 0)
        return self._words.buffer_info()[0]

    def _emit(self, op: int, in_python: Callable[..., None] | None, *operands: int) -> None:
        self._words.extend((op, 3 + len(operands), self._pointer(in_python), *(word & ALL_BITS for word in operands)))

    def _pointer(self, kept: object) -> int:
        self._kept.append(kept)
        return id(kept)

    def _slot(self, operand: Operand) -> int:
        """The address of a slot. The code may have operands of its own, which are not in the plan."""
        if isinstance(operand, Constant):
            return self._slots.spare(word_of(operand.value, operand.type))
        if self._actions.has_slot(operand):
            return self._slots.address(self._actions.slot(operand))
        return self._own.get(operand) or self._own.setdefault(operand, self._slots.spare())

    def _many(self, operands: Sequence[Operand]) -> list[int]:
        return [self._slot(operand) for operand in operands]

    def block(self, block: Block) -> None:
        places: dict[n.Label, int] = {}
        jumps: list[tuple[int, n.Label]] = []
        for step, action, live in block.steps:
            if isinstance(step, n.Label):
                places[step] = len(self._words)
            elif isinstance(step, p.Jump):
                if step.to in places:
                    self._emit(Op.POLL, None, 0)
                jumps.append((len(self._words), step.to))
                self._emit(Op.JUMP, None, self._slot(step.unless), 0)
            elif not self._step(step, action, live):
                self._emit(Op.PYTHON, partial(self._misses.act, action), 0)
        for at, label in jumps:
            self._words[at + 4] = (places[label] - at) & ALL_BITS

    def _step(self, step: p.Step, action: Action, live: Set[Operand]) -> bool:
        """Gives False for a step that only Python can run."""
        act = partial(self._misses.act, action)
        match step:
            case p.Compute():
                return self.compute(step)
            case p.Assign():
                self._assign(step)
            case p.CheckOrPrint():
                for condition in step.conditions:
                    self._emit(Op.REQUIRE, act, self._slot(condition))
                return step.site.code != "print"
            case p.Stage():
                self._emit(Op.STAGE, act, self._pointer(step.name))
            case p.Trim():
                self._emit(Op.TRIM, None, *self._many([step.result, step.array, step.length]))
            case p.ReadScalar():
                return self._read(step, act)
            case p.Allocate():
                self._allocate(step, action, list(live))
            case p.LaunchKernel():
                assert isinstance(action, Launching)
                return self._launch_step(step, action)
            case p.Choose():
                assert isinstance(action, Choosing)
                self.choices.append(table := Table())
                miss, measures = partial(self._misses.choose, action, table), self._many(step.measures)
                self._emit(Op.CHOOSE, miss, id(table), len(measures), *measures)
            case p.Call():
                if step.results:
                    return False
                if step.shape is None and hasattr(step.callee, "accepted"):
                    self._emit(Op.INDIRECT, None, self._misses.kernel_call(step, action))
                else:
                    self.call_step(step)
            case p.Copy():
                return False
            case p.Jump() | n.Label():
                raise AssertionError("control flow belongs to the block")
            case _:
                assert_never(step)
        return True

    def compute(self, step: p.Compute) -> bool:
        if step.op in ("select", p.EXTENT):
            self._emit(Op.SELECT if step.op == "select" else Op.EXTENT, None, *self._many([step.result, *step.args]))
        elif (chain := chain_for(step)) is None:
            return False
        else:
            self._chain(self._slot(step.result), self._slot(step.args[0]), chain)
        return True

    def _chain(self, target: int, source: int, chain: Sequence[Link]) -> None:
        for name, operand in chain:
            self._emit(ARITHMETIC[name], None, target, source, self._slot(operand))
            source = target

    def _assign(self, step: p.Assign) -> None:
        targets, sources, always = self._many(step.targets), self._many(step.sources), self._slot(TRUE)
        if not set(targets).isdisjoint(sources):
            between = [self._slots.spare() for _ in sources]
            targets, sources = [*between, *targets], [*sources, *between]
        for target, source in zip(targets, sources, strict=True):
            self._emit(Op.SELECT, None, target, always, source, source)

    def _read(self, step: p.ReadScalar, act: Callable[[], None]) -> bool:
        field, chain = step.field, decoding(step.field.type)
        rank = len(step.indices) - len(field.axes)
        inner = [int(index.value) for index in step.indices[rank:] if isinstance(index, Constant)]
        if chain is None or len(inner) < len(field.axes):
            return False
        target, source, *indices = self._many([step.result, step.array, *step.indices[:rank]])
        self._emit(Op.READ, act, target, source, field.offset_of(inner), field.type.size, len(chain), rank, *indices)
        self._chain(target, target, chain)
        return True

    def _allocate(self, step: p.Allocate, action: Action, live: Sequence[Operand]) -> None:
        target = self._actions.slot(step.result)
        miss = partial(self._misses.allocate, action, target, [self._actions.slot(each) for each in live])
        head = self._slot(step.result), self._slots.temporary((target, 0)).address, step.element.dtype.itemsize
        self._emit(Op.ALLOCATE, miss, *head, step.zeroed, len(step.shape), len(live), *self._many([*step.shape, *live]))

    def _launch_step(self, step: p.LaunchKernel, action: Launching) -> bool:
        kernel, table, threads = step.kernel, Table(), Value(i64)
        products = [(threads, Constant(i64, kernel.block[0])), (Value(i64), step.iterations)]
        for product, factor in products:
            self.compute(p.Compute(product, "mul", (step.blocks, factor)))
        scalars = [(given, wanted.type) for given, wanted in zip(step.scalars, kernel.scalars, strict=True)]
        arrays = [(given, it.element, len(it.shape)) for given, it in zip(step.arrays, kernel.arrays, strict=True)]
        grid, measures = (step.blocks, Constant(i64, 1), Constant(i64, 1)), [product for product, _ in products]
        operands = LaunchOperands(step.blocks, grid, measures, step.sizes, scalars, arrays, passes_extents=True)
        return self.launch(operands, table, partial(self._misses.launch, action, table))

    def launch(self, launch: LaunchOperands, table: Table, miss: Callable[[bytes], None]) -> bool:
        """Gives False for a launch that only Python can make."""
        ranks = [rank for _, _, rank in launch.arrays]
        extents_at = abi.ARGUMENTS + len(launch.sizes)
        scalars_at = extents_at + sum(ranks) * launch.passes_extents
        address_at = scalars_at + len(launch.scalars)
        unused = address_at + len(ranks) + sum(ranks)
        has_halves = any(scalar.is_float and scalar not in (f32, f64) for _, scalar in launch.scalars)
        if has_halves or unused + max(ranks, default=1) > BLOCK_WORDS:
            return False
        numbers = [(size, at, Kind.SIZE) for at, size in enumerate((*launch.grid, *launch.sizes), abi.GRID)]
        numbers += [(measure, unused, Kind.SIGNED) for measure in launch.measures]
        numbers += [(given, at, _kind_of(scalar)) for at, (given, scalar) in enumerate(launch.scalars, scalars_at)]
        items = [word for operand, *rest in numbers for word in (self._slot(operand), *rest)]
        for handle, element, rank in launch.arrays:
            places = extents_at if launch.passes_extents else unused, address_at
            items += self._slot(handle), rank, element.size, element.alignment.bit_length() - 1, *places
            extents_at, address_at = extents_at + rank, address_at + 1 + rank
        self._emit(Op.LAUNCH, miss, self._pointer(table), self._slot(launch.blocks), len(numbers), len(ranks), *items)
        return True

    def guard(self, condition: Operand) -> None:
        """Goes on at `otherwise` unless the condition holds."""
        if condition != TRUE:
            self._guard(self._slot(condition))

    def _guard(self, condition: int) -> None:
        self._guards.append(len(self._words))
        self._emit(Op.JUMP, None, condition, 0)

    def _guard_same(self, slot: int, number: int, held: int) -> None:
        self._emit(Op.SAME, None, same := self._slots.spare(), slot, number, held)
        self._guard(same)

    def guard_unchanged(self, operand: Operand) -> None:
        if isinstance(operand, Value):
            number, held = self._slots.contents(self._actions.slot(operand))
            self._pointer(object_at(held))
            self._guard_same(self._slot(operand), number, held)

    def guard_result(self, function: Callable[..., object], args: Sequence[object], expected: object) -> None:
        result, _ = self.call(function, list(map(self._constant, args)))
        self._guard_same(result, 0, self._pointer(expected))

    def holds_a_number(self, operand: Operand) -> bool:
        return isinstance(operand, Constant) or self._slots.cell_in(self._actions.slot(operand)) is None

    def otherwise(self, in_python: Callable[[], None]) -> None:
        """Ends the guarded code, if there is any. A failed guard leads to this function."""
        if self._words:
            self._emit(Op.END, None, 0)
        for at in self._guards:
            self._words[at + 4] = len(self._words) - at
        self._emit(Op.PYTHON, in_python, 0)

    def call_step(self, step: p.Call) -> None:
        callee, earlier = self._constant(step.callee), len(self._targets)
        if step.shape:
            callee = self.call(getitem, [callee, self.packed(step.shape)])
        names = () if step.by_position else tuple(name for name, _ in step.arguments)
        self._call(callee[0], [self.packed(value) for _, value in step.arguments], names)
        # The result and the packed arguments would keep dead arrays alive, so each gives way to an empty tuple.
        for target in self._targets[earlier:]:
            self._emit(Op.CALL, None, target, 0, 0, 0, 0)

    def _constant(self, value: object) -> tuple[int, Kind]:
        # The collector cannot see a cell's references, so this cell owns none, and is not among the frame's.
        self._kept.append(cell := Cell(None))
        cell.words[CellWord.OBJECT] = self._pointer(value)
        return self._slots.spare(0, cell), Kind.SIGNED

    def call(self, callee: Any, arguments: Sequence[tuple[int, Kind]], names: tuple[str, ...] = ()) -> tuple[int, Kind]:
        """Calls an object, or with None makes a tuple. The last arguments are passed by `names`."""
        return self._call(0 if callee is None else self._constant(callee)[0], arguments, names)

    def _call(self, callee: int, arguments: Sequence[tuple[int, Kind]], names: tuple[str, ...]) -> tuple[int, Kind]:
        target, keywords = self._slots.spare(0, self._slots.new_cell()), self._pointer(names) if names else 0
        self._targets.append(target)
        items = [word for argument in arguments for word in argument]
        self._emit(Op.CALL, None, target, callee, keywords, len(arguments) - len(names), len(arguments), *items)
        return target, Kind.SIGNED

    def packed(self, value: p.HostValue, arrays: Set[Operand] | None = None) -> tuple[int, Kind]:
        """Makes a Python object, and gives its slot. Given which operands are `arrays`, it makes it as a result."""
        if not isinstance(value, p.Packed):
            plain = self._slot(value), _kind_of(value.type)
            if arrays is None:
                return plain
            if value not in arrays:
                return self.call(value.type.dtype.type, [plain])
            self._emit(Op.EXPORT, None, target := self._slots.spare(0, self._slots.new_cell()), plain[0])
            return target, Kind.SIGNED
        kind, parts = value.kind, [self.packed(part, arrays) for part in value.parts]
        if isinstance(kind, p.PythonObject):
            return self._constant(kind.value)
        if isinstance(kind, Complex):
            return self.call(kind, [self.call(complex, parts)])
        return self.call(class_of(kind) if isinstance(kind, Record) else kind, parts)


def _kind_of(scalar: Scalar) -> Kind:
    if scalar.is_float:
        return Kind.SINGLE if scalar is f32 else Kind.DOUBLE
    return Kind.BOOLEAN if scalar is boolean else Kind.UNSIGNED if scalar is u64 else Kind.SIGNED
