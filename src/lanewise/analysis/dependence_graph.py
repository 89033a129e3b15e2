"""A graph of what each value and buffer depends on, within some operations. It ignores the order of accesses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, accesses_of, written_by
from lanewise.ir.reachability import reachable
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.ir.walk import operands_of, params_of, regions_of, results_of

Source: TypeAlias = Operand | Buffer


class DependenceGraph:
    def __init__(self, ops: Iterable[n.Op], *, through_control: bool) -> None:
        """With `through_control`, what is done in a branch also depends on the branch's condition."""
        self._through_control = through_control
        self.sources: defaultdict[Source, list[Source]] = defaultdict(list)
        self.guards: dict[int, tuple[Operand, ...]] = {}
        """For each `id(op)`, the conditions of the branches around it, and the ranges of the loops."""
        self.deciding: list[Operand] = []
        """What decides which jumps are taken."""
        self._targets: dict[tuple[type, n.Label], tuple[Value, ...]] = {}
        for op in ops:
            self._op(op, ())

    def closure(self, start: Iterable[Source], *, through_global_memory: bool = True) -> set[Source]:
        """`start`, and all that it depends on."""

        def sources(source: Source) -> list[Source]:
            is_global = isinstance(source, Buffer) and source.space == "global"
            return self.sources[source] if through_global_memory or not is_global else []

        return reachable(start, sources)

    def _flow(self, targets: Iterable[Source], sources: Iterable[Source], guards: tuple[Operand, ...] = ()) -> None:
        listed = [*sources, *(guards if self._through_control else ())]
        for target in targets:
            self.sources[target] += listed

    def _op(self, op: n.Op, guards: tuple[Operand, ...]) -> None:
        self.guards[id(op)] = guards
        match op:
            case n.If():
                guards = (*guards, op.condition)
            case n.Scope():
                self._targets[n.Leave, op.label] = op.results
            case n.Loop() | n.For():
                self._targets[n.Break, op.label], self._targets[n.Continue, op.label] = op.results, op.params
                for param, init in zip(op.params, op.inits, strict=True):
                    self._flow([param], [init])
                if isinstance(op, n.For):
                    self._flow([op.index], (op.start, op.stop, op.step), guards)
                    guards = (*guards, op.start, op.stop, op.step)
                    for result, param in zip(op.results, op.params, strict=True):
                        self._flow([result], [param])
            case _:
                read = [access.buffer for access in accesses_of(op) if access.kind is not AccessKind.STORE]
                self._flow((*results_of(op), *params_of(op)), (*operands_of(op), *read), guards)
                self._flow(written_by(op), operands_of(op), guards)
        for region in regions_of(op):
            for inner in region.ops:
                self._op(inner, guards)
            self._exit(region.exit, op, guards)

    def _exit(self, exit: n.Exit, owner: n.Op, guards: tuple[Operand, ...]) -> None:
        if isinstance(exit, n.Yield) and isinstance(owner, n.Collective):
            self._flow(owner.results, exit.values)
        elif isinstance(exit, n.Yield):
            for result, value in zip(results_of(owner), exit.values, strict=True):
                self._flow([result], [value], guards)
        elif not isinstance(exit, n.Unreachable):
            self.deciding += guards
            for target, value in self._passed(exit):
                self._flow([target], [value])

    def _passed(self, jump: n.Break | n.Continue | n.Leave | n.Return) -> Iterator[tuple[Value, Operand]]:
        if not isinstance(jump, n.Return):
            yield from zip(self._targets.get((type(jump), jump.label), ()), jump.values, strict=False)
