"""Loads and stores through pointers.

A local object stays in SSA values until an index that is not constant reaches it. Any other object is a buffer with
one axis, whose element type is the narrowest with which it is accessed: a wider access is several, under one check.
So where types agree, an access is to one element, at the index that the source gives. Both choices are guesses until
the whole kernel has been seen, and a wrong one makes the attempt outdated.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.frontend.cuda.translate import contents
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.merging import selected
from lanewise.frontend.cuda.translate.pointers import from_address, steps, stride_of, unknown_pointer
from lanewise.frontend.cuda.translate.tree import CType, Leaf, Member
from lanewise.frontend.cuda.translate.values import EMPTY, Cell, Contents, Lvalue, Pointer, Result, Rvalue, Storage
from lanewise.ir import nodes as n
from lanewise.ir.declared import Declared
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.types import SCALARS, Scalar, boolean, fields_of, i32, i64, u8, u32, u64
from lanewise.ir.values import FALSE, TRUE, Buffer, Constant, Operand, Value
from lanewise.logic import ranges
from lanewise.logic.poly import Poly

_MAX_SELECTED_BYTES = 1024
"""An object up to this size that holds pointers stays in SSA values, and an index selects among its parts."""
_MAX_BYTES = {"shared": 227 * 1024, "local": 512 * 1024, "global": (1 << 31) - 1}


def temporary(cx: Context, declared: CType, name: str = "", role: str = "") -> Lvalue:
    """A new local object for the current node. Its bytes are zero."""
    if declared.innermost.kind == "record" and declared.innermost.layout.has_destructor:
        raise Unsupported(f"the destructor of `{declared.innermost}`")
    storage = cx.storage((cx.frame.path, cx.node, role), name, "register", declared, declared.size)
    if storage.space == "register":
        cx.variables[storage.key] = EMPTY
    else:
        cx.add(n.Clear(cx.span, buffer_of(cx, storage)))
    return Lvalue(Pointer.to(storage), declared, declared.is_volatile)


def member_of(whole: Lvalue, member: Member) -> Lvalue:
    is_volatile = whole.is_volatile or member.type.is_volatile
    return Lvalue(whole.pointer.moved(member.offset), member.type, is_volatile, member if member.bits else None)


def dereferenced(pointer: Pointer, target: CType) -> Lvalue:
    return Lvalue(pointer, target, target.is_volatile)


def buffer_of(cx: Context, storage: Storage) -> Buffer:
    if (buffer := cx.buffers.get(storage)) is not None:
        return buffer
    unit, name = storage.unit or u8, storage.name or "a temporary"
    assert storage.space in ("global", "shared", "local")
    while storage.space == "global" and any(b.name == name and b.space == "global" for b in cx.buffers.values()):
        name += "'"
    if cx.running and (storage.size or 0) > _MAX_BYTES[storage.space]:
        limit = "2 GB" if storage.space == "global" else f"a GPU's {storage.space} memory"
        raise Unsupported(f"`{name}`, which is larger than {limit}", storage.span)
    if storage.size is not None:
        length = Poly.of(max(storage.size // unit.size, storage.space != "global"))
    elif storage.space == "shared":
        length = Poly.of(_MAX_BYTES["shared"] // unit.size)
    elif cx.running:
        length, cx.sizes[f"len({name})"] = Poly.of(f"len({name})"), Value(i64, f"len({name})")
        scalars = storage.type.scalars
        least = (
            next(iter(scalars)).size // unit.size if len(scalars) == 1 and storage.name not in cx.launch.empty else 0
        )
        cx.ranges[cx.sizes[f"len({name})"]] = least, i32.highest if cx.launch.small_arrays else SIZE_LIMIT
    else:
        length = Poly.of(SIZE_LIMIT - 1)
    buffer = Buffer(name, storage.space, unit, (length,), storage.is_writable, storage.span or cx.span)
    cx.buffers[storage] = buffer = replace(buffer, c_type=_declared(storage), is_opaque=storage.is_opaque)
    return buffer


def _declared(storage: Storage) -> Declared | None:
    """None where the type says nothing of the elements, as for `void*`, or bytes that are used as something else."""
    whole, inner = storage.type, storage.type.innermost
    if inner.kind in ("void", "function") or not inner.size or inner.size < (storage.unit or u8).size:
        return None
    is_pointed_to = storage.size is None and storage.space == "global" and (whole.kind != "array" or whole.size > 0)
    return Declared(0, whole.declared) if is_pointed_to else whole.declared


def _revise(cx: Context, storage: Storage) -> None:
    if cx.buffers.pop(storage, None) is not None:
        cx.is_outdated = True


def _choose_unit(cx: Context, storage: Storage, pointer: Pointer, leaves: Sequence[Leaf], atomic: bool) -> Scalar:
    narrowest = min((leaf.scalar for leaf in leaves), key=lambda scalar: scalar.size)
    # An odd step is that of a packed struct. After any other that is too small, the address is taken to be aligned.
    odd_steps = (step for step, _ in pointer.terms if step.bit_count() > 1)
    size = math.gcd(narrowest.size, pointer.offset, *odd_steps, *(leaf.offset for leaf in leaves))
    unit = storage.unit
    if unit is None or size < unit.size:
        declared = sorted(
            (s for s in storage.type.scalars if s.size == size), key=lambda s: (s is not narrowest, s.name)
        )
        unit = declared[0] if declared else narrowest if narrowest.size == size else SCALARS[f"u{8 * size}"]
    if unit is boolean and any(leaf.scalar is not boolean for leaf in leaves):
        unit = u8
    if atomic and unit.size == narrowest.size and unit.is_float and not narrowest.is_float:
        unit = narrowest
    elif atomic and unit.size == narrowest.size and not storage.has_atomics:
        unit = narrowest
    storage.has_atomics |= atomic
    if unit is not storage.unit:
        storage.unit = unit
        _revise(cx, storage)
    return unit


def _for_atomics(
    cx: Context, storage: Storage, pointer: Pointer, leaves: Sequence[Leaf], atomic: bool
) -> Sequence[Leaf]:
    """An atomic needs a whole element. So where a `half2` is swapped as one word, it is read and written as one too."""
    if atomic and (size := leaves[0].scalar.size) > storage.atomic_size:
        storage.atomic_size = size
        if storage.unit is not None and storage.unit.size < size:
            storage.unit = None
            _revise(cx, storage)
    size = storage.atomic_size
    if all(leaf.scalar.size >= size for leaf in leaves) or stride_of([pointer], 0) % size:
        return leaves
    words = sorted(
        {at for leaf in leaves for at in range(leaf.offset // size, -(-(leaf.offset + leaf.scalar.size) // size))}
    )
    is_whole = sum(leaf.scalar.size for leaf in leaves) == size * len(words)
    return [Leaf(size * at, SCALARS[f"u{8 * size}"]) for at in words] if is_whole else leaves


class Access:
    """Some scalars of one object in memory, after one bounds check for them all."""

    def __init__(
        self, cx: Context, storage: Storage, pointer: Pointer, leaves: Sequence[Leaf], verb: str, atomic: bool = False
    ) -> None:
        self.cx = cx
        if storage.space == "function":
            raise Unsupported("an access to a function's code")
        if storage.space == "register":
            storage.space, storage.span, cx.is_outdated = "local", cx.span_of(storage.node.cursor, None), True
        if verb != "reads":
            storage.is_written = True
            cx.is_outdated |= storage in cx.taken_as_unwritten
            if not storage.is_writable:
                storage.is_writable = True
                _revise(cx, storage)
        leaves = _for_atomics(cx, storage, pointer, leaves, atomic) if cx.running else leaves
        self.unit = unit = _choose_unit(cx, storage, pointer, leaves, atomic)
        self.buffer = buffer = buffer_of(cx, storage)
        self.offsets = [at for leaf in leaves for at in range(leaf.offset, leaf.offset + leaf.scalar.size, unit.size)]
        self.index = steps(cx, pointer, unit.size)
        self.guard: Operand = TRUE
        if not cx.running and storage.size is None:
            return
        extent = buffer.shape[0]
        length: Operand = cx.sizes[extent.name] if extent.name else Constant(i64, (storage.size or 0) // unit.size)
        narrow = cx.in_32_bits(self.index) if cx.running and cx.launch.small_arrays else None
        # An index within bounds is its low half. But the low half of a much larger one may be within bounds too.
        if narrow is not None and ranges.within(cx.range_of(self.index), (i32.lowest, u32.highest)):
            self.index, length = narrow, cx.convert(length, i32)
        is_recounted = storage.space != "global" and unit.size != storage.type.innermost.size
        self.guard = self._checked(length, verb, f", counted in {unit.size}-byte parts" * is_recounted)
        self.index = narrow or self.index
        if cx.running and stride_of([pointer], 0) % unit.size:
            spare = cx.prim("mod", steps(cx, pointer, 1), unit.size)
            message = (f"{verb} {buffer.name} at an address that is not a multiple of {unit.size}",)
            self.guard = cx.prim("and", self.guard, cx.check("out-of-bounds", [cx.prim("eq", spare, 0)], message))

    def _checked(self, length: Operand, verb: str, units: str) -> Operand:
        cx, name, more = self.cx, self.buffer.name, max(self.offsets) // self.unit.size
        shown: n.Message = (f"{verb} {name}[", n.Formatted(self.index))
        if more:
            shown += (f"] to {name}[", n.Formatted(cx.prim("add", self.index, more)))
        starts = cx.prim("max", cx.prim("sub", length, more), 0) if more else length
        message = (*shown, f"], but {name} ", "has length ", n.Formatted(length), *filter(None, [units]))
        return cx.check("out-of-bounds", [cx.prim("in_range", self.index, starts)], message)

    def place(self, offset: int) -> n.Place:
        index = self.cx.prim("add", self.index, offset // self.unit.size)
        return n.Place(self.buffer, (index,), fields_of(self.unit)[0], self.guard)

    def is_synchronising(self, is_volatile: bool) -> bool:
        """`volatile` global memory is how blocks signal to each other, so such an access is an atomic one."""
        if is_volatile:
            self.cx.volatile.add(self.cx.span)
        return is_volatile and self.buffer.space == "global" and self.unit.size >= 4

    def load(self, is_volatile: bool, purpose: n.LoadPurpose = "") -> dict[int, Cell]:
        cx, unit = self.cx, self.unit
        if self.is_synchronising(is_volatile):
            return {at: cx.add_value(n.Atomic, unit, "load", self.place(at), ()) for at in self.offsets}
        return {at: cx.add_value(n.Load, unit, self.place(at), purpose) for at in self.offsets}

    def store(self, cells: contents.Cells, is_volatile: bool, is_async: bool = False) -> None:
        cx, is_atomic = self.cx, self.is_synchronising(is_volatile)
        for at in self.offsets:
            value = contents.read(cx, cells, at, self.unit)
            if is_atomic:
                cx.add_value(n.Atomic, self.unit, "store", self.place(at), (value,))
            else:
                cx.add(n.Store(cx.span, self.place(at), value, is_async))


def for_each_target(cx: Context, pointer: Pointer, verb: str, access: Callable[[Storage], Rvalue]) -> Rvalue:
    """Gives None where the pointer is null."""

    def among(targets: Sequence[Storage]) -> Result:
        if len(targets) < 2:
            return access(targets[0]) if targets else None
        is_first = cx.prim("eq", pointer.which, targets[0].number)
        return cx.branch(is_first, lambda: access(targets[0]), lambda: among(targets[1:]))

    passed: Operand = TRUE
    if pointer.may_be_null and cx.running:
        is_real = cx.prim("ne", pointer.which, 0) if pointer.targets else FALSE
        passed = cx.check("out-of-bounds", [is_real], (f"{verb} through a null pointer",))
    found = cx.branch(passed, lambda: among(pointer.targets), lambda: None)
    assert not isinstance(found, Lvalue)
    return found


def _held(cx: Context, storage: Storage, pointer: Pointer, size: int) -> contents.Cells | None:
    """The cells of an object, if this access to it needs no buffer."""
    is_inside = not pointer.terms and 0 <= pointer.offset <= (storage.size or 0) - size
    if storage.is_constant and storage.initial is not None:
        return storage.initial.cells if is_inside or storage.type.has_addresses else None
    selects = storage.type.has_addresses and pointer.terms and (storage.size or 0) <= _MAX_SELECTED_BYTES
    if storage.space != "register" or not (is_inside or selects):
        return None
    held = cx.variables.get(storage.key, EMPTY)
    assert isinstance(held, Contents)
    return held.cells


def _choices(cx: Context, storage: Storage, pointer: Pointer, leaves: Sequence[Leaf]) -> list[tuple[int, Operand]]:
    """The offsets at which `pointer` may find such scalars, each with the condition that it does."""
    stride, index = stride_of([pointer], pointer.offset) or 1, None
    layout = {leaf.offset: leaf for leaf in storage.type.leaves}
    found = []
    for at in range(pointer.offset % stride, storage.size or 0, stride):
        there = [layout.get(at + leaf.offset) for leaf in leaves]
        if all(b and (a.pointer is None) == (b.pointer is None) and a.scalar.size == b.scalar.size
               for a, b in zip(leaves, there, strict=True)):  # fmt: skip
            index = index or steps(cx, pointer, stride, pointer.offset % stride)
            found.append((at, cx.prim("eq", index, at // stride)))
    if not found:
        raise Unsupported("a cast of an object that holds pointers")
    if cx.running:
        is_any: Operand = FALSE
        for _, is_there in found:
            is_any = cx.prim("or", is_any, is_there)
        cx.check("out-of-bounds", [is_any], (f"uses an index that is outside {storage.name}",))
    return found


def load_cells(
    cx: Context,
    pointer: Pointer,
    size: int,
    leaves: Sequence[Leaf],
    is_volatile: bool = False,
    purpose: n.LoadPurpose = "",
) -> Contents:
    def load(storage: Storage) -> Rvalue:
        if (cells := _held(cx, storage, pointer, size)) is None:
            loaded = Access(cx, storage, pointer, leaves, "reads").load(is_volatile, purpose)
            cx.members.update(cell for cell in loaded.values() if len(leaves) > 1 and isinstance(cell, Value))
            return Contents({leaf.offset: _leaf(cx, storage, pointer, loaded, leaf) for leaf in leaves})
        if not pointer.terms:
            return contents.part_of(cx, cells, pointer.offset, size)
        found: Rvalue = None
        for at, is_there in _choices(cx, storage, pointer, leaves):
            part = contents.part_of(cx, cells, at, size)
            found = part if found is None else selected(cx, is_there, part, found)
        return found

    found = for_each_target(cx, pointer, "reads", load) if leaves else None
    return found if isinstance(found, Contents) else EMPTY


def _leaf(cx: Context, storage: Storage, pointer: Pointer, loaded: contents.Cells, leaf: Leaf) -> Cell:
    number = contents.read(cx, loaded, leaf.offset, leaf.scalar)
    if leaf.pointer is None:
        return number
    if storage.space != "global":
        cx.pointer_loads[storage] = min(cx.pointer_loads.get(storage, len(storage.pointees)), len(storage.pointees))
        return from_address(cx, number, storage.pointees) if storage.pointees else from_address(cx, Constant(i64, 0))
    if leaf.pointer.target.kind == "function":
        raise Unsupported("a function pointer that is read from memory")
    place = (pointer.offset + leaf.offset) % (storage.type.innermost.size or 8)
    name = f"*{storage.name}" if not leaf.path else f"{storage.name}{leaf.path}"
    return unknown_pointer(cx, number, name, (storage, place), "a pointer that is read from global memory")


def store_cells(
    cx: Context,
    pointer: Pointer,
    size: int,
    leaves: Sequence[Leaf],
    value: Rvalue,
    is_volatile: bool = False,
    is_async: bool = False,
) -> None:
    def store(storage: Storage) -> Rvalue:
        if storage.is_constant:
            raise Unsupported(f"a write to the constant `{storage.name}`")
        if (cells := _held(cx, storage, pointer, size)) is None:
            given = contents.cells_of(value)
            storage.pointees.update((t, None) for c in given.values() if isinstance(c, Pointer) for t in c.targets)
            if cx.running and storage.space == "global" and storage.pointees:
                raise Unsupported("a pointer that is stored in global memory")
            Access(cx, storage, pointer, leaves, "writes").store(given, is_volatile, is_async)
        elif not pointer.terms:
            cx.variables[storage.key] = contents.written(cx, cells, pointer.offset, size, value)
        else:
            for at, is_there in _choices(cx, storage, pointer, leaves):
                new = selected(cx, is_there, Contents(contents.cells_of(value)), contents.part_of(cx, cells, at, size))
                cx.variables[storage.key] = held = contents.written(cx, cells, at, size, new)
                cells = held.cells
        return None

    if leaves:
        for_each_target(cx, pointer, "writes", store)


def load(cx: Context, place: Lvalue) -> Rvalue:
    """The value of an array or a function is a pointer to it."""
    wanted = place.type
    if place.known is not None:
        return place.known
    if wanted.kind in ("array", "function", "void"):
        return None if wanted.kind == "void" else place.pointer
    if (member := place.bit_field) is not None and member.bits is not None:
        return _bit_field(cx, _word(cx, place, member), *member.bits, wanted.scalar)
    _check_alignment(cx, place, "reads")
    found = load_cells(cx, place.pointer, wanted.size, wanted.leaves, place.is_volatile)
    return found if wanted.kind == "record" else contents.extract(cx, found.cells, 0, wanted)


def store(cx: Context, place: Lvalue, value: Rvalue) -> Lvalue:
    size, leaves, stored = place.type.size, place.type.leaves, value
    if (member := place.bit_field) is not None and member.bits is not None:
        assert isinstance(value, Value | Constant)
        stored = with_bit_field(cx, _word(cx, place, member, "merge"), member, value)
        size, leaves = member.word.size, (Leaf(0, member.word),)
        value = _bit_field(cx, stored, *member.bits, place.type.scalar)
    _check_alignment(cx, place, "writes")
    store_cells(cx, place.pointer, size, leaves, stored, place.is_volatile)
    return replace(place, known=value)


def _check_alignment(cx: Context, place: Lvalue, verb: str) -> None:
    """A GPU moves a `float4` with one instruction, which faults unless the address is a multiple of its size."""
    pointer, size = place.pointer, place.type.size
    if not cx.running or place.type.kind != "record" or not stride_of([pointer], 0) % (size or 1):
        return
    is_vector = size == place.type.alignment > max((scalar.size for scalar in place.type.scalars), default=size)
    if is_vector and pointer.targets and all(target.space in ("global", "shared") for target in pointer.targets):
        message = (f"{verb} a `{place.type}` at an address that is not a multiple of {size}",)
        cx.check("out-of-bounds", [cx.prim("eq", cx.prim("mod", steps(cx, pointer, 1), size), 0)], message)


def _word(cx: Context, place: Lvalue, member: Member, purpose: n.LoadPurpose = "") -> Operand:
    found = load_cells(cx, place.pointer, member.word.size, [Leaf(0, member.word)], place.is_volatile, purpose)
    return contents.read(cx, found.cells, 0, member.word)


def _bit_field(cx: Context, word: Operand, first: int, width: int, scalar: Scalar) -> Operand:
    wide = u64 if word.type is u64 else u32
    bits = cx.prim("and", cx.prim("shr", cx.convert(word, wide), first), (1 << width) - 1)
    if scalar.is_signed:
        sign = 1 << (width - 1)
        flipped = cx.prim("convert", cx.prim("xor", bits, sign), to=i64)
        bits = cx.prim("sub", flipped, sign)
    return cx.convert(bits, scalar)


def with_bit_field(cx: Context, word: Operand, member: Member, value: Operand) -> Operand:
    assert member.bits is not None
    (first, width), wide = member.bits, u64 if member.word is u64 else u32
    low = cx.prim("and", cx.prim("convert", value, to=wide), (1 << width) - 1)
    kept = cx.prim("and", cx.convert(word, wide), ~(((1 << width) - 1) << first))
    return cx.prim("convert", cx.prim("or", kept, cx.prim("shl", low, first)), to=member.word)
