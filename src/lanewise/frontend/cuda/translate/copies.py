"""Asynchronous copies, from the headers and from inline PTX, and the 32-bit shared addresses that PTX takes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

from lanewise.frontend.cuda.translate import memory
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.conversions import converted
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.pointers import advanced, from_address, steps, stride_of
from lanewise.frontend.cuda.translate.tree import Leaf, Node
from lanewise.frontend.cuda.translate.values import Contents, Pointer, Result, Rvalue
from lanewise.ir import nodes as n
from lanewise.ir.types import SCALARS, Scalar, boolean, i32, i64, u32
from lanewise.ir.values import TRUE, Constant, Operand, Value, constant

_MAX_UNROLLED_WORDS = 32
_RANGE = 1 << 20
"""Each shared object has a range of addresses of this length, and starts in the middle of it."""
_MAX_SEARCH = 64

_COPY = re.compile(r"cp\.async\.c[ag]\.shared(?:::cta)?\.global(?P<options>\S*)\s+\[(.+?)\]\s*,\s*\[(.+?)\]\s*,(.+)")
_TEST = re.compile(r"setp\.(eq|ne)\.[bsu]32\s+(\w+)\s*,([^,]+),([^,]+)")
_TO_SHARED = re.compile(r"cvta\.to\.shared\.u64\s+(\w+)\s*,\s*[$%]1;cvt\.u32\.u64\s+[$%]0\s*,\s*\1")


def _word(pointers: Sequence[Pointer]) -> Scalar:
    """The scalar in which bytes are moved. It is the declared one, so that a copy does not change a buffer's type."""
    targets = [target for pointer in pointers for target in pointer.targets]
    # Shared memory is often declared as bytes, and then used as something else.
    declared = {it for each in targets for it in each.type.scalars if each.space != "shared" or it.size > 1}
    size = math.gcd(
        *(scalar.size for scalar in declared), *(pointer.offset for pointer in pointers), 8 if declared else 4
    )
    fitting = sorted((it for it in declared if it.size == size and it is not boolean), key=lambda it: it.name)
    return fitting[0] if fitting else SCALARS[f"u{8 * size}"]


