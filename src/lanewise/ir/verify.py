"""Checks the invariants of the IR: single definitions, scopes, types and exits. Tests run it after every pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never, get_args

from lanewise.diagnostics.errors import InternalError
from lanewise.ir import nodes as n
from lanewise.ir.exits import ExitTarget, target_of
from lanewise.ir.intrinsics import INTRINSICS, NUMBERS
from lanewise.ir.kernel import Kernel
from lanewise.ir.matrices import scalar_count
from lanewise.ir.types import Scalar, bf16, boolean, f16, fields_of, i32, i64, u32, u64
from lanewise.ir.values import Block, Constant, Operand, TileGroup, Value
from lanewise.ir.walk import operands_of, params_of, results_of

Exits = dict[ExitTarget, list[Scalar]]


def verify(kernel: Kernel, after: str = "the frontend") -> None:
    verifier = Verifier(kernel, after)
    verifier.region(kernel.body, (*kernel.sizes.values(), *kernel.scalars), {(n.Return, None): []})


def _types(operands: Sequence[Operand]) -> list[Scalar]:
    return [operand.type for operand in operands]


class Verifier:
    def __init__(self, kernel: Kernel, after: str) -> None:
        self.kernel = kernel
        self.after = after
        self.defined: set[Value | n.Label] = set()
        self.visible: set[Value] = set()
        self.current: n.Op | n.Exit = kernel.body.exit

    def expect(self, holds: bool, fault: str, *parts: object) -> None:
        """`parts` fill the braces of `fault`. To format them for every operation would take most of the time."""
        if not holds:
            what, fault = type(self.current).__name__, fault.format(*parts) if parts else fault
            raise InternalError(f"bad IR after {self.after}: {fault}, in the {what} at {self.current.span}")

    def define(self, things: Sequence[Value | n.Label]) -> None:
        for thing in things:
            self.expect(thing not in self.defined, "{} is defined twice", thing)
            self.defined.add(thing)

    def reads(self, op: n.Op | n.Exit) -> None:
        self.current = op
        for operand in operands_of(op):
            if isinstance(operand, Constant):
                kind = float if operand.type.is_float else bool if operand.type is boolean else int
                self.expect(type(operand.value) is kind, "{} holds the wrong kind of number", operand)
                in_range = kind is float or operand.type.lowest <= operand.value <= operand.type.highest
                self.expect(in_range, "{} does not fit", operand)
            else:
                self.expect(operand in self.visible, "{} is not in scope", operand)

    def region(self, region: n.Region, params: Sequence[Value], exits: Exits) -> None:
        local = list(params)
        self.define(params)
        self.visible.update(params)
        outward = {key: types for key, types in exits.items() if key[0] is not n.Yield}
        for op in region.ops:
            self.reads(op)
            self.op(op, outward)
            self.define(results := results_of(op))
            self.visible.update(results)
            local.extend(results)
        self.reads(region.exit)
        if not isinstance(region.exit, n.Unreachable):
            wanted = exits.get(target_of(region.exit))
            self.expect(wanted == _types(operands_of(region.exit)), "this exit's target takes {}", wanted)
        self.visible.difference_update(local)

    def op(self, op: n.Op, exits: Exits) -> None:
        results = _types(results_of(op))
        match op:
            case n.Prim():
                self.prim(op)
            case n.Coordinate():
                self.expect(op.result.type in (i32, i64), "a coordinate is a signed integer")
            case n.Check():
                self.expect(set(_types((op.result, *op.conditions))) == {boolean}, "conditions are booleans")
            case n.Load() | n.Prefetch():
                self.place(op.place, results, writes=False)
            case n.Store():
                self.place(op.place, [op.value.type], writes=True)
                self.expect(not op.is_async or op.place.buffer.space == "shared", "a copy goes to shared memory")
            case n.CopyAsync():
                self.place(op.into, [op.into.field.type], writes=True)
                self.place(op.source, [op.source.field.type], writes=False)
            case n.CommitCopies() | n.WaitCopies():
                pass
            case n.WideAccess():
                self.place(op.place, [], writes=bool(op.values))
                self.expect(op.size in (4, 8, 16) and not (op.results and op.values), "no such wide access")
            case n.Atomic():
                self.place(op.place, results + _types(op.args), writes=op.op != "load")
                self.expect(len(op.args) == {"load": 0, "cas": 2}.get(op.op, 1), "wrong number of arguments")
                is_known = (
                    op.result.type in NUMBERS or op.op == "cas" or (op.op == "add" and op.result.type in (f16, bf16))
                )
                self.expect(is_known and op.place.buffer.space != "local", "no such atomic")
            case n.Barrier():
                wanted = [] if op.vote is None else [i32 if op.vote == "count" else boolean]
                self.expect(results == wanted and op.predicate.type is boolean, "wrong types for this vote")
            case n.Sleep():
                self.expect(op.nanoseconds.type is u32, "a delay is a u32")
            case n.Collective() if op.matrices:
                self.matrix_op(op)
            case n.Collective():
                self.collective(op)
            case n.If():
                self.expect(op.condition.type is boolean, "a condition is a boolean")
                for side in (op.then, op.otherwise):
                    self.region(side, (), exits | {(n.Yield, None): results})
            case n.Scope():
                self.define([op.label])
                self.region(op.body, (), exits | {(n.Leave, op.label): results})
            case n.Loop() | n.For():
                self.loop(op, exits)
            case n.Clear() | n.Fence() | n.ActiveLanes() | n.DemandUniform() | n.Print():
                pass
            case n.Clock() | n.Failed() | n.Service():
                pass
            case _:
                assert_never(op)

    def prim(self, op: n.Prim) -> None:
        intrinsic, given = INTRINSICS[op.op], _types(op.args)
        self.expect(len(given) == len(intrinsic.params), f"wrong number of arguments for {op.op}")
        generic = intrinsic.generic_type(given)
        self.expect(generic is None or generic in intrinsic.types, "{} does not take {}", op.op, generic)
        slots = (*intrinsic.params, intrinsic.result or op.result.type)
        wanted = [generic if slot == "T" else slot for slot in slots]
        self.expect([*given, op.result.type] == wanted, "{} has types {} -> {}", op.op, given, op.result.type)
        self.expect(op.op != "bitcast" or given[0].bits == op.result.type.bits, "a bitcast keeps the size")

    def place(self, place: n.Place, moved: list[Scalar], writes: bool) -> None:
        buffer = place.buffer
        self.expect(buffer.space != "global" or buffer in self.kernel.arrays, f"{buffer.name} is no parameter")
        self.expect(len(place.indices) == len(place.shape), "each axis has one index")
        self.expect(all(index.type in (i32, i64) for index in place.indices), "an index is a signed integer")
        self.expect(place.guard.type is boolean, "a guard is a boolean")
        self.expect(place.field in fields_of(buffer.element), f"{buffer.name} has no such field")
        self.expect(all(scalar is place.field.type for scalar in moved), f"{buffer.name} holds {place.field.type}")
        self.expect(buffer.writable or not writes, f"{buffer.name} is read-only")

    def loop(self, op: n.Loop | n.For, exits: Exits) -> None:
        carried, results = _types(op.params), _types(op.results)
        self.expect(carried == _types(op.inits), "the initial values do not match the parameters")
        if isinstance(op, n.For):
            self.expect(carried == results, "the results do not match the parameters")
            self.expect(set(_types((op.index, op.start, op.stop, op.step))) in ({i32}, {i64}), "a range has one type")
        self.define([op.label])
        self.region(op.body, params_of(op), exits | {(n.Break, op.label): results, (n.Continue, op.label): carried})

    def matrix_op(self, op: n.Collective) -> None:
        self.expect(op.group == TileGroup(self.kernel.warp_size), "only a whole warp has matrices")
        for matrix in op.matrices:
            if matrix.first is not None:
                self.place(matrix.first, [matrix.type], writes=op.op == "store_matrix")
        if op.op in get_args(n.MatrixOp):
            read = op.matrices if op.op in ("mma", "store_matrix") else op.matrices[:-1]
            held = (it for it in read if it.first is None or op.op == "store_matrix")
            wanted = [it.type for it in held for _ in range(scalar_count(it, self.kernel.warp_size))]
            self.expect(_types(op.args) == wanted, f"{op.op} takes the scalars of its fragments")

    def collective(self, op: n.Collective) -> None:
        args, results = _types(op.args), _types(op.results)
        self.expect(all(scalar is scalar.computed for scalar in args), "a collective takes computed types")
        self.expect((op.lane is not None) == (op.op in get_args(n.MoveOp)), "only shuffles and broadcasts name a lane")
        combines = op.op in get_args(n.CombineOp)
        self.expect((op.operator is not None) == combines, "only reductions and scans have an operator")
        for_blocks = combines or op.op in ("any", "all", "broadcast")
        self.expect(for_blocks or not isinstance(op.group, Block), f"a block has no {op.op}")
        fixed = {"any": [boolean], "all": [boolean], "match_all": [boolean], "ballot": [u64], "match_any": [u64]}
        wanted = [u64, u64] * len(args) if op.op == "diverge" else fixed.get(op.op, args)
        self.expect(results == wanted, f"{op.op} gives {wanted}")
        if isinstance(op.operator, n.Operator):
            self.expect(_types(op.operator.params) == args * 2, "an operator takes two values")
            self.region(op.operator.body, op.operator.params, {(n.Yield, None): args})
