"""Python's builtins that ask about a value's class, which is known while compiling, and the `cmath` module."""

from __future__ import annotations

import cmath
from functools import partial

from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.captures import MISSING
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.methods import Super
from lanewise.frontend.python.core.usage import parameters_of
from lanewise.frontend.python.core.values import ComplexValue, FrontValue, Number, Numeric, RecordValue, Static, Tuple
from lanewise.frontend.python.numbers.complex_numbers import as_complex, call_complex
from lanewise.frontend.python.numbers.conversions import numeric
from lanewise.frontend.python.types.names import read
from lanewise.ir.types import Complex, Scalar
from lanewise.ir.values import FALSE, TRUE
from lanewise.language.struct import class_of

_CMATH = "exp log log10 sqrt sin cos tan sinh cosh tanh isnan isinf isfinite phase polar".split()


def _python_class(value: FrontValue) -> type:
    """The class that the value would have in Python. Every float type counts as `float`, and so on."""
    if isinstance(value, Numeric):
        return bool if value.is_boolean else float if value.is_float else int
    if isinstance(value, RecordValue):
        return complex if isinstance(value, ComplexValue) else class_of(value.record)
    return type(value.object) if isinstance(value, Static) else tuple if isinstance(value, Tuple) else object


def _is_instance(cx: TypingContext, value: FrontValue, classes: FrontValue) -> bool:
    if isinstance(classes, Tuple):
        return any(_is_instance(cx, value, each) for each in classes.items)
    if isinstance(classes, Static) and isinstance(classes.object, Scalar | Complex):
        own = value.type if isinstance(value, Number) else value.record if isinstance(value, ComplexValue) else None
        return own is classes.object and not getattr(value, "adapts", False)
    if isinstance(classes, Static) and isinstance(classes.object, type):
        return issubclass(_python_class(value), classes.object)
    raise cx.refuse("type-mismatch", f"`isinstance` needs a class or a tuple of classes, not {classes.describe()}")


def _type(cx: TypingContext, value: FrontValue) -> FrontValue:
    if isinstance(value, Number | ComplexValue) and not value.adapts:
        return Static(value.type if isinstance(value, Number) else value.record)
    if not isinstance(value, Numeric | RecordValue):
        raise cx.refuse("unsupported", f"`type` works on numbers and records, not on {value.describe()}")
    return Static(_python_class(value))


def _super(cx: TypingContext) -> FrontValue:
    frame = cx.frame
    parameters = parameters_of(frame.source.node)
    if (cls := cx.memory.captures.name(frame.definition, "__class__")) is MISSING or frame.around or not parameters:
        raise cx.refuse("unsupported", "`super()` works only in the body of a record's method")
    return Super(read(cx, parameters[0].arg), cls)


def _of_complex(name: str, cx: TypingContext, z: FrontValue) -> FrontValue:
    number = z if isinstance(z, ComplexValue) else numeric(cx, z, f"`cmath.{name}`")
    return call_complex(cx, name, as_complex(cx, number))


def _log(cx: TypingContext, z: FrontValue, base: FrontValue | None = None) -> FrontValue:
    natural = _of_complex("log", cx, z)
    return natural if base is None else call_complex(cx, "divide", natural, _of_complex("log", cx, base))


OBJECTS: dict[object, Implementation] = {
    isinstance: lambda cx, value, classes: Number(TRUE if _is_instance(cx, value, classes) else FALSE),
    type: _type,
    super: _super,
    **{getattr(cmath, name): partial(_of_complex, name) for name in _CMATH},
    cmath.log: _log,
    cmath.rect: lambda cx, r, phi: call_complex(cx, "rect", *(numeric(cx, x, "`cmath.rect`") for x in (r, phi))),
}
