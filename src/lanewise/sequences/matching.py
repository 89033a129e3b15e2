"""Matches one step's arguments to its parameters: finds its types and sizes, and what is left to check at run time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lanewise.definitions.function_arguments import compiled_function
from lanewise.diagnostics.diagnostic import Note, diagnose
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.numbers.conversions import widens
from lanewise.ir.types import DataType, Element, Scalar, TupleType, i64
from lanewise.language import signature as s
from lanewise.language.definition import Func
from lanewise.language.parts import Compound, flat_types, flat_values, part_names
from lanewise.logic.poly import Constraint, Poly
from lanewise.runtime.elements import describe
from lanewise.runtime.generics import bind_types, data_type
from lanewise.runtime.scalars import Leaves, brief, converter
from lanewise.runtime.views import host_view


class Slot(NamedTuple):
    """One array, or one piece of plain data, of a buffer. Its sizes are in the sequence's own names."""

    name: str
    type: s.ArrayType | DataType
    origin: Span


class Property(NamedTuple):
    value: Any


class Extent(NamedTuple):
    what: str
    declared: Poly
    found: Poly
    origin: Span | None
    """None if it is a number that comes from a property or from the data, and not from a type."""


def refusal(code: str, span: Span, message: str, help: str = "", *notes: Note) -> CompileError:
    return CompileError([diagnose(code, span, message, help=help, notes=notes)])


def slots_of(name: str, declared: s.ParameterType, origin: Span) -> list[Slot]:
    return [Slot(part, kind, origin) for part, kind in flat_types(name, declared)]  # type: ignore[arg-type]


def spelt(declared: s.ParameterType) -> str:
    if isinstance(declared, s.SizeType | s.IndexType):
        return "an integer"
    if isinstance(declared, s.TupleOf):
        return f"`tuple[{', '.join(spelt(item).strip('`') for item in declared.items)}]`"
    return f"`{getattr(declared, '__name__', getattr(declared, 'value', declared))}`"


