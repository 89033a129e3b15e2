"""Finds the active values: those that vary smoothly with the arguments, and that the result varies with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.derivatives.code import AnyOp, free_values
from lanewise.ir.arrays.derivatives.dead_code import Receivers, receivers_of, yielded_to
from lanewise.ir.arrays.derivatives.nodes import CustomVjp, Slot, not_differentiable, shape_of, slots_of
from lanewise.ir.arrays.derivatives.rules import STEPS
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.reachability import reachable
from lanewise.ir.types import boolean
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import operands_of, params_of, regions_of, results_of, walk_ops

EXTREMES = ("min", "max", "fmin", "fmax")


class Activity:
    """Raises `CompileError` if something with no derivative is active."""

    def __init__(self, region: n.Region, params: Sequence[Value]) -> None:
        self._sources: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self._receivers: Receivers = {}
        self._suspects: list[AnyOp] = []
        self._region(region, [None] * len(operands_of(region.exit)))
        users: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        for user, sources in self._sources.items():
            for source in sources:
                users[source].append(user)
        starts: list[Hashable] = list(params)
        self._varied = reachable(starts, lambda key: users.get(key, ()))
        floats: list[Hashable] = [operand for operand in operands_of(region.exit) if slots_of(operand)]
        self._active = self._varied & reachable(floats, lambda key: self._sources.get(key, ()))
        for op in self._suspects:
            self._demand_derivative(op)

    def __contains__(self, operand: Operand) -> bool:
        return operand in self._active and bool(slots_of(operand))

    def slots(self, operands: Iterable[Operand]) -> list[Slot]:
        return [slot for operand in operands if operand in self._active for slot in slots_of(operand)]

    def touches(self, op: AnyOp) -> bool:
        """Whether `op` has an active result, or writes an active array."""
        if any(value in self for value in results_of(op)):
            return True
        return any(isinstance(it, a.Write) and it.target in self for it in walk_ops([op]))

    def few_inputs(self, loop: AnyOp) -> list[Value] | None:
        """The active inputs of a loop, if they are a few numbers. Their tangents then cost less than a tape."""
        inputs = [value for value in free_values([loop]) if value in self]
        most = 2 if any(shape_of(value) for value in loop.params if value in self) else 4
        if (
            len(inputs) > most
            or any(map(shape_of, inputs))
            or any(isinstance(it, CustomVjp) for it in walk_ops([loop]))
        ):
            return None
        return inputs

    def _flow(self, into: Iterable[Hashable], sources: Iterable[Hashable]) -> None:
        for key, source in zip(into, sources, strict=True):
            self._sources[key].append(source)

    def _mix(self, into: Iterable[Hashable], sources: Sequence[Hashable]) -> None:
        for key in into:
            self._sources[key] += sources

    def _region(self, region: n.Region, yields: Sequence[Hashable]) -> None:
        for op in region.ops:
            self._op(op)
        if isinstance(exit := region.exit, n.Break | n.Continue | n.Leave):
            self._flow(self._receivers[type(exit), exit.label], exit.values)
        elif isinstance(exit, n.Yield):
            self._flow(yields, exit.values)

    def _op(self, op: AnyOp) -> None:
        match op:
            case n.Prim():
                # Integers are followed too, to notice a float that is rebuilt from its bits.
                rounds = op.op == "convert" and op.result.type.is_float != op.args[0].type.is_float
                if not (rounds or op.op in STEPS or op.result.type is boolean):
                    self._mix([op.result], op.args[:1] if op.op in ("copysign", "nextafter") else op.args)
                self._suspects += [op] * (op.op == "bitcast")
            case a.Index():
                self._flow([op.result], [op.array])
            case a.Write():
                self._flow([op.target], [op.value])
            case n.Store():
                self._flow([op.place.buffer], [op.value])
            case n.Load():
                self._flow([op.result], [op.place.buffer])
                self._suspects.append(op)
            case a.Filter():
                width = len(op.arrays) + 1
                for start in range(0, len(op.results), width):
                    self._flow(op.results[start + 1 : start + width], op.arrays)
            case a.Launch():
                self._mix(op.results, op.args)
                self._suspects.append(op)
            case CustomVjp():
                self._mix(op.results, (*op.args, *op.others))
                self._suspects.append(op)
            case a.Reduce() | a.Scan():
                self._fold(op)
            case _:
                self._receivers |= receivers_of(op)
                if isinstance(op, n.Loop | n.For | a.Scatter):
                    self._flow(op.params, op.arrays if isinstance(op, a.Scatter) else op.inits)
                if isinstance(op, n.For | a.Scatter):
                    # The last parameters are the results, so the two are active together.
                    self._flow([*op.results, *op.params], [*op.params, *op.results])
                for region in regions_of(op):
                    self._region(region, () if isinstance(op, a.Scatter) else yielded_to(op))

    def _fold(self, op: a.Reduce | a.Scan) -> None:
        left, right = op.params[: len(op.arrays)], op.params[len(op.arrays) :]
        # Either side may be a total, an element or the identity, so the two sides and the result are active together.
        self._region(op.body, left)
        self._flow([*left, *left, *left, *right], [*op.arrays, *op.identity, *right, *left])
        if len(op.results) == len(left):
            self._flow([*op.results, *left], [*left, *op.results])
        else:
            self._mix(op.results, left)
        self._suspects.append(op)

    def _demand_derivative(self, op: AnyOp) -> None:
        if not any(value in self for value in (*results_of(op), *params_of(op))):
            return
        by_hand = "give the function that does this a derivative, with `.with_vjp(backward)`"
        match op:
            case a.Launch():
                name = op.call.callee.name
                message = f"the result depends on `{name}`, and lanewise cannot differentiate a kernel or a stencil"
                raise not_differentiable(op.span, message, f"call `{name}.with_vjp(backward)` in its place")
            case CustomVjp() if any(other in self for other in op.others):
                message = f"the result depends on an input of `{op.name}` that its `with_vjp` gives no gradient for"
                raise not_differentiable(op.span, message, "pass that input as an array, and return its gradient")
            case n.Prim():
                raise not_differentiable(op.span, "a float that is made from bits has no derivative", by_hand)
            case n.Load():
                message = f"`{op.place.buffer.name}` is changed in place, which lanewise cannot differentiate"
                raise not_differentiable(op.span, message, f"update it with `.at[i].set(v)`, or {by_hand}")
            case a.Reduce() | a.Scan() if any(start in self for start in op.identity):
                known = ("add", "mul", *EXTREMES) if isinstance(op, a.Reduce) else ("add", "mul")
                if not set(operator_names(op)) <= set(known):
                    message = "the identity of this operator depends on what is being differentiated"
                    raise not_differentiable(
                        op.span, message, "start from a constant, and combine the result afterwards"
                    )


def is_sum(op: object) -> bool:
    """Whether it is a reduction whose result may be kept for the way back.

    An extreme may not. It is compared with its elements, and those may round differently when computed again.
    """
    return isinstance(op, a.Reduce) and not set(operator_names(op)) & set(EXTREMES)


def operator_names(op: a.Reduce | a.Scan) -> list[str]:
    """The intrinsic that the operator applies to each scalar. They are empty if it does anything else."""
    names = Fragment(op.params, op.body.ops, operands_of(op.body.exit)).intrinsic_names()
    if names is None or not set(names) <= {"add", "mul", "and", "or", "xor", *EXTREMES}:
        return [""] * len(op.arrays)
    return names