def _move(cx: Context, to: Pointer, source: Pointer, word: Scalar, size: int, read: int) -> None:
    """Copies `read` bytes, and then zeros up to `size`."""
    is_async = bool(to.targets) and all(target.space == "shared" for target in to.targets)
    leaves = [Leaf(at, word) for at in range(0, size, word.size)]
    purpose: n.LoadPurpose = "copy" if is_async and all(it.space != "local" for it in source.targets) else ""
    value = memory.load_cells(cx, source, read, leaves[: read // word.size], purpose=purpose)
    memory.store_cells(cx, to, size, leaves, value, is_async=is_async)


def _copy_share(cx: Context, call: Node) -> Result:
    to, source = map(cx.pointer, call.arguments[:2])
    size, rank, threads = (cx.convert(cx.number(node), i64) for node in call.arguments[2:])
    word = _word([to, source])
    if isinstance(size, Constant) and size.value % word.size:
        word = SCALARS[f"u{8 * math.gcd(int(size.value), word.size)}"]
    if isinstance(size, Constant) and threads == Constant(i64, 1) and size.value <= _MAX_UNROLLED_WORDS * word.size:
        _move(cx, to, source, word, int(size.value), int(size.value))
        return None
    _demand_multiple(cx, size, word.size, "copies a number of bytes that is")
    span, label, index, words = cx.span, n.Label(), Value(i64), cx.prim("floordiv", size, word.size)
    cx.ranges[index] = min(cx.range_of(rank)[0], 0), max(cx.range_of(words)[1], 0)
    with cx.nested() as region:
        cx.adopt([index])
        _move(
            cx, advanced(cx, to, index, word.size), advanced(cx, source, index, word.size), word, word.size, word.size
        )
        cx.end(n.Continue(span, label))
    cx.add(n.For(span, (), label, (), (), region.finish(), index, rank, words, threads))
    return None


def _demand_multiple(cx: Context, count: Operand, unit: int, action: str) -> None:
    if cx.running:
        cx.check(
            "out-of-bounds", [cx.prim("eq", cx.prim("mod", count, unit), 0)], (f"{action} not a multiple of {unit}",)
        )


def _copy_piece(cx: Context, to: Pointer, source: Pointer, size: Operand, read: Operand) -> None:
    if not isinstance(size, Constant) or size.value not in (4, 8, 16):
        raise Unsupported("an asynchronous copy whose size is not a constant 4, 8 or 16")
    whole, word, read = int(size.value), _word([to, source]), cx.convert(read, i64)
    word = word if word.size <= whole else u32
    for pointer in (each for each in (to, source) if stride_of([each], 0) % whole):
        _demand_multiple(cx, steps(cx, pointer, 1), whole, "starts a copy at an address that is")
    _demand_multiple(cx, read, word.size, "copies a number of bytes that is")
    if isinstance(read, Constant):
        return _move(cx, to, source, word, whole, min(int(read.value), whole))
    leaves, zero = [Leaf(0, word)], Contents({0: constant(word, 0)})
    is_async = all(target.space == "shared" for target in to.targets)
    for at in range(0, whole, word.size):
        load = partial(memory.load_cells, cx, source.moved(at), word.size, leaves, purpose="copy")
        value = cx.branch(cx.prim("gt", read, at), load, lambda: zero)
        assert isinstance(value, Contents)
        memory.store_cells(cx, to.moved(at), word.size, leaves, value, is_async=is_async)
    return None


def _wait(cx: Context, pending: Operand) -> None:
    if not isinstance(pending, Constant):
        raise Unsupported("a wait for copies whose count is not a constant")
    cx.add(n.WaitCopies(cx.span, int(pending.value)))


def shared_address(cx: Context, pointer: Pointer) -> Operand:
    """A u32."""
    starts, start = cx.knowledge.shared_addresses, constant(i64, 0)
    if not pointer.targets or any(target.space != "shared" for target in pointer.targets):
        raise Unsupported("the shared address of other memory")
    found: Operand = start
    for target in pointer.targets:
        own = starts.setdefault(target, (len(starts) + 1) * _RANGE + _RANGE // 2)
        found = (
            Constant(i64, own)
            if found is start
            else cx.prim("select", cx.prim("eq", pointer.which, target.number), own, found)
        )
    return cx.convert(cx.prim("add", found, steps(cx, pointer, 1)), u32)


def from_shared_address(cx: Context, address: Operand) -> Pointer:
    starts, address = cx.knowledge.shared_addresses, cx.convert(address, i64)
    ranges, pending = set(), [address]
    for operand in pending:
        if isinstance(operand, Constant):
            ranges.add(int(operand.value) // _RANGE if operand.type.is_integer else 0)
        elif (prim := cx.definitions.get(operand)) and len(pending) < _MAX_SEARCH:
            pending += prim.args[:1] if prim.op == "sub" else prim.args
    targets = [target for target, start in starts.items() if start // _RANGE in ranges] or list(starts)
    if not targets:
        raise Unsupported("an address in shared memory that comes from no pointer")
    if len(targets) == 1:
        return advanced(cx, Pointer.to(targets[0]), cx.prim("sub", address, starts[targets[0]]), 1)
    which: Operand = Constant(i32, targets[0].number)
    for target in targets[1:]:
        is_there = cx.prim("eq", cx.prim("floordiv", address, _RANGE), starts[target] // _RANGE)
        which = cx.prim("select", is_there, Constant(i32, target.number), which)
    return Pointer(tuple(targets), which, 0, ((1, cx.prim("sub", cx.prim("mod", address, _RANGE), _RANGE // 2)),))


def copy_assembly(cx: Context, lines: Sequence[str], outputs: Sequence[Node], inputs: Sequence[Node]) -> bool:
    """Translates an `asm` of `cp.async` instructions, or one that takes a shared address. False for any other."""
    if _TO_SHARED.fullmatch(";".join(lines)):
        place = cx.place(outputs[0])
        memory.store(cx, place, converted(cx, shared_address(cx, cx.pointer(inputs[0])), place.type))
        return True
    if outputs or not any("cp.async" in line for line in lines):
        return False
    statement = _Assembly(cx, [cx.value(node) for node in inputs])
    for line in lines:
        guard = re.match(r"@(!?)(\w+)\s+", line)
        holds = statement.predicate(guard[2], negated=bool(guard[1])) if guard else TRUE
        cx.branch(holds, partial(statement.run, line[guard.end() if guard else 0 :]), lambda: None)
    return True


class _Assembly:
    def __init__(self, cx: Context, inputs: Sequence[Rvalue]) -> None:
        self.cx, self.inputs = cx, inputs
        self.predicates: dict[str, Operand] = {}

    def predicate(self, name: str, *, negated: bool = False) -> Operand:
        if name not in self.predicates:
            raise Unsupported(f"an `asm` with the predicate `{name}`")
        return self.cx.prim("not", self.predicates[name]) if negated else self.predicates[name]

    def operand(self, text: str) -> Rvalue:
        if (given := re.fullmatch(r"[$%]\{?(\d+)\}?", text := text.strip())) and int(given[1]) < len(self.inputs):
            return self.inputs[int(given[1])]
        if not re.fullmatch(r"0|[1-9]\d*|0x[\da-fA-F]+", text):
            raise Unsupported(f"an `asm` with the operand `{text}`")
        return constant(i64, int(text, 0))

    def number(self, text: str) -> Operand:
        if not isinstance(found := self.operand(text), Value | Constant):
            raise Unsupported(f"an `asm` whose `{text.strip()}` is no number")
        return self.cx.convert(found, i64)

    def pointer(self, text: str, from_number: Callable[[Context, Operand], Pointer]) -> Pointer:
        base, _, offset = text.partition("+")
        found = self.operand(base)
        pointer = found if isinstance(found, Pointer) else from_number(self.cx, self.number(base))
        return advanced(self.cx, pointer, self.number(offset), 1) if offset else pointer

    def run(self, line: str) -> None:
        cx, (instruction, *rest) = self.cx, line.split(None, 1)
        if instruction in ("cp.async.commit_group", "cp.async.wait_all"):
            cx.add(n.CommitCopies(cx.span))
        if instruction in ("cp.async.wait_group", "cp.async.wait_all"):
            _wait(cx, self.number(rest[0] if rest else "0"))
        elif test := _TEST.fullmatch(line):
            self.predicates[test[2]] = cx.prim(test[1], self.number(test[3]), self.number(test[4]))
        elif copy := _COPY.fullmatch(line):
            size, *more = copy[4].split(",")
            whole = read = self.number(size)
            if more := more[: len(more) - ("cache_hint" in copy["options"])]:
                ignored = self.predicates.get(more[0].strip())
                read = cx.prim("select", ignored, 0, whole) if ignored else self.number(more[0])
            _copy_piece(
                cx, self.pointer(copy[2], from_shared_address), self.pointer(copy[3], from_address), whole, read
            )
        elif instruction != "cp.async.commit_group" and not instruction.startswith("createpolicy."):
            raise Unsupported(f"an `asm` with `{instruction}`")


COPY_BUILTINS: dict[str, Callable[[Context, Node], Result]] = {
    "__lw_copy_async": _copy_share,
    "__lw_copy_piece": lambda cx, call: _copy_piece(
        cx, cx.pointer(call.arguments[0]), cx.pointer(call.arguments[1]), *map(cx.number, call.arguments[2:])
    ),
    "__lw_commit_copies": lambda cx, _: cx.add(n.CommitCopies(cx.span)),
    "__lw_wait_copies": lambda cx, call: _wait(cx, cx.number(call.arguments[0])),
    "__lw_shared_address": lambda cx, call: shared_address(cx, cx.pointer(call.arguments[0])),
}
