"""Builds a warp's collectives and a block's votes from what OpenCL has. The whole team reaches each of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import Scalar, boolean, fields_of, i32, u32, u64
from lanewise.ir.values import TRUE, Block, Buffer, Constant, Operand, RawMask, TileGroup, Value, constant
from lanewise.logic.poly import Poly
from lanewise.lower.opencl.variables import variable

WARP = TileGroup(32)
Fetch: TypeAlias = Callable[[Builder, Operand], Operand]
"""Gives the value of a lane of the caller's warp."""


class Exchange(ABC):
    """Rewrites a kernel. A subclass says how values get from lane to lane."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.head = Builder(kernel.span)
        """What the kernel starts with."""
        self.rank: Operand = Constant(i32, 0)
        for axis in (2, 1, 0):
            if (extent := kernel.block[axis]) > 1:
                index = self.head.add_value(n.Coordinate, i32, "thread_idx", axis)
                self.rank = self.head.prim("add", self.head.prim("mul", self.rank, extent), index)
        self.lane: Operand = self.head.prim("and", self.rank, WARP.width - 1)
        self.buffers: dict[tuple[str, Scalar, int], Buffer] = {}
        self.first_rank = self.head.prim("and", self.rank, -WARP.width)
        self.words: dict[Operand, Operand] = {}
        """The u32 that holds all the bits of a u64 mask."""
        self.tallies: dict[str, tuple[n.Place, n.Place]] = {}

    def lowered(self) -> Kernel:
        body = rewrite(self.kernel.body, self.change)
        if self.tallies:
            self.head.add(n.Barrier(self.kernel.span))
        return replace(self.kernel, body=n.Region((*self.head.ops, *body.ops), body.exit))

    def place(self, name: str, scalar: Scalar, width: int, index: Operand) -> n.Place:
        """In a buffer that has a word for each tile of `width` lanes."""
        word = u64 if scalar.bits == 64 else u32
        if (key := (name, word, width)) not in self.buffers:
            length = Poly.of(-(-self.kernel.block_threads // width))
            self.buffers[key] = Buffer(f"{name}_{word}", "shared", word, (length,), True, self.kernel.span)
        return n.Place(self.buffers[key], (index,), fields_of(word)[0])

    @abstractmethod
    def sync(self, builder: Builder) -> None: ...

    @abstractmethod
    def reading(self, builder: Builder, value: Operand, use: Callable[[Fetch], Operand]) -> Operand:
        """What `use` computes from the other lanes' values."""

    @abstractmethod
    def ballot(self, builder: Builder, condition: Operand) -> Operand:
        """A u32 for the whole warp."""

    @abstractmethod
    def reduce(self, builder: Builder, operator: n.NamedOperator, value: Operand, width: int) -> Operand: ...

    @abstractmethod
    def scan(self, builder: Builder, operator: n.NamedOperator, value: Operand, width: int) -> Operand: ...

    def any_in_warp(self, builder: Builder, condition: Operand) -> Operand:
        return builder.prim("ne", self.ballot(builder, condition), 0)

    def change(self, op: n.Op) -> Replacement | None:
        builder = Builder(op.span)
        if isinstance(op, n.Barrier) and op.vote is not None:
            return builder.ops, (self.block_vote(builder, op),)
        if isinstance(op, n.Prim):
            return self.narrowed(builder, op)
        if not isinstance(op, n.Collective):
            return None
        if op.op == "sync":
            self.sync(builder)
            return builder.ops, ()
        return builder.ops, (self.collective(builder, op),)

    def mask(self, builder: Builder, word: Operand) -> Operand:
        self.words[mask := builder.convert(word, u64)] = word
        return mask

    def narrowed(self, builder: Builder, op: n.Prim) -> Replacement | None:
        """Counts the bits of a mask in 32 bits, which takes half the vector registers."""
        if op.op not in ("and", "popc") or not any(arg in self.words for arg in op.args):
            return None
        word = builder.prim(op.op, *(self.words.get(arg) or builder.convert(arg, u32) for arg in op.args))
        return builder.ops, (word if op.op == "popc" else self.mask(builder, word),)

    def collective(self, builder: Builder, op: n.Collective) -> Operand:
        assert not isinstance(op.group, Block)
        (value,), prim = op.args, builder.prim
        width = WARP.width if isinstance(op.group, RawMask) else op.group.width
        start = prim("and", self.lane, WARP.width - width)
        members: Operand = constant(u32, (1 << width) - 1)
        if not isinstance(op.group, TileGroup):
            members = builder.convert(op.group.members, u32)
        match op.op:
            case "reduce" | "inclusive_scan":
                assert isinstance(op.operator, str)
                return (self.reduce if op.op == "reduce" else self.scan)(builder, op.operator, value, width)
            case "any" | "all":
                sought = value if op.op == "any" else prim("not", value)
                if op.group == WARP:
                    found = self.any_in_warp(builder, sought)
                else:
                    found = prim("ne", self.votes_of(builder, sought, start, members), 0)
                return found if op.op == "any" else prim("not", found)
            case "ballot":
                return self.mask(builder, self.votes_of(builder, value, start, members))
            case "match_any":
                if self.kernel.block_threads % WARP.width:
                    members = self.votes_of(builder, TRUE, start, members)
                alike = self.reading(builder, value, lambda fetch: _matching(builder, fetch, value, start, width))
                return self.mask(builder, prim("and", alike, members))
        assert op.lane is not None
        source = op.lane
        if op.op != "shuffle":
            own = builder.convert(prim("and", self.lane, width - 1), source.type)
            source = prim({"shuffle_xor": "xor", "shuffle_up": "sub", "shuffle_down": "add"}[op.op], own, source)
            source = prim("select", prim("in_range", source, width), source, own)
        lane = prim("or", start, prim("and", builder.convert(source, i32), width - 1))
        return self.reading(builder, value, lambda fetch: fetch(builder, lane))

    def votes_of(self, builder: Builder, condition: Operand, start: Operand, members: Operand) -> Operand:
        votes = builder.prim("shr", self.ballot(builder, condition), builder.convert(start, u32))
        return builder.prim("and", votes, members)

    def block_vote(self, builder: Builder, op: n.Barrier) -> Operand:
        """Threads change a shared word, which each then compares with its copy. So nobody needs to reset it."""
        span, prim, kind = op.span, builder.prim, "count" if op.vote == "count" else "vote"
        if kind not in self.tallies:
            self.tallies[kind] = variable(f"{kind}s", u32, span, "shared"), variable(f"earlier_{kind}s", u32, span)
            shared, own = self.tallies[kind]
            self.head.add(n.Store(span, replace(shared, guard=self.head.prim("eq", self.rank, 0)), Constant(u32, 0)))
            self.head.add(n.Store(span, own, Constant(u32, 0)))
        (shared, own), voting = self.tallies[kind], prim("not", op.predicate) if op.vote == "and" else op.predicate
        before = builder.load(own)
        if op.vote == "count":
            builder.add_value(n.Atomic, u32, "add", replace(shared, guard=voting), (Constant(u32, 1),))
        else:
            # All who write store the same value.
            builder.add(n.Store(span, replace(shared, guard=voting), prim("not", before)))
        builder.add(n.Barrier(span))
        builder.add(n.Store(span, own, after := builder.load(shared)))
        builder.add(n.Barrier(span))
        if op.vote == "count":
            return builder.convert(prim("sub", after, before), i32)
        return prim("ne" if op.vote == "or" else "eq", after, before)