class Match:
    """Raises `CompileError` at the step."""

    def __init__(self, step: str, span: Span) -> None:
        self.step, self.span = step, span
        self.sources: dict[str, Slot | Property] = {}
        """For each flat parameter, but for the `Out`s."""
        self.types: dict[TypeVar, Element] = {}
        self.sizes: dict[str, Poly] = {}
        self.constants: dict[str, Leaves] = {}
        self.demands: list[tuple[str, str, Constraint]] = []
        """What only a run can tell: a code, whose it is, and what must hold."""
        self.singles: dict[Slot, Slot] = {}
        """The arrays of one element that stand for a scalar, each with that scalar."""
        self._declared: dict[str, s.ParameterType] = {}

    def wire(self, name: str, declared: s.ParameterType, buffer: str, found: s.ParameterType, origin: Span) -> None:
        if isinstance(declared, s.AnyType) and isinstance(found, Compound):
            raise self._mismatch(name, "annotated, to take a buffer of several parts", buffer, found, origin)
        if not isinstance(declared, Compound):
            if isinstance(found, Compound):
                raise self._mismatch(name, spelt(declared), buffer, found, origin)
            (slot,) = slots_of(buffer, found, origin)
            wants_scalar = not isinstance(declared, s.ArrayType | s.AnyType)
            if wants_scalar and isinstance(found, s.ArrayType) and found.shape == (Poly.of(1),):
                # That is how a kernel produces a scalar.
                self.singles[slot] = Slot(f"{buffer}[0]", self.element(found), origin)
                slot = self.singles[slot]
            self._declared[name], self.sources[name] = declared, slot
            return
        if (
            type(found) is not type(declared)
            or not isinstance(found, Compound)
            or len(found.items) != len(declared.items)
        ):
            raise self._mismatch(name, spelt(declared), buffer, found, origin)
        for parts in zip(
            part_names(name, declared), declared.items, part_names(buffer, found), found.items, strict=True
        ):
            self.wire(*parts, origin)

    def give(self, name: str, declared: s.ParameterType, value: Any) -> None:
        try:
            for (part, kind), piece in zip(flat_types(name, declared), flat_values(name, declared, value), strict=True):
                self._declared[part], self.sources[part] = kind, Property(piece)
        except ArgumentError as error:
            raise self._bad_property(error) from None

    def _mismatch(self, name: str, wanted: str, buffer: str, found: s.ParameterType, origin: Span) -> CompileError:
        message = f"`{name}` of `{self.step}` must be {wanted}, but the buffer `{buffer}` is {spelt(found)}"
        return refusal("type-mismatch", self.span, message, "", Note(origin, f"`{buffer}` comes from here"))

    def _bad_property(self, error: ArgumentError) -> CompileError:
        message = f"`{error.parameter}` of `{self.step}`: expected {error.expected}, got {error.got}"
        return refusal(error.code, self.span, message)

    def settle(self, takes_functions: bool) -> None:
        """Once every parameter has been wired or given."""
        try:
            self._bind_types()
            extents = [extent for name, source in self.sources.items() for extent in self._extents(name, source)]
            for name, source in self.sources.items():
                if takes_functions and isinstance(self._declared[name], s.AnyType):
                    value = source.value if isinstance(source, Property) else source.name
                    # A step keeps its function, and so follows the variables that the function captured.
                    self.sources[name] = Property(compiled_function(name, value, lambda plain: Func(plain, {})))
        except ArgumentError as error:
            raise self._bad_property(error) from None
        self._bind_sizes(extents)

    def _bind_types(self) -> None:
        def sample(source: Slot | Property) -> Any:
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

    def _extents(self, name: str, source: Slot | Property) -> Iterator[Extent]:
        """Checks the type on the way."""
        declared = self._declared[name]
        data = i64 if isinstance(declared, s.SizeType | s.IndexType) else data_type(declared, self.types)
        if isinstance(source, Slot):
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
                raise self._mismatch(name, spelt(declared), source.name, found, source.origin)
            if isinstance(declared, s.SizeType):
                yield Extent(name, declared.size, Poly.of(scalar_size(source.name)), None)
            elif isinstance(declared, s.ArrayType) and isinstance(found, s.ArrayType):
                yield from (
                    Extent(name, *pair, source.origin) for pair in zip(declared.shape, found.shape, strict=True)
                )
        elif isinstance(declared, s.ArrayType):
            array, element = source.value, self.element(declared)
            if not isinstance(array, np.ndarray) or array.dtype != element.dtype or array.ndim != len(declared.shape):
                got = f"{describe(array.dtype)}{list(array.shape)}" if isinstance(array, np.ndarray) else brief(array)
                raise ArgumentError("type-mismatch", name, f"a buffer's name, or an array for {declared}", got)
            for extent, found_size in zip(declared.shape, array.shape, strict=True):
                yield Extent(name, extent, Poly.of(found_size), None)
        elif data is not None:
            leaves = converter(name, data)(source.value)
            if isinstance(declared, s.ConstType):
                self.constants[name] = leaves
            elif isinstance(declared, s.SizeType):
                yield Extent(name, declared.size, Poly.of(int(leaves[0])), None)

    def _bind_sizes(self, extents: list[Extent]) -> None:
        """Sizes from types bind names first, so that those flow on to the step's results."""
        for wanted in ([each for each in extents if each.origin], extents):
            for k, name in s.solving_order(dict(enumerate(each.declared for each in wanted)), frozenset(self.sizes)):
                slope, offset = (part.substitute(self.sizes) for part in wanted[k].declared.linear_in(name) or ())
                self.sizes[name] = (wanted[k].found - offset) // slope
                self.demand_size(wanted[k].what, self.sizes[name], is_data=wanted[k].origin is None)
        for what, declared, found, origin in extents:
            expected = self.resolved(declared)
            if (difference := (expected - found).constant) == 0:
                continue
            if origin is None and difference is None:
                self.demands.append(("size-mismatch", what, Constraint(found, "==", expected, f"size {declared}")))
                continue
            binders = [each for each in extents if each.origin and each.declared.names & declared.names]
            notes = [
                Note(each.origin, f"`{each.what}` gets size `{each.found}` from here")
                for each in binders
                if each.origin
            ]
            wanted_size = f"`{declared}`" + (f", which here is `{expected}`" if expected != declared else "")
            message = f"`{what}` of `{self.step}` must have size {wanted_size}, but it has size `{found}`"
            help = "if they are always equal, give them one name, or put an array function with `lw.coerce` between"
            raise refusal("size-mismatch", self.span, message, help, *notes)

    def resolved(self, declared: Poly, unknown: Mapping[str, Poly] | None = None) -> Poly:
        sizes = {**self.sizes, **(unknown or {})}
        if unbound := sorted(declared.names - sizes.keys()):
            help = "give it by an `lw.Size` parameter, or declare it in a result as `lw.some(...)`"
            raise refusal(
                "unbound-size", self.span, f"no argument of `{self.step}` tells the size `{unbound[0]}`", help
            )
        return declared.substitute(sizes)

    def demand_size(self, what: str, size: Poly, *, is_data: bool = False) -> None:
        if is_data or any(coefficient < 0 for _, coefficient in size.terms):
            self.demand("size-mismatch", what, Constraint(size, ">=", Poly.of(0), "a size that is not negative"))

    def demand(self, code: str, what: str, constraint: Constraint) -> None:
        if constraint.names:
            self.demands += [(code, what, constraint)] * all(constraint != each for _, _, each in self.demands)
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
        data = i64 if isinstance(declared, s.SizeType | s.IndexType) else data_type(declared, self.types)
        if data is None:
            message = f"`{self.step}` does not declare the type of what it returns, so `{name}` has none"
            raise refusal("type-mismatch", self.span, message, "annotate its result, as in `-> Array[f32, n]`")
        return data


def scalar_size(slot: str) -> str:
    """The name of the size that an integer buffer sets."""
    return f"value of {slot}"


def _zero(data: DataType) -> Any:
    return tuple(map(_zero, data.items)) if isinstance(data, TupleType) else np.zeros((), data.dtype)[()]


def _converts(found: s.ParameterType, wanted: DataType | None, is_size: bool) -> bool:
    if isinstance(found, Scalar) and isinstance(wanted, Scalar):
        return found.is_integer if is_size else widens(found, wanted)
    if isinstance(found, TupleType) and isinstance(wanted, TupleType) and len(found.items) == len(wanted.items):
        return all(_converts(*pair, False) for pair in zip(found.items, wanted.items, strict=True))
    return isinstance(found, Element) and isinstance(wanted, Element) and found.dtype == wanted.dtype
