"""The state of one typing pass over an array function: the parallel loops around the code, and facts about sizes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import Inferred
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.values import FrontValue, JoinedArray
from lanewise.frontend.python.syntax.translator import Translator
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import FailureLabel
from lanewise.ir.arrays.plan import Allocate, Call, HostStep, Trim, defined_by
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.kernel import Dim3
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import TRUE, Buffer, Operand, Value, constant
from lanewise.language.definition import Func
from lanewise.language.signature.specialisation import Specialisation
from lanewise.logic.poly import Poly

# A cost counts simple operations. These two are so large that comparing a total with them tells whether it includes a
# sequential loop, or a parallel one.
LOOP_COST = 10**3
PARALLEL_LOOP_COST = 10**9
_MATHS_COST = 10
NO_THREADS = "an array function has no threads, warps or blocks"
NO_THREADS_HELP = "put this in an `@lw.kernel`, and call that"


@dataclass
class ArrayDecisions(Inferred):
    """What earlier typing passes have decided, by position in the source."""

    stored: set[Hashable] = field(default_factory=set)
    """The arrays that are cheaper to store than to compute again for each reader."""
    serial: set[Hashable] = field(default_factory=set)
    """The maps that run as a sequential loop on the host, because their elements allocate or launch kernels."""


@dataclass(frozen=True)
class NestLevel:
    """One parallel loop around the code being typed. Inside the operator of a reduction, `index` is None."""

    index: Value | None
    length: Operand


@dataclass
class LengthClasses:
    """Partitions the array lengths that one loop carries into classes of equal lengths.

    Lengths that are equal on entry start in one class, which is split if an iteration gives them different values.
    """

    representatives: dict[Hashable, Operand] = field(default_factory=dict)
    """The operand that stands for all lengths of a class."""
    given: dict[Hashable, list[Poly]] = field(default_factory=dict)
    """The distinct values that one exit of the loop body gives to the lengths of a class."""


@dataclass
class FailureExit:
    """Where an iteration of a parallel loop jumps after a failed check, and the dummy values that it then gives."""

    label: FailureLabel = field(default_factory=FailureLabel)
    values: tuple[Operand, ...] = ()
    is_used: bool = False


class ArrayContext(Translator):
    memory: ArrayDecisions
    # These need the combinators, which import this class. `ArrayTranslator` supplies them, to avoid a cycle.
    array_attribute: Callable[..., FrontValue]
    array_item: Callable[..., FrontValue]
    array_operation: Callable[..., FrontValue]
    array_join_type: Callable[..., JoinedArray]
    other_ways = MappingProxyType(
        {
            ast.ListComp: "write `lw.map(f, x)`, and `lw.filter(p, x)` for a condition",
            ast.GeneratorExp: "write `lw.map(f, x)`, which makes no array where it is read only once",
        }
    )

    def __init__(self, span: Span, memory: ArrayDecisions, fixed: Specialisation, library: Mapping[str, Func]) -> None:
        super().__init__(span, memory, (1, 1, 1), fixed.warp_size)
        self.library = library
        self.checks_bounds = fixed.settings.check_bounds
        self.nest: tuple[NestLevel, ...] = ()
        """The parallel loops around the code being typed, outermost first. It is empty in code that the host runs."""
        self.host_region = self.region
        """The region into which the outermost loop of `nest` will be emitted."""
        self.failure_exit: FailureExit | None = None
        self.outer_map: Hashable = None
        """The source position of the outermost map whose element is being typed."""
        self.depth = 0
        """The number of loops around the code being typed, both sequential and parallel."""
        self.cost = 0
        self.is_probing = False
        """Whether the code being typed will be thrown away, because only its type and cost are wanted."""
        self.computes_in_registers = False
        """Whether the code being typed is library code for small arrays, to which a kernel's rules apply."""
        self.results_in_registers = 0
        """How often such code has run."""
        self.rule_depth = 0
        """How many rules of pull arrays are running, one inside another."""
        self.levels: dict[Value, int] = {}
        """For each value, the length of `nest` at its definition."""
        self.handles: dict[Buffer, Value] = {}
        """For each buffer, the value that stands for its array in the plan."""
        self.inputs: set[Buffer] = set()
        self.naturals: set[Operand] = set()
        """The operands that are known to be valid sizes, from 0 to 2^48 - 1."""
        self.upper_bounds: dict[Operand, tuple[str, Sequence[Operand]]] = {}
        """For a length, an operation (`max`, `add` or `mul`) and the operands from which that gives an upper bound."""
        self.origins: dict[str, Note] = {}
        """For each name of a size, a note that tells the user where it comes from."""
        self.length_classes: dict[Hashable, LengthClasses] = {}
        self.equal_operands: dict[Poly, list[Operand]] = {}
        """The operands that have been seen to compute each size."""
        self._integers: dict[Hashable, Operand] = {}

    @property
    def block(self) -> Dim3:
        raise self.refuse("unsupported", NO_THREADS, NO_THREADS_HELP)

    @block.setter
    def block(self, _: Dim3) -> None:
        pass

    def add(self, op: n.Op) -> None:
        super().add(op)
        self.cost += _MATHS_COST if isinstance(op, n.Prim) and INTRINSICS[op.op].family != "operator" else 1

    def adopt(self, values: Any) -> None:
        for value in values:
            self.homes[value], self.levels[value] = self.region, len(self.nest)

    def prim(self, op: str, *args: Operand | int | float, to: Scalar | None = None) -> Operand:
        """Reuses an integer that has been computed before, so that equal size expressions give the same operand."""
        known = self._integers.get(key := (op, args, to))
        if known is None or not self.visible(known) or self.level_of(known) > len(self.nest):
            known = super().prim(op, *args, to=to)
            if known.type.is_integer:
                self._integers[key] = known
        return known

    def level_of(self, operand: Operand) -> int:
        return self.levels.get(operand, 0) if isinstance(operand, Value) else 0

    def check(self, code: Any, conditions: Sequence[Operand], message: n.Message, *, demanded: bool = False) -> Operand:
        if all(condition == TRUE for condition in conditions):
            return TRUE
        if code == "out-of-bounds" and not demanded and not self.checks_bounds:
            return TRUE
        passed = super().check(code, conditions, message, demanded=demanded)
        return self.exit_unless(passed) if code in ("size-mismatch", "unmet-requirement") else passed

    def exit_unless(self, passed: Operand) -> Operand:
        """Leaves this iteration of the parallel loop unless `passed` holds, so that later code may rely on it."""
        if passed != TRUE:
            span, target = self.span, self.failure_exit

            def make() -> n.Op:
                exit = n.Return(span) if target is None else n.Leave(span, target.label, target.values)
                return n.If(span, (), passed, n.Region((), n.Yield(span)), n.Region((), exit))

            self.add_later(make, ())
            if target is not None:
                target.is_used = True
        return TRUE

    def repeating(self) -> AbstractContextManager[None]:
        """Accounts for the code in this `with` as the body of a loop."""
        self.cost += LOOP_COST
        return self.overriding(depth=self.depth + 1)

    def on_host(self) -> Any:
        """Within this `with`, code is emitted before the outermost parallel loop, where the host runs it."""
        region = self.host_region if self.nest else self.region
        return self.overriding(region=region, nest=(), failure_exit=None, cost=self.cost)

    def in_parallel_loop(self, level: NestLevel, failure_exit: FailureExit) -> Any:
        """Within this `with`, code is typed as a part of one more parallel loop."""
        region = self.host_region if self.nest else self.region
        return self.overriding(nest=(*self.nest, level), host_region=region, failure_exit=failure_exit)

    def needs_host(self, refusal: Refusal) -> None:
        """Declares that only the host can run the code being typed.

        Inside a map, the next pass makes that map sequential. If that cannot help, `refusal` is raised.
        """
        if self.nest and not self.is_probing:
            if self.outer_map is not None and self.outer_map not in self.memory.serial:
                self.memory.serial.add(self.outer_map)
                self.outdated = True
            if not self.outdated:
                raise refusal

    def host_step(self, step: Allocate | Trim | Call, written: Sequence[Value] = ()) -> None:
        """Emits a placeholder for a step of the plan. `written` are the arrays that the step fills."""
        label, results = HostStep(step=step, written=tuple(written)), defined_by(step)
        exit = n.Leave(self.span, label, tuple(constant(i64, 0) for _ in results))
        self.add(n.Scope(self.span, results, label, n.Region((), exit)))

    def unknown_size(self, size: Operand, why: str) -> None:
        """Gives `size` a fresh name such as `?1`, which equals no other size, unless it already has a formula."""
        self.naturals.add(size)
        if isinstance(size, Value) and size not in self.polys:
            name = f"?{1 + sum(name.startswith('?') for name in self.origins)}"
            self.polys[size], self.origins[name] = Poly.of(name), Note(self.span, f"`{name}` is {why}")

    def with_current_variables(self, action: Callable[[Operand], Any], outer_map: Hashable) -> Callable[[Operand], Any]:
        """Wraps a rule so that it sees variables as they are now, even if they are assigned before it runs."""
        place = {name: getattr(self, name) for name in ("span", "node", "unrolled", "requires")}
        frames = list(self.frames)
        states = [(dict(frame.variables), frame.sizes, frame.sealed) for frame in frames]

        def exchange(wanted: Sequence[Any]) -> list[Any]:
            found = [(frame.variables, frame.sizes, frame.sealed) for frame in frames]
            for frame, state in zip(frames, wanted, strict=True):
                frame.variables, frame.sizes, frame.sealed = state
            return found

        def replay(index: Operand) -> Any:
            later = exchange(states)
            try:
                with self.overriding(**place, outer_map=outer_map, frames=list(frames), rule_depth=self.rule_depth + 1):
                    return action(index)
            finally:
                exchange(later)

        return replay
