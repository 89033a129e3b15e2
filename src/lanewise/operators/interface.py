"""What an operator needs to know of each kind of callable."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lanewise.definitions.kernel import Kernel
from lanewise.language import signature as s
from lanewise.language.definition import Definition
from lanewise.logic.poly import Constraint
from lanewise.runtime.arguments.matching import ArgumentMatcher
from lanewise.runtime.interception import interceptor


@dataclass(eq=False)
class Interface:
    callee: Any
    signature: s.Signature
    """A kernel's has no result: it returns its `Out`s."""
    requires: Sequence[Constraint] = ()
    outputs: tuple[str, ...] | None = None
    """A sequence returns a dict with these keys, and its signature's result is a tuple in their order."""
    written: frozenset[str] = frozenset()
    """The parameters of a C++ kernel through which it may write. Their types are not in the signature."""
    allows_aliases: bool = False
    operators: dict[Hashable, Any] = field(default_factory=dict)
    """What the frameworks have made of it."""

    def __post_init__(self) -> None:
        self.arrange: Callable[..., list[Any]] = ArgumentMatcher(self.signature).arrange
        self._keywords = [each.name for each in self.signature.parameters if each.keyword_only]

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def definition(self) -> Definition | None:
        return self.callee if isinstance(self.callee, Definition) else None

    def call(self, arguments: Sequence[Any]) -> Any:
        """A plain call, with an argument for each parameter."""
        args, kwargs = self._split(arguments)
        return self.callee(*args, **kwargs)

    def run(self, arguments: Sequence[Any], shape: Any) -> Any:
        """As `call`, but the framework has seen it already. `shape` is the subscript of `kernel[grid, block]`."""
        callee, (args, kwargs) = self.callee if shape is None else self.callee[shape], self._split(arguments)
        return callee.call_in_python(args, kwargs) if interceptor(args, kwargs) else callee(*args, **kwargs)

    def _split(self, arguments: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        count = len(arguments) - len(self._keywords)
        return tuple(arguments[:count]), dict(zip(self._keywords, arguments[count:], strict=True))


def interface_of(callee: Any, shape: Any = None) -> tuple[Interface, Any]:
    """Takes `kernel[grid, block]` whole or in its two parts, and gives the grid and the block beside the interface."""
    if hasattr(callee, "subscripted"):
        callee, shape = callee.subscripted()
    # What a C++ kernel writes may depend on its block, so that is never symbolic.
    launch = _constant(shape[1:]) if hasattr(callee, "signature_for") else ()
    known = vars(callee).setdefault("_interfaces", {})
    return known.get(launch) or known.setdefault(launch, _read(callee, launch)), shape


def _constant(value: Any) -> Any:
    return tuple(map(_constant, value)) if isinstance(value, tuple | list) else operator.index(value)


def _read(callee: Any, launch: tuple[Any, ...]) -> Interface:
    if isinstance(callee, Definition):
        variants = callee.variants()  # type: ignore[attr-defined]
        signature = replace(variants.written, result=None) if isinstance(callee, Kernel) else variants.written
        return Interface(
            callee, signature, variants.settings.requires, allows_aliases=bool(variants.settings.checks.may_alias)
        )
    if hasattr(callee, "wiring"):
        wiring = callee.wiring()
        parameters = tuple(replace(each, keyword_only=True) for each in wiring.signature.parameters)
        result = s.TupleOf(tuple(wiring.buffers[name].type for name in wiring.outputs))
        return Interface(callee, s.Signature("sequence", wiring.signature.span, parameters, result), (), wiring.outputs)
    signature, written = callee.signature_for(*launch)
    return Interface(callee, signature, written=written, allows_aliases=True)
