"""Computes on a thread's adjacent elements in memory order, so that they need not be transposed.

In `out[8 * i + k] = a[8 * i + k] + b[8 * i + k]`, each `k` gets the same operations. It then does not matter in which
lane of which vector an element sits. A pack is a list of values, one for each position in a group, as in LLVM's
superword (SLP) vectoriser. It is computed as vectors that hold lane 0's values, then lane 1's, and so on.

Packs grow backwards from a group of stores, or from the terms of a reduction, for as long as the operations match. The
usual code for each value is still emitted, and LLVM removes what nothing else needs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from lanewise.codegen.llvm.emit.writer import Reg, Type, element_of, zero
from lanewise.codegen.llvm.memory.interleaved.groups import InterleaveGroup
from lanewise.codegen.llvm.memory.interleaved.shuffles import SEGMENT_BYTES, interleave, regrouped
from lanewise.codegen.llvm.values.arithmetic import combine, compute
from lanewise.codegen.llvm.values.warp import WarpState
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, constant
from lanewise.lower.simplify.value_numbering import CHEAP

_PACKABLE = CHEAP | {"div", "strict_div", "sqrt", "floor", "ceil", "trunc", "round", "fmin", "fmax"}
"""These never look at the mask, whose lanes are not those of a pack."""
_IDENTITIES = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "mul": 1}
_MAX_DEPTH = 100
_MAX_TERMS = 65


@dataclass(frozen=True, eq=False)
class Pack:
    values: tuple[Operand, ...]
    op: n.Prim | None = None
    """One of the matching operations that give the values from the packs `args`."""
    args: tuple[Pack, ...] = ()
    loads: tuple[tuple[InterleaveGroup, int], ...] = ()
    """If the values are loaded: the group and position of each."""
    is_transposed: bool = False
    """The values are computed as usual, and then put in memory order."""


class PackFinder:
    """Finds packs among the operations of one stretch of straight-line code, which it is shown in order."""

    def __init__(self, warp: WarpState, groups: Mapping[int, InterleaveGroup]) -> None:
        self.warp, self.groups = warp, groups
        self.prims: dict[Operand, n.Prim] = {}
        self.loads: dict[Operand, tuple[InterleaveGroup, int]] = {}
        self.copies: dict[Operand, Operand] = {}
        """For a value loaded from a local array, the value that was stored there."""
        self._stored: dict[Buffer, dict[n.Place, Operand]] = {}
        self._packs: dict[tuple[Operand, ...], Pack | None] = {}

    def note(self, op: n.Op) -> None:
        match op:
            case n.Prim():
                self.prims[op.result] = op
            case n.Load() if group := self.groups.get(id(op)):
                self.loads[op.result] = group, group.positions[id(op)]
            case n.Load(place=place) if place in self._stored.get(place.buffer, ()):
                self.copies[op.result] = self._stored[place.buffer][place]
            case n.Store(place=place) if place.buffer.space == "local":
                if place.guard == TRUE and all(isinstance(index, Constant) for index in place.indices):
                    self._stored.setdefault(place.buffer, {})[place] = self.copies.get(op.value, op.value)
                else:
                    self._stored.pop(place.buffer, None)
            case n.Clear() | n.If():
                self._stored.clear()

    def for_store(self, values: Sequence[Operand]) -> Pack | None:
        """Storing `values` as they are takes one transposition, so their pack may have one too."""
        pack = self.pack(values)
        return pack if pack and sum(each.is_transposed for each in packs_in(pack)) <= 1 else None

    def pack(self, values: Sequence[Operand], depth: int = 0) -> Pack | None:
        """Returns None if the values are better computed as usual."""
        key = tuple(self.copies.get(value, value) for value in values)
        if key not in self._packs:
            self._packs[key] = self._grown(key, depth) if depth < _MAX_DEPTH else None
        return self._packs[key]

    def _grown(self, values: tuple[Operand, ...], depth: int) -> Pack | None:
        if len({value.type for value in values}) > 1:
            return None
        if len(set(values)) == 1 or self.warp.lockstep.is_uniform(*values):
            return Pack(values)
        if all(value in self.loads for value in values):
            loads = tuple(self.loads[value] for value in values)
            is_cheap = values[0].type is not boolean and _is_in_order(loads)
            return Pack(values, loads=loads) if is_cheap else None
        for model in {op.op: op for op in map(self.prims.get, values) if op and op.op in _PACKABLE}.values():
            rows = [args for value in values if (args := self._args_as(model, value))]
            if len(rows) < len(values):
                continue
            columns = list(zip(*rows, strict=True))
            packs = tuple(self.pack(column, depth + 1) or Pack(column, is_transposed=True) for column in columns)
            transposed = [{value.type for value in pack.values} for pack in packs if pack.is_transposed]
            saves_loads = any(each.loads for pack in packs for each in packs_in(pack)) if transposed else True
            if saves_loads and all(len(types) == 1 and boolean not in types for types in transposed):
                return Pack(values, model, packs)
        return None

    def _args_as(self, model: n.Prim, value: Operand) -> tuple[Operand, ...] | None:
        """The arguments with which the operation of `model` gives `value`."""
        if (op := self.prims.get(value)) and op.op == model.op:
            return op.args
        # The simplifier has turned `word >> 0` into `word`.
        if model.op in _IDENTITIES and value.type.is_integer and isinstance(model.args[1], Constant):
            return value, constant(value.type, _IDENTITIES[model.op])
        return None

    def reductions(self) -> Iterator[tuple[n.Prim, list[Operand | Pack]]]:
        """Yields the last operation of each reduction over adjacent elements, and its terms, of which one is a pack."""
        steps = {value: op for value, op in self.prims.items() if _is_associative(op)}
        partial = {arg for op in steps.values() for arg in op.args if arg in steps and steps[arg].op == op.op}
        for root in (op for value, op in steps.items() if value not in partial):
            terms, pending = list[Operand](), list[Operand]([root.result])
            while pending and len(terms) + len(pending) <= _MAX_TERMS:
                if (value := pending.pop()) in steps and steps[value].op == root.op:
                    pending += reversed(steps[value].args)
                else:
                    terms.append(value)
            # An accumulator is the first term or the last.
            count = 1 << len(terms).bit_length() >> 1
            for first in (len(terms) - count, 0) if count >= 4 and not pending else ():
                inner = packs_in(pack) if (pack := self.pack(terms[first : first + count])) else []
                if pack and any(each.loads for each in inner) and not any(each.is_transposed for each in inner):
                    yield root, [*terms[:first], pack, *terms[first + count :]]
                    break


def _is_associative(op: n.Prim) -> bool:
    return op.op in ("min", "max", "fmin", "fmax") or (op.op in ("add", "or", "xor") and op.result.type.is_integer)


def _is_in_order(loads: Sequence[tuple[InterleaveGroup, int]]) -> bool:
    """Whether `loads` are a whole group in any order, or else consecutive parts of groups."""
    first = loads[0][0]
    if all(group is first for group, _ in loads) and len(loads) == first.count:
        return True
    if any(count & (count - 1) for count in (len(loads), first.count)):
        return False
    return all(
        at + 1 == then if group is other else (at + 1, then) == (other.count, 0) and group.count == other.count
        for (group, at), (other, then) in pairwise(loads)
    ) and len({group for group, _ in loads}) in (1, 2, 4)


def packs_in(root: Pack) -> list[Pack]:
    seen, pending = {root: None}, [root]
    while pending:
        fresh = dict.fromkeys(arg for arg in pending.pop().args if arg not in seen)
        seen |= fresh
        pending += fresh
    return list(seen)


class PackWriter:
    """Emits packs. `in_memory_order` gives all that a group has loaded, or None if its members were not merged."""

    def __init__(self, warp: WarpState, in_memory_order: Callable[[InterleaveGroup], Reg | None]) -> None:
        self.warp, self.out, self.in_memory_order = warp, warp.out, in_memory_order
        self._emitted: dict[Pack, list[Reg]] = {}

    def vectors(self, pack: Pack) -> list[Reg]:
        """The values in memory order, cut into vectors as long as the warp."""
        if pack not in self._emitted:
            if pack.op:
                types = pack.op.args[0].type, pack.op.result.type
                rows = zip(*map(self.vectors, pack.args), strict=True)
                self._emitted[pack] = [compute(self.warp, pack.op.op, args, *types) for args in rows]
            else:
                self._emitted[pack] = self._loaded(pack) if pack.loads else self._repeated(pack.values)
        return self._emitted[pack]

    def reduce(self, op: n.Prim, terms: Sequence[Operand | Pack]) -> Reg:
        """Combines `terms` in their order with the operation of `op`."""
        warp, out = self.warp, self.out

        def combined(a: Reg, b: Reg) -> Reg:
            return combine(warp, op.op, a, b, op.result.type)

        def halved(vector: Reg) -> Reg:
            return combined(*(out.shuffle(vector, range(first, vector.type.lanes, 2)) for first in (0, 1)))

        def reduced(pack: Pack) -> Reg:
            # Halving each vector by itself lets LLVM multiply shorts and add neighbours in one instruction.
            whole = out.concatenate(list(map(halved, self.vectors(pack))))
            while whole.type.lanes > warp.width:
                whole = halved(whole)
            return whole

        return reduce(combined, (reduced(term) if isinstance(term, Pack) else warp.vector(term) for term in terms))

    def _loaded(self, pack: Pack) -> list[Reg]:
        width, groups = self.warp.width, list(dict.fromkeys(group for group, _ in pack.loads))
        parts = [part for group in groups if (part := self.in_memory_order(group))]
        if len(parts) < len(groups):
            return self._transposed(pack.values)
        firsts = [(groups.index(group) * width * group.count + at, group.count) for group, at in pack.loads]
        return self._picked(parts, firsts)

    def _transposed(self, values: Sequence[Operand]) -> list[Reg]:
        out, width, count, vectors = self.out, self.warp.width, len(values), list(map(self.warp.vector, values))
        length = min(SEGMENT_BYTES // values[0].type.size, count) if count & (count - 1) == 0 else 1
        parts = [interleave(out, vectors[first : first + length], 1)[0] for first in range(0, count, length)]
        firsts = [(at // length * width * length + at % length, length) for at in range(count)]
        return self._picked(parts, firsts)

    def _picked(self, parts: list[Reg], firsts: Sequence[tuple[int, int]]) -> list[Reg]:
        """`firsts` has, for each position, where lane 0's value is in `parts` and how far on the next lane's is."""
        width, (whole,) = self.warp.width, regrouped(self.out, parts, len(parts) * parts[0].type.lanes)
        order = [first + lane * step for lane in range(width) for first, step in firsts]
        return [self.out.shuffle(whole, order[first : first + width]) for first in range(0, len(order), width)]

    def _repeated(self, values: Sequence[Operand]) -> list[Reg]:
        warp, out, count = self.warp, self.out, len(values)
        positions = [range(first, first + warp.width) for first in range(0, count * warp.width, warp.width)]
        if len(set(values)) == 1:
            vector = warp.vector(values[0])
            if warp.lockstep.is_uniform(values[0]):
                return [vector] * count
            return [out.shuffle(vector, [at // count for at in part]) for part in positions]
        if not warp.lockstep.is_uniform(*values):
            return self._transposed(values)
        pattern = zero(Type(element_of(values[0].type), count))
        for position, value in enumerate(values):
            pattern = out.op(pattern.type, "insertelement ", pattern, ", ", warp.scalar(value), f", i32 {position}")
        return [out.shuffle(pattern, [at % count for at in part]) for part in positions]
