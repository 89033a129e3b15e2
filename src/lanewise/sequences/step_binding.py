"""Binds one step's arguments to its parameters: infers its types and sizes, and lists what to check at run time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lanewise.diagnostics.diagnostic import Note, diagnose
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.numbers.conversions import widens
from lanewise.ir.types import DataType, Element, Scalar, TupleType
from lanewise.language import signature as s
from lanewise.language.definition import Func
from lanewise.language.signature.flattening import Compound, flat_types, flat_values, part_names
from lanewise.language.signature.specialisation import ConstantArgument
from lanewise.logic.poly import Constraint, Poly
from lanewise.runtime.arguments.functions import compiled_function, static_argument
from lanewise.runtime.arguments.generics import bind_types
from lanewise.runtime.arguments.scalars import brief, converter
from lanewise.runtime.arrays.elements import describe
from lanewise.runtime.arrays.views import host_view


class BufferPart(NamedTuple):
    """One array or one plain value within a buffer. Its sizes use the sequence's names, not the step's."""

    name: str
    type: s.ArrayType | DataType
    origin: Span


class Property(NamedTuple):
    """An argument that the step gives by value."""

    value: Any


class SizeEquation(NamedTuple):
    """The size that a parameter declares for an axis, and the size that its argument has."""

    what: str
    declared: Poly
    found: Poly
    origin: Span | None
    """Where the buffer's type comes from. None if `found` comes from a property or from the data."""


def refusal(code: str, span: Span, message: str, help: str = "", *notes: Note) -> CompileError:
    return CompileError([diagnose(code, span, message, help=help, notes=notes)])


def parts_of(name: str, declared: s.ParameterType, origin: Span) -> list[BufferPart]:
    return [BufferPart(part, kind, origin) for part, kind in flat_types(name, declared)]  # type: ignore[arg-type]


def describe_type(declared: s.ParameterType) -> str:
    if isinstance(declared, s.SizeType | s.IndexType):
        return "an integer"
    if isinstance(declared, s.TupleOf):
        return f"`tuple[{', '.join(describe_type(item).strip('`') for item in declared.items)}]`"
    return f"`{getattr(declared, '__name__', getattr(declared, 'value', declared))}`"


