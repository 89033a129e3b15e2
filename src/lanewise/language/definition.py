"""What a decorator keeps of a function. Decorating is cheap, and checks nothing."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Mapping
from types import FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, TypeVar, cast, overload

from lanewise.diagnostics.errors import ArgumentError, Error
from lanewise.ir.types import Scalar
from lanewise.language.dynamo import Opaque, traced_as, traced_method
from lanewise.language.file_text import file_text_of
from lanewise.language.sizes import Size

if TYPE_CHECKING:
    from lanewise.language.signature import Signature

_TYPE_LIKE = (Scalar, Size, TypeVar, type, ModuleType)


class Derivative(NamedTuple):
    kind: str
    """The name of the function that made it, such as `grad`."""
    of: Definition
    wrt: str | tuple[str, ...] | None
    signature: Callable[[Derivative, str, Signature], Signature]
    """Makes its signature from its name and that of `of`."""


class Definition(Opaque):
    """A function, its source as it was, the locals that its annotations name, and the decorator's settings."""

    derivative: Derivative | None = None
    """If it has one, the definition does not stand for `function`, but for this derivative of it."""
    backward: Definition | None = None

    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        if not isinstance(function, FunctionType):
            raise ArgumentError("bad-setting", "function", "a function written with `def` or `lambda`", repr(function))
        functools.update_wrapper(cast(Any, self), function)
        self.function = function
        self.settings = dict(settings)
        self.text = file_text_of(function)
        self.enclosing = named_locals(function)

    @property
    def name(self) -> str:
        return f"{self.derivative.kind}_{self.derivative.of.name}" if self.derivative else self.function.__name__

    @traced_as(lambda self, **settings: traced_method(self, "options", **settings))
    def options(self, **settings: Any) -> Self:
        """A copy with other decorator settings."""
        return self._copy(self.settings | settings)

    @traced_as(lambda self, backward: traced_method(self, "with_vjp", backward))
    def with_vjp(self, backward: Definition) -> Self:
        """A copy whose derivative is written by hand.

        `backward` takes the inputs and then a cotangent for each result, and gives a gradient for each float array.
        """
        if not isinstance(backward, Definition):
            expected = "an array function, a kernel or a helper"
            raise ArgumentError("type-mismatch", "backward", expected, repr(backward), "put `@lw.parallel` above it")
        copy = self._copy(self.settings)
        copy.backward = backward
        return copy

    def _copy(self, settings: Mapping[str, Any]) -> Self:
        copy = type(self)(self.function, settings)
        copy.text, copy.enclosing = self.text, self.enclosing
        copy.derivative, copy.backward = self.derivative, self.backward
        return copy

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """A definition is never bound as a method. Having `__get__` also makes `help` show it as a function."""
        if instance is not None and self.function.__code__.co_varnames[:1] == ("self",):
            help = "leave out `self`, or define it within a method, where it can capture the numbers that `self` holds"
            raise ArgumentError("type-mismatch", self.name, "a definition without `self`", "a method", help)
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        from lanewise.language.pickling import reduce_definition

        return reduce_definition(self)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return (
            f"<lanewise {type(self).__name__.lower()} {self.name if self.derivative else self.function.__qualname__}>"
        )


def named_locals(function: FunctionType) -> dict[str, Any]:
    """The locals of the enclosing functions that annotations may need, since those frames may be gone by then.

    The signature's annotations are searched for names. Those in the body are not parsed yet, so all types and sizes are
    kept for them.
    """
    written = " ".join(text for text in function.__annotations__.values() if isinstance(text, str))
    wanted = set(re.findall(r"\w+", written))
    found: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and "." in function.__qualname__:
        scope = frame.f_code.co_qualname
        if frame.f_globals is function.__globals__ and function.__qualname__.startswith(f"{scope}."):
            kept = {name: v for name, v in frame.f_locals.items() if name in wanted or isinstance(v, _TYPE_LIKE)}
            found = kept | found
        frame = frame.f_back
    return found | {variable.__name__: variable for variable in getattr(function, "__type_params__", ())}


class Func(Definition):
    """A helper. It is inlined, and checked, wherever compiled code calls it."""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error("unsupported", f"`{self.name}` is an `lw.func`, which only compiled code can call")


class ArrayDefinition(Definition):
    """A function over whole arrays. An array function that calls another inlines it."""


class Launchable(Definition):
    """A kernel or a stencil, which an array function may call."""

    def call_signature(self) -> Signature:
        raise NotImplementedError


@overload
def func(function: Callable[..., Any], /) -> Any: ...
@overload
def func(*, requires: Any = ..., fast_math: bool = ...) -> Callable[[Callable[..., Any]], Any]: ...
def func(function: Callable[..., Any] | None = None, /, *, requires: Any = (), fast_math: bool = False) -> Any:
    """Marks a helper for compiled code. Its annotations are optional."""
    settings = {"requires": requires, "fast_math": fast_math}
    return (lambda decorated: Func(decorated, settings)) if function is None else Func(function, settings)
