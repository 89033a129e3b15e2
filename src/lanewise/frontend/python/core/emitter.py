"""The structured builder as the Python front end uses it: within limits of size, with checks and refusals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise.diagnostics.diagnostic import Note, diagnose
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.errors import Fatal, Refusal
from lanewise.frontend.python.core.limits import MAX_NESTING, MAX_OPERATIONS
from lanewise.frontend.python.core.values import NONE, FrontValue
from lanewise.ir import nodes as n
from lanewise.ir.structured import Guard, OpenRegion, StructuredBuilder
from lanewise.ir.types import boolean
from lanewise.ir.values import TRUE, Operand, Value


class Overridable:
    @contextmanager
    def overriding(self, **state: Any) -> Iterator[None]:
        """Sets attributes of this object for the duration of a `with`."""
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        try:
            yield
        finally:
            vars(self).update(before)


class Emitter(StructuredBuilder[FrontValue], Overridable):
    nothing = NONE

    def __init__(self, span: Span, *, trusted: bool) -> None:
        super().__init__(span)
        self.trusted = trusted
        """Library code gets no run-time checks."""
        self.prims: dict[Value, n.Prim] = {}
        self.loads: dict[Value, n.Load] = {}
        self.coordinates: dict[Value, n.Coordinate] = {}
        self.phis: dict[Value, Sequence[tuple[Operand, Sequence[Guard]]]] = {}
        """What each path gives for a value that is defined where paths meet, and the guards on that path."""
        self.loop_bounds: dict[Value, tuple[Operand, Operand, Operand]] = {}
        """The start, stop and step for the index of each `for`."""
        self.work = self.nesting = 0

    def add(self, op: n.Op) -> None:
        self.spend()
        super().add(op)
        if isinstance(op, n.Prim):
            self.prims[op.result] = op
        elif isinstance(op, n.Load):
            self.loads[op.result] = op
        elif isinstance(op, n.Coordinate):
            self.coordinates[op.result] = op

    def spend(self, operations: int = 1) -> None:
        self.work += operations
        if self.work > MAX_OPERATIONS:
            message = f"this has more than {MAX_OPERATIONS:,} operations once helpers and tuples are expanded"
            raise self.too_large(message, "loop over a `range`, or split the kernel")

    def too_large(self, message: str, help: str) -> Fatal:
        return Fatal(diagnose("unsupported", self.span, message, help=help))

    @contextmanager
    def nested(self) -> Iterator[OpenRegion]:
        if self.nesting >= MAX_NESTING:
            message = f"branches, loops and calls are nested more than {MAX_NESTING} deep, counting each `elif`"
            raise self.too_large(message, "index a tuple or an array, or `return` from each branch of a helper")
        with self.overriding(nesting=self.nesting + 1), super().nested() as region:
            yield region

    def check(self, code: Any, conditions: Sequence[Operand], message: n.Message, *, demanded: bool = False) -> Operand:
        """Whether all `conditions` hold. An access keeps its check even with nothing to test, so that it is counted."""
        open_conditions = tuple(condition for condition in conditions if condition != TRUE)
        if self.trusted or (not open_conditions and (demanded or code != "out-of-bounds")):
            return TRUE
        if sum(isinstance(part, n.Formatted) for part in message) > n.MAX_MESSAGE_VALUES:
            raise self.refuse("unsupported", f"a failed check can report {n.MAX_MESSAGE_VALUES} values at most")
        result = self.add_value(n.Check, boolean, code, open_conditions, message, demanded)
        return result if open_conditions else TRUE

    def refuse(self, code: str, message: str, help: str = "", notes: Iterable[Note] = (), label: str = "") -> Refusal:
        return Refusal(diagnose(code, self.span, message, label=label, help=help, notes=notes))