class StepBinding:
    """The arguments of one step. Call `wire` or `give` for each parameter, and then `solve`.

    Its methods raise `CompileError`, located at the step.
    """

    def __init__(self, step: str, span: Span) -> None:
        self.step, self.span = step, span
        self.sources: dict[str, BufferPart | Property] = {}
        """The argument for each flattened parameter, apart from the `Out`s."""
        self.types: dict[TypeVar, Element] = {}
        self.sizes: dict[str, Poly] = {}
        self.constants: dict[str, ConstantArgument] = {}
        self.runtime_checks: list[tuple[str, str, Constraint]] = []
        """The constraints that only a run can decide, each after its error code and the name that an error blames."""
        self.scalar_reads: dict[BufferPart, BufferPart] = {}
        """The arrays of one element that are wired to a scalar parameter, each with the scalar that is read from it."""
        self._declared: dict[str, s.ParameterType] = {}

    def wire(self, name: str, declared: s.ParameterType, buffer: str, found: s.ParameterType, origin: Span) -> None:
        """Binds a parameter to a buffer, part by part."""
        if isinstance(declared, s.AnyType) and isinstance(found, Compound):
            raise self._mismatch(name, "annotated, to take a buffer of several parts", buffer, found, origin)
        if not isinstance(declared, Compound):
            if isinstance(found, Compound):
                raise self._mismatch(name, describe_type(declared), buffer, found, origin)
            (part,) = parts_of(buffer, found, origin)
            wants_scalar = not isinstance(declared, s.ArrayType | s.AnyType)
            if wants_scalar and isinstance(found, s.ArrayType) and found.shape == (Poly.of(1),):
                # A kernel returns nothing, so an array of one element is its only way to produce a scalar.
                self.scalar_reads[part] = BufferPart(f"{buffer}[0]", self.element(found), origin)
                part = self.scalar_reads[part]
            self._declared[name], self.sources[name] = declared, part
            return
        if (
            not isinstance(found, Compound)
            or type(found) is not type(declared)
            or len(found.items) != len(declared.items)
        ):
            raise self._mismatch(name, describe_type(declared), buffer, found, origin)
        names, buffers = part_names(name, declared), part_names(buffer, found)
        for parts in zip(names, declared.items, buffers, found.items, strict=True):
            self.wire(*parts, origin)

    def give(self, name: str, declared: s.ParameterType, value: Any) -> None:
        """Binds a parameter to a property."""
        try:
            for (part, kind), piece in zip(flat_types(name, declared), flat_values(name, declared, value), strict=True):
                self._declared[part], self.sources[part] = kind, Property(piece)
        except ArgumentError as error:
            raise self._bad_property(error) from None

    def _mismatch(self, name: str, wanted: str, buffer: str, found: s.ParameterType, origin: Span) -> CompileError:
        message = f"`{name}` of `{self.step}` must be {wanted}, but the buffer `{buffer}` is {describe_type(found)}"
        return refusal("type-mismatch", self.span, message, "", Note(origin, f"`{buffer}` comes from here"))

    def _bad_property(self, error: ArgumentError) -> CompileError:
        message = f"`{error.parameter}` of `{self.step}`: expected {error.expected}, got {error.got}"
        return refusal(error.code, self.span, message)

    def solve(self, takes_functions: bool) -> None:
        """Infers the type variables and the sizes, and checks every argument against them."""
        try:
            self._bind_types()
            extents = [extent for name, source in self.sources.items() for extent in self._equations(name, source)]
            for name, source in self.sources.items():
                if takes_functions and isinstance(self._declared[name], s.AnyType):
                    value = source.value if isinstance(source, Property) else source.name
                    # The step keeps this `Func`, so it notices when a variable that the function captured changes.
                    self.sources[name] = Property(compiled_function(name, value, lambda plain: Func(plain, {})))
        except ArgumentError as error:
            raise self._bad_property(error) from None
        self._bind_sizes(extents)

    def _bind_types(self) -> None:
        def sample(source: BufferPart | Property) -> Any:
            if isinstance(source, Property):
                return host_view(source.value).form if isinstance(source.value, np.ndarray) else source.value
            if isinstance(source.type, s.ArrayType):
                return host_view(np.empty(0, self.element(source.type).dtype)).form
            return _zero(source.type)

        self.types = bind_types((name, self._declared[name], sample(it)) for name, it in self.sources.items())

    def element(self, declared: s.ArrayType) -> Element:
        if not isinstance(declared.element, TypeVar):
            return declared.element
        if declared.element not in self.types:
            raise refusal("type-mismatch", self.span, f"no argument of `{self.step}` tells the type of `{declared}`")
        return self.types[declared.element]

    def _equations(self, name: str, source: BufferPart | Property) -> Iterator[SizeEquation]:
        """Checks an argument's type, and gives the equations that its sizes must satisfy."""
        declared = self._declared[name]
        data = s.passed_type(declared, self.types)
        if isinstance(source, BufferPart):
            found = source.type
            if isinstance(declared, s.ConstType):
                message = f"`{name}` of `{self.step}` is an `lw.Const`, so it needs a property and not a buffer"
                raise refusal("type-mismatch", self.span, message)
            if isinstance(declared, s.ArrayType) and isinstance(found, s.ArrayType):
                fits = self.element(found).dtype == self.element(declared).dtype
                fits &= len(found.shape) == len(declared.shape)
            else:
                fits = isinstance(declared, s.AnyType) or _converts(found, data, isinstance(declared, s.SizeType))
            if not fits:
                raise self._mismatch(name, describe_type(declared), source.name, found, source.origin)
            if isinstance(declared, s.SizeType):
                yield SizeEquation(name, declared.size, Poly.of(scalar_size(source.name)), None)
            elif isinstance(declared, s.ArrayType) and isinstance(found, s.ArrayType):
                for extents in zip(declared.shape, found.shape, strict=True):
                    yield SizeEquation(name, *extents, source.origin)
        elif isinstance(declared, s.ArrayType):
            array, element = source.value, self.element(declared)
            if not isinstance(array, np.ndarray) or array.dtype != element.dtype or array.ndim != len(declared.shape):
                got = f"{describe(array.dtype)}{list(array.shape)}" if isinstance(array, np.ndarray) else brief(array)
                raise ArgumentError("type-mismatch", name, f"a buffer's name, or an array for {declared}", got)
            for extent, found_size in zip(declared.shape, array.shape, strict=True):
                yield SizeEquation(name, extent, Poly.of(found_size), None)
        elif isinstance(declared, s.StaticType):
            self.constants[name] = static_argument(name, declared, source.value, lambda plain: Func(plain, {}))
        elif data is not None:
            leaves = converter(name, data)(source.value)
            if isinstance(declared, s.ConstType):
                self.constants[name] = leaves
            elif isinstance(declared, s.SizeType):
                yield SizeEquation(name, declared.size, Poly.of(int(leaves[0])), None)

    def _bind_sizes(self, extents: list[SizeEquation]) -> None:
        """Solves the equations. Those from buffers' types go first, so that the results get the same size names."""
        for wanted in ([each for each in extents if each.origin], extents):
            for k, name in s.solving_order(dict(enumerate(each.declared for each in wanted)), frozenset(self.sizes)):
                slope, offset = (part.substitute(self.sizes) for part in wanted[k].declared.linear_in(name) or ())
                self.sizes[name] = (wanted[k].found - offset) // slope
                self.require_size(wanted[k].what, self.sizes[name], is_data=wanted[k].origin is None)
        for what, declared, found, origin in extents:
            expected = self.resolved(declared)
            if (difference := (expected - found).constant) == 0:
                continue
            if origin is None and difference is None:
                constraint = Constraint(found, "==", expected, f"size {declared}")
                self.runtime_checks.append(("size-mismatch", what, constraint))
                continue
            binders = (each for each in extents if each.declared.names & declared.names)
            notes = [Note(it.origin, f"`{it.what}` gets size `{it.found}` from here") for it in binders if it.origin]
            wanted_size = f"`{declared}`" + (f", which here is `{expected}`" if expected != declared else "")
            message = f"`{what}` of `{self.step}` must have size {wanted_size}, but it has size `{found}`"
            help = "if they are always equal, give them one name, or put an array function with `lw.coerce` between"
            raise refusal("size-mismatch", self.span, message, help, *notes)

    def resolved(self, declared: Poly, unknown: Mapping[str, Poly] | None = None) -> Poly:
        """A size of the step's signature, in the sequence's names."""
        sizes = {**self.sizes, **(unknown or {})}
        if unbound := sorted(declared.names - sizes.keys()):
            help = "give it by an `lw.Size` parameter, or declare it in a result as `lw.some(...)`"
            message = f"no argument of `{self.step}` tells the size `{unbound[0]}`"
            raise refusal("unbound-size", self.span, message, help)
        return declared.substitute(sizes)

    def require_size(self, what: str, size: Poly, *, is_data: bool = False) -> None:
        if is_data or "-" in str(size):
            self.require("size-mismatch", what, Constraint(size, ">=", Poly.of(0), "a size that is not negative"))

    def require(self, code: str, what: str, constraint: Constraint) -> None:
        """Decides a constraint now if it is constant, and else leaves it for run time."""
        if constraint.names:
            if all(constraint != each for _, _, each in self.runtime_checks):
                self.runtime_checks.append((code, what, constraint))
        elif not constraint.holds({}):
            raise refusal(code, self.span, f"`{what}` of `{self.step}` needs {constraint}, which fails here")

    def produced(self, name: str, declared: s.ParameterType, unknown: Mapping[str, Poly]) -> s.ParameterType:
        """The type of a buffer that the step fills."""
        if isinstance(declared, Compound):
            items: Any = tuple(self.produced(name, item, unknown) for item in declared.items)
            return replace(declared, items=items)
        if isinstance(declared, s.ArrayType):
            shape = tuple(self.resolved(extent, unknown) for extent in declared.shape)
            return s.ArrayType("Array", self.element(declared), shape, None, declared.is_batched)
        data = s.passed_type(declared, self.types)
        if data is None:
            message = f"`{self.step}` does not declare the type of what it returns, so `{name}` has none"
            raise refusal("type-mismatch", self.span, message, "annotate its result, as in `-> Array[f32, n]`")
        return data


def scalar_size(part: str) -> str:
    """The name of the size that an integer buffer sets."""
    return f"value of {part}"


def _zero(data: DataType) -> Any:
    return tuple(map(_zero, data.items)) if isinstance(data, TupleType) else np.zeros((), data.dtype)[()]


def _converts(found: s.ParameterType, wanted: DataType | None, is_size: bool) -> bool:
    if isinstance(found, Scalar) and isinstance(wanted, Scalar):
        return found.is_integer if is_size else widens(found, wanted)
    if isinstance(found, TupleType) and isinstance(wanted, TupleType) and len(found.items) == len(wanted.items):
        return all(_converts(*pair, False) for pair in zip(found.items, wanted.items, strict=True))
    return isinstance(found, Element) and isinstance(wanted, Element) and found.dtype == wanted.dtype
