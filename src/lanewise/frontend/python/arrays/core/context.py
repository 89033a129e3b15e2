"""The state of one typing pass over an array function: the bodies around the code, and facts about sizes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeVar

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import Inferred
from lanewise.frontend.python.core.values import FrontValue, JoinedArray
from lanewise.frontend.python.syntax.translator import Translator
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.kernel import Dim3
from lanewise.ir.structured import OpenRegion
from lanewise.ir.types import Scalar
from lanewise.ir.values import TRUE, Operand, Value
from lanewise.language.definition import Func
from lanewise.language.signature.specialisation import Specialisation
from lanewise.logic.poly import Poly

Result = TypeVar("Result")
NO_THREADS = "an array function has no threads, warps or blocks"
NO_THREADS_HELP = "put this in an `@lw.kernel`, and call that"


@dataclass(frozen=True)
class NestLevel:
    """One body around the code being typed. In the operator of a reduction, `index` is None."""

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
    passed: dict[Hashable, list[tuple[dict[object, Any], frozenset[Hashable]]]] = field(default_factory=dict)
    """For each exit, the `bases` of each array that it passes, beside what has been learnt of that array."""


class ArrayContext(Translator):
    # These need the combinators, which import this class. `ArrayTranslator` supplies them, to avoid a cycle.
    array_attribute: Callable[..., FrontValue]
    array_item: Callable[..., FrontValue]
    array_operation: Callable[..., FrontValue]
    array_join_type: Callable[..., JoinedArray]
    array_of: Callable[..., FrontValue]
    other_ways = MappingProxyType(
        {
            ast.ListComp: "write `lw.map(f, x)`, and `lw.filter(p, x)` for a condition",
            ast.GeneratorExp: "write `lw.map(f, x)`, which makes no array where it is read only once",
        }
    )

    def __init__(self, span: Span, memory: Inferred, fixed: Specialisation, library: Mapping[str, Func]) -> None:
        super().__init__(span, memory, (1, 1, 1), fixed.warp_size)
        self.library = library
        self.checks_bounds = fixed.settings.check_bounds
        self.nest: tuple[NestLevel, ...] = ()
        """The bodies around the code being typed, outermost first."""
        self.computes_in_registers = False
        """Whether the code being typed is library code for small arrays, to which a kernel's rules apply."""
        self.derivative_order = 0
        """How many derivatives are taken of the code being typed."""
        self.has_derivatives = False
        self.argument_bases: set[Hashable] = set()
        """The `bases` of the arrays that Python passes in."""
        self.naturals: set[Operand] = set()
        """The operands that are known to be valid sizes, from 0 to 2^48 - 1."""
        self.origins: dict[str, Note] = {}
        """For each name of a size, a note that tells the user where it comes from."""
        self.length_classes: dict[Hashable, LengthClasses] = {}
        self.equal_operands: dict[Poly, list[Operand]] = {}
        """The operands that have been seen to compute each size."""
        self.fills: tuple[dict[Any, tuple[Value, ...]], ...] = ()
        """For each `_each` around the code being typed, the parameters for the arrays that it writes."""
        self._known: dict[Hashable, tuple[OpenRegion, Any]] = {}

    @property
    def block(self) -> Dim3:
        raise self.refuse("unsupported", NO_THREADS, NO_THREADS_HELP)

    @block.setter
    def block(self, _: Dim3) -> None:
        pass

    def add(self, op: n.Op | a.ArrayOp) -> None:
        super().add(a.as_op(op))

    def once(self, key: Hashable, emit: Callable[[], Result]) -> Result:
        """Reuses what was emitted under this key, while that is visible. Equal expressions so give equal sizes."""
        if (known := self._known.get(key)) is None or not known[0].visible:
            known = self._known[key] = self.region, emit()
        found: Result = known[1]
        return found

    def prim(self, op: str, *args: Operand | int | float, to: Scalar | None = None) -> Operand:
        emit = super().prim
        if (known := self._known.get((op, args, to))) is not None and known[0].visible:
            return known[1]  # type: ignore[no-any-return]
        if (result := emit(op, *args, to=to)).type.is_integer:
            self._known[op, args, to] = self.region, result
        return result

    def check(self, code: Any, conditions: Sequence[Operand], message: n.Message, *, demanded: bool = False) -> Operand:
        if all(condition == TRUE for condition in conditions):
            return TRUE
        if code == "out-of-bounds" and not demanded and not self.checks_bounds:
            return TRUE
        passed = super().check(code, conditions, message, demanded=demanded)
        return self.require(passed) if code in ("size-mismatch", "unmet-requirement") else passed

    def require(self, passed: Operand) -> Operand:
        """Lets later code rely on the result of a check."""
        if passed != TRUE:
            self.add(a.Require(self.span, passed))
        return TRUE

    def body(self, level: NestLevel, params: Sequence[Value], code: Callable[[], Sequence[Operand]]) -> n.Region:
        """Types the body of an array operation, which yields what `code` gives."""
        with self.overriding(nest=(*self.nest, level)), self.nested() as region:
            self.adopt(params)
            yielded = tuple(code())
        return n.Region(region.finish_ops(), n.Yield(self.span, yielded))

    def unknown_size(self, size: Operand, why: str) -> None:
        """Gives `size` a fresh name such as `?1`, which equals no other size, unless it already has a formula."""
        self.naturals.add(size)
        if isinstance(size, Value) and size not in self.polys:
            name = f"?{1 + sum(name.startswith('?') for name in self.origins)}"
            self.polys[size], self.origins[name] = Poly.of(name), Note(self.span, f"`{name}` is {why}")