def combined(builder: Builder, operator: n.NamedOperator, a: Operand, b: Operand) -> Operand:
    # If a sum fused with a product before it, each lane would get a different total.
    return builder.prim("strict_add" if operator == "add" and a.type.is_float else operator, a, b)


def _matching(builder: Builder, fetch: Fetch, value: Operand, start: Operand, width: int) -> Operand:
    """The lanes of the tile that have the caller's value."""
    span, label, lane, so_far, alike = builder.span, n.Label("lanes"), Value(i32, "lane"), Value(u32), Value(u32)
    body = Builder(span)
    same = body.convert(body.prim("eq", fetch(body, body.prim("add", start, lane)), value), u32)
    renewed = body.prim("or", so_far, body.prim("shl", same, body.convert(lane, u32)))
    region = n.Region(tuple(body.ops), n.Continue(span, label, (renewed,)))
    bounds = (Constant(i32, bound) for bound in (0, width, 1))
    builder.add(n.For(span, (alike,), label, (so_far,), (Constant(u32, 0),), region, lane, *bounds))
    return alike


def write_word(builder: Builder, place: n.Place, value: Operand) -> None:
    word = builder.prim("convert" if value.type is boolean else "bitcast", value, to=place.field.type)
    builder.add(n.Store(builder.span, place, word))


def read_word(builder: Builder, place: n.Place, like: Operand) -> Operand:
    return builder.prim("convert" if like.type is boolean else "bitcast", builder.load(place), to=like.type)
