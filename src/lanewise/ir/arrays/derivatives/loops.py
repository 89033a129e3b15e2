"""Reverse mode for a sequential loop, which runs forwards with a tape, and then backwards.

A tape is an array with a row for each iteration. It holds what the loop carries, its sums, and the elements that it
reads from its own arrays. The rest is computed again, and a tape that the way back never reads is dead code. So a loop
that updates a large array in place keeps only what it has read of it. A loop that has only a few numbers for inputs
needs no tape: it carries their tangents.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.activity import is_sum
from lanewise.ir.arrays.derivatives.code import ONE, ZERO, AnyOp, Code, inline
from lanewise.ir.arrays.derivatives.forward import Forward
from lanewise.ir.arrays.derivatives.nodes import Slot, array_type, shape_of
from lanewise.ir.arrays.derivatives.reverse import Reverse
from lanewise.ir.arrays.derivatives.rules import absorbing_product
from lanewise.ir.arrays.derivatives.sums import Gather, total
from lanewise.ir.arrays.derivatives.tape_bounds import TAPE
from lanewise.ir.arrays.derivatives.terms import Body, Term, over
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value, constant
from lanewise.ir.walk import operands_of, results_of


class _Carried:
    """The values that a loop in the making carries."""

    def __init__(self) -> None:
        self.rows: list[tuple[Value, Value, Operand, Operand]] = []

    def add(self, param: Value, init: Operand, following: Operand, result: Value | None = None) -> Value:
        self.rows.append((result or Value(param.type), param, init, following))
        return self.rows[-1][0]

    def tape(self, outside: Code, inside: Code, loop: n.For, value: Value) -> Value:
        """Keeps `value` for each iteration, and gives the array that has them all after the loop."""
        param = Value(array_type(value.type, (loop.stop,)), TAPE)
        return self.add(param, outside.undefined(param.type, TAPE), inside.updated(param, loop.index, value))

    def loop(self, like: n.For, index: Value, ops: Sequence[AnyOp]) -> n.For:
        results, params, inits, following = (tuple(row[k] for row in self.rows) for k in range(4))
        body = n.Region(tuple(ops), n.Continue(like.span, label := n.Label(), following))
        return n.For(like.span, results, label, params, inits, body, index, ZERO, like.stop, ONE)  # type: ignore[arg-type]


def back_loop(code: Reverse, op: n.For | n.Loop) -> Sequence[AnyOp]:
    if (inputs := code.active.few_inputs(op)) is not None:
        return _by_tangents(code, op, inputs)
    assert isinstance(op, n.For) and (op.start, op.step) == (ZERO, ONE) and isinstance(op.body.exit, n.Continue)
    forward, tapes = _taped(op)
    slots, yielded = code.active.slots(op.params), operands_of(op.body.exit)
    starts = {slot: code.take(slot.of(op.results[op.params.index(slot.value)])) for slot in slots}
    params, carried, outside = {slot: slot.new() for slot in slots}, _Carried(), Code(op.span)
    stored = {value: [code.read_as(value, tape, op.index)] for value, tape in tapes.items()}
    is_outermost, is_parallel = not {n.For, a.Map} & {*code.around}, a.Map in code.around
    given: list[tuple[Slot, Operand]] = []
    lifted: list[tuple[Slot, Term, list[AnyOp]]] = []

    def seed() -> None:
        for slot, param in params.items():
            code.give(slot.of(yielded[op.params.index(slot.value)]), param)

    with code.body(n.For) as ops:
        ops += [read for param in op.params for read in stored[param]]
        code.sweep(op.body.ops, seed, stored)
        unchanged: dict[Value, Operand] = {}
        for slot, param in params.items():
            following = code.take(slot)
            unchanged |= {param: starts[slot]} if following is param else {}
            given.append((slot.of(op.inits[op.params.index(slot.value)]), carried.add(param, starts[slot], following)))
        # An adjoint from around the loop is summed as it runs, if that costs no more than the reads did. Otherwise the
        # terms leave the loop as they would a map.
        for slot, addends in list(code.adjoints.items()):
            terms = (code.as_term(slot, addend) for addend in addends)
            if (
                not slot.field
                or is_outermost
                or (not is_parallel and all(Gather.of(code, it, slot.shape) for it in terms))
            ):
                param = slot.new()
                following = total(code, slot, [param, *code.adjoints.pop(slot)])
                given.append((slot, carried.add(param, outside.zeros(slot), following)))
        body = Body(code, code.naturals, set(params.values()) - unchanged.keys())
        lifted = [(slot, term, body.needed_by(term)) for slot, term in code.terms()]
        exported = {value: carried.tape(outside, code, op, value) for value in body.exported}
    number, last = Value(i64, "step"), code.prim("sub", op.stop, 1)
    code.ops += [*outside.ops, carried.loop(op, number, [n.Prim(op.span, op.index, "sub", (last, number)), *ops])]
    for slot, adjoint in given:
        code.give(slot, adjoint)
    for slot, term, needed in lifted:
        reads = [code.read_as(it, exported[it], op.index) if isinstance(it, Value) else it for it in needed]
        with code.nested() as made:
            inline(code, code.yielding([over(code, op.index, op.stop, [*reads, term])]), unchanged)
        code.give(slot, made[0])
    return forward


def _by_tangents(code: Reverse, op: AnyOp, inputs: Sequence[Value]) -> Sequence[AnyOp]:
    """Runs the loop forwards with a tangent for each input, which gives its whole Jacobian."""
    adjoints, ops = code.take_all(op.results), [op]

    def product(left: Operand, right: Operand) -> Operand:
        if not (shape := shape_of(left)):
            # An element that is not used may have a tangent that is not finite.
            return absorbing_product(code, left, right)
        return code.sum(code.map(shape[0], lambda i: [product(code.read(left, [i]), code.read(right, [i]))])[0])

    for value in inputs:
        forward = Forward(op.span, code.active)
        forward.tangents[Slot(value)] = constant(value.type.computed, 1)
        forward.op(ops.pop())
        ops += forward.ops
        for slot, adjoint in adjoints.items():
            code.give(Slot(value), code.convert(product(adjoint, forward.tangents[slot]), value.type.computed))
    return ops


def _taped(op: n.For) -> tuple[list[AnyOp], dict[Value, Value]]:
    """The loop as it runs forwards, and the tape of each value that it keeps."""
    outside, inside, carried = Code(op.span), Code(op.span), _Carried()
    for row in zip(op.params, op.inits, operands_of(op.body.exit), op.results, strict=True):
        carried.add(*row)
    tapes = {param: carried.tape(outside, inside, op, param) for param in op.params}
    local: set[Operand] = {op.index, *op.params}
    changing: set[Operand] = set(op.params)
    for inner in a.ops_in(op.body):
        inside.add(inner)
        results = results_of(inside.ops[-1])
        local.update(results)
        if not isinstance(inner, a.Index) or inner.array in changing:
            changing.update(results)
            for result in results if isinstance(inner, a.Index) or is_sum(inner) else ():
                if local.isdisjoint(shape_of(result)):
                    tapes[result] = carried.tape(outside, inside, op, result)
    return [*outside.ops, carried.loop(op, op.index, inside.ops)], tapes
