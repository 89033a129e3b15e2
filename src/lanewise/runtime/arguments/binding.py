"""Checks a call's arguments against a signature. Nothing here writes, copies or converts an array.

The work is split so that most of it can be cached. `Binder.read` runs at every call, and makes a key of the arrays'
forms, the constants and the types. `Binder.bind` solves the sizes and does all the checks that depend only on that key,
so its `Binding` serves every call with the same key. `Binding.check_contents` runs at every call, and checks what the
key leaves out: addresses, scalars and indices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lanewise.devices.registry import DeviceId
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.types import Element, Path, Record, i64
from lanewise.language.signature import (
    ArrayType,
    ConstType,
    IndexType,
    Signature,
    SizeType,
    StaticType,
    bound_sizes,
    concrete_type,
    index_fields,
    root_name,
    size_names,
    variables_in,
    with_absent,
)
from lanewise.language.signature.flattening import flat_argument, flat_arrays, holds_arrays
from lanewise.language.signature.specialisation import ConstantArgument
from lanewise.logic.poly import Constraint
from lanewise.logic.tracing import Traced, greatest
from lanewise.runtime.arguments.aliasing import check_disjoint, check_no_self_overlap
from lanewise.runtime.arguments.batches import common_axes, merge_leading_axes
from lanewise.runtime.arguments.functions import static_argument
from lanewise.runtime.arguments.generics import bind_types
from lanewise.runtime.arguments.indices import check_index_array, index_converter, record_converter
from lanewise.runtime.arguments.matching import ArgumentMatcher
from lanewise.runtime.arguments.scalars import Converter, Leaves, converter, type_key, value_key
from lanewise.runtime.arguments.sizes import Extent, check_requirements, solve_sizes
from lanewise.runtime.arrays import view_of
from lanewise.runtime.arrays.elements import describe
from lanewise.runtime.arrays.outputs import form_for_output
from lanewise.runtime.arrays.views import DATA_OFFSET, Form, View, array_over, word_at
from lanewise.runtime.bounded import remember

_ndarray = np.ndarray


class BoundArray(NamedTuple):
    name: str
    position: int
    """Its index among all the parameters."""
    declared: ArrayType
    element: Element
    form: Form
    """A batch's axes are merged into one. For an `Out` that the call leaves out, it is the form to allocate."""
    is_given: bool
    shape: tuple[int, ...]
    """The shape that the caller sees, with a batch's axes unmerged."""


class OverlapCheck(NamedTuple):
    """Two arrays that must not overlap, as indices into `Binding.arrays`.

    Their byte ranges intersect if the distance between their addresses is strictly between `low` and `high`. Only then
    is the exact test needed.
    """

    written: int
    other: int
    low: int
    high: int
    may_alias: bool


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Binding:
    sizes: Mapping[str, int]
    types: Mapping[TypeVar, Element]
    constants: Mapping[str, ConstantArgument]
    arrays: tuple[BoundArray, ...]
    converters: tuple[tuple[int, Converter], ...]
    alignments: tuple[tuple[int, int], ...]
    pairs: tuple[OverlapCheck, ...]
    index_bounds: tuple[tuple[int, int, Path], ...]

    def check_contents(self, values: Sequence[Any], addresses: Sequence[int], owners: Sequence[Any]) -> Leaves:
        """Checks addresses, scalars and indices, and gives the scalars of the launch."""
        for which, alignment in self.alignments:
            if addresses[which] % alignment:
                raise _misaligned(self.arrays[which].name, alignment, f"address {addresses[which]:#x}")
        for written, other, low, high, may_alias in self.pairs:
            if low < (distance := addresses[other] - addresses[written]) < high:
                first, second = self.arrays[written], self.arrays[other]
                check_disjoint(first.name, first.form, second.name, second.form, distance, may_alias)
        scalars: Leaves = ()
        for position, convert in self.converters:
            scalars += convert(values[position])
        for which, bound, path in self.index_bounds:
            array = self.arrays[which]
            check_index_array(array.name, View(addresses[which], array.form, owners[which]), bound, path)
        return scalars

    def views(self, addresses: Sequence[int], owners: list[Any]) -> list[View]:
        """Makes views from the output of `Binder.read`. The axes of a batch are merged into one, in `owners` too."""
        for which, array in enumerate(self.arrays):
            if array.shape != array.form.shape and array.form.gpu is None:
                owners[which] = array_over(addresses[which], array.form, owners[which])
        return [View(*view) for view in zip(addresses, [array.form for array in self.arrays], owners, strict=True)]


class Binder:
    def __init__(
        self,
        signature: Signature,
        requires: Iterable[Constraint] = (),
        may_alias: Iterable[Collection[str]] = (),
        launch_sizes: Collection[str] = (),
    ) -> None:
        """`launch_sizes` are those that a call must tell, whichever optional arguments it leaves out."""
        self._matcher = ArgumentMatcher(signature)
        self._compound = {at: each for at, each in enumerate(signature.parameters) if holds_arrays(each.type)}
        signature = flat_arrays(signature)
        self._signature, self._launch_sizes = signature, launch_sizes
        self._optional = [
            (at, root_name(each.name)) for at, each in enumerate(signature.parameters) if each.is_optional
        ]
        self._cases: dict[Hashable, Binder] = {}
        self._parameters = signature.parameters
        self._requires = tuple(requires)
        self._may_alias = {frozenset(pair) for pair in may_alias}
        self._arrays: list[tuple[int, str, str]] = []
        self._keyed: list[tuple[int, Callable[[Any], Any]]] = []
        for position, parameter in enumerate(signature.parameters):
            if isinstance(parameter.type, ArrayType):
                self._arrays.append((position, parameter.name, parameter.type.mode))
            elif isinstance(parameter.type, ConstType | SizeType):
                self._keyed.append((position, value_key))
            elif isinstance(parameter.type, StaticType):
                self._keyed.append((position, partial(static_argument, parameter.name, parameter.type)))
            elif any(variables_in(parameter.type)):
                self._keyed.append((position, type_key))

    def case(self, absent: frozenset[str]) -> Binder:
        """The binder of the calls that give None for just these. Raises if such a call lacks a size."""
        if (found := self._cases.get(absent)) is not None:
            return found
        signature = with_absent(self._signature, absent)
        bound, needed = (
            bound_sizes(signature),
            {name for each in signature.parameters for name in size_names(each.type)},
        )
        for size in sorted(needed.union(self._launch_sizes) - bound):
            tellers = (
                each.name
                for each in self._parameters
                if root_name(each.name) in absent and size in size_names(each.type)
            )
            help = f"pass it, or add `count: lw.Size[{size}]`"
            raise ArgumentError(
                "unbound-size", next(tellers, min(absent, default=size)), f"an argument that tells {size}", "None", help
            )
        by_position = tuple(replace(each, keyword_only=False) for each in signature.parameters)
        requires = [required for required in self._requires if required.names <= bound]
        return remember(
            self._cases, absent, Binder(replace(signature, parameters=by_position), requires, self._may_alias)
        )

    def _absent(self, values: Sequence[Any]) -> frozenset[str]:
        return frozenset([name for position, name in self._optional if values[position] is None])

    def read(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Hashable, ...], Sequence[Any], list[int], list[Any]]:
        """Returns the key, which starts with the forms, all the values, and the arrays' addresses and owners."""
        values = args if len(args) == self._matcher.complete and not kwargs else self._matcher.arrange(args, kwargs)
        if self._compound:
            values = list(values)
            for at, parameter in reversed(self._compound.items()):
                values[at : at + 1] = flat_argument(parameter, values[at])
        if self._optional:
            forms, *rest = self.case(absent := self._absent(values)).read(tuple(values), {})
            return (*forms, absent), *rest  # type: ignore[return-value]
        key: list[Hashable] = []
        addresses: list[int] = []
        owners: list[Any] = []
        for position, name, mode in self._arrays:
            value = values[position]
            if type(value) is _ndarray:
                # This is `host_view`, inlined, since it takes most of the time of a small call.
                key.append((value.dtype, value.shape, value.strides, mode != "Array" and value.flags.writeable))
                addresses.append(word_at(id(value) + DATA_OFFSET).value)
                owners.append(value)
            elif value is None and mode != "Out":
                help = f"to make it optional, annotate it as `{self._parameters[position].type} | None`"
                raise ArgumentError("type-mismatch", name, "an array", "None", help)
            else:
                address, form, owner = (0, None, None) if value is None else view_of(name, value)
                key.append(form)
                addresses.append(address)
                owners.append(owner)
        for position, key_of in self._keyed:
            key.append(key_of(values[position]))
        return tuple(key), values, addresses, owners

    def bind(self, key: Sequence[Any], values: Sequence[Any]) -> Binding:
        """Takes the key and the values that `read` returned."""
        if self._optional:
            return self.case(self._absent(values)).bind(key, values)
        forms: dict[int, Form | None] = {}
        shapes: dict[int, tuple[int, ...]] = {}
        for (position, name, _), parts in zip(self._arrays, key, strict=False):
            forms[position] = form = parts and Form(*parts)
            if form is not None:
                shapes[position] = form.shape
                if isinstance(declared := self._parameters[position].type, ArrayType) and declared.is_batched:
                    forms[position] = merge_leading_axes(name, declared, form)
        arguments = [(each.name, each.type, forms.get(at, values[at])) for at, each in enumerate(self._parameters)]
        types = bind_types(argument for at, argument in enumerate(arguments) if forms.get(at, True) is not None)
        extents: list[Extent] = []
        for position, parameter in enumerate(self._parameters):
            if isinstance(parameter.type, ArrayType):
                extents += array_extents(parameter.name, parameter.type, forms[position], types)
            elif isinstance(parameter.type, SizeType):
                given: Any = values[position]
                value: Any = given if type(given) is Traced else int(converter(parameter.name, i64)(given)[0])
                extents.append(Extent(parameter.name, None, parameter.type.size, value))
        sizes = solve_sizes(extents)
        check_requirements(self._requires, sizes)
        arrays = self._bind_arrays(forms, shapes, types, sizes)
        constants: dict[str, ConstantArgument] = {}
        converters: list[tuple[int, Converter]] = []
        for position, parameter in enumerate(self._parameters):
            if isinstance(parameter.type, IndexType):
                bound = parameter.type.bound.evaluate(sizes)
                converters.append((position, index_converter(parameter.name, bound, parameter.type.scalar)))
            elif isinstance(parameter.type, StaticType):
                constants[parameter.name] = static_argument(parameter.name, parameter.type, values[position])
            elif isinstance(parameter.type, Record) and parameter.type.bounds:
                converters.append((position, record_converter(parameter.name, parameter.type, sizes)))
            elif (data := concrete_type(parameter.type, types)) is None:
                continue
            elif isinstance(parameter.type, ConstType):
                constants[parameter.name] = converter(parameter.name, data)(values[position])
            else:
                converters.append((position, converter(parameter.name, data)))
        present = [(which, array) for which, array in enumerate(arrays) if array.is_given and array.form.count]
        alignments = tuple((which, array.element.alignment) for which, array in present)
        bounds = tuple(
            (which, bound.evaluate(sizes), path)
            for which, array in present
            for path, bound in index_fields(array.declared)
        )
        return Binding(sizes, types, constants, arrays, tuple(converters), alignments, self._pairs(present), bounds)

    def _bind_arrays(
        self,
        forms: Mapping[int, Form | None],
        shapes: Mapping[int, tuple[int, ...]],
        types: Mapping[TypeVar, Element],
        sizes: Mapping[str, int],
    ) -> tuple[BoundArray, ...]:
        given = [form for form in forms.values() if form is not None]
        gpu = next((form.gpu for form in given if form.gpu is not None), None)
        declarations = {at: each.type for at, each in enumerate(self._parameters) if isinstance(each.type, ArrayType)}
        batched = (at for at, declared in declarations.items() if declared.is_batched and at in shapes)
        batches = common_axes((self._parameters[at].name, declarations[at], shapes[at]) for at in batched)
        arrays = []
        for position, declared in declarations.items():
            name, form = self._parameters[position].name, forms[position]
            element = types[declared.element] if isinstance(declared.element, TypeVar) else declared.element
            shape = tuple(extent.evaluate(sizes) for extent in declared.shape)
            if greatest(math.prod(shape), *shape) >= SIZE_LIMIT:
                raise ArgumentError("size-mismatch", name, "fewer than 2^48 elements", f"shape {shape}")
            if form is None:
                leading = batches.get(declared.shape[0], shape[:1]) if declared.is_batched else shape[:1]
                form, shape = form_for_output(element.dtype, shape, given), (*leading, *shape[1:])
            else:
                _check_memory(name, form, element, gpu, is_written=declared.mode != "Array")
            is_given = position in shapes
            arrays.append(BoundArray(name, position, declared, element, form, is_given, shapes.get(position, shape)))
        return tuple(arrays)

    def _pairs(self, present: Iterable[tuple[int, BoundArray]]) -> tuple[OverlapCheck, ...]:
        pairs = []
        for one, another in combinations(present, 2):
            is_only_read = another[1].declared.mode == "Array"
            (written, first), (other, second) = (one, another) if is_only_read else (another, one)
            if first.declared.mode != "Array" and first.form.gpu == second.form.gpu:
                (start, stop), (other_start, other_stop) = first.form.reach, second.form.reach
                may_alias = {first.name, second.name} in self._may_alias
                pairs.append(OverlapCheck(written, other, start - other_stop, stop - other_start, may_alias))
        return tuple(pairs)


def array_extents(name: str, declared: ArrayType, form: Form | None, types: Mapping[TypeVar, Element]) -> list[Extent]:
    """Checks an array's element type and rank, and pairs each declared extent with the actual one."""
    element = types.get(declared.element) if isinstance(declared.element, TypeVar) else declared.element
    if element is None:
        raise ArgumentError("type-mismatch", name, f"an argument that tells the type of {declared}", "none")
    if form is not None and form.dtype != element.dtype:
        spelling = f"{element}.dtype" if element.dtype.names else repr(element.dtype.name)
        help = f"arrays are never converted: make it with `dtype={spelling}`, or use `.astype({spelling})`"
        raise ArgumentError("type-mismatch", name, f"an array of {element}", describe(form.dtype), help)
    rank = len(declared.shape)
    if form is not None and len(form.shape) != rank:
        raise ArgumentError("size-mismatch", name, f"the {rank}-dimensional {declared}", f"shape {form.shape}")
    return [
        Extent(name, axis if rank > 1 else None, extent, form.shape[axis] if form else None)
        for axis, extent in enumerate(declared.shape)
    ]


def _check_memory(name: str, form: Form, element: Element, gpu: DeviceId | None, *, is_written: bool) -> None:
    if form.gpu not in (None, gpu):
        raise ArgumentError("device-mismatch", name, f"an array on {gpu}", f"one on {form.gpu}")
    if any(step % element.alignment for step in form.steps):
        raise _misaligned(name, element.alignment, f"strides {form.strides}")
    if is_written:
        if not form.writable:
            help = "JAX's arrays never change: make it an `Out`, and leave it out of the call" * (form.kind == "jax")
            raise ArgumentError("read-only-argument", name, "an array that can be written", "a read-only one", help)
        check_no_self_overlap(name, form)


def _misaligned(name: str, alignment: int, got: str) -> ArgumentError:
    help = "arrays are never copied: pass a `.copy()`"
    return ArgumentError("type-mismatch", name, f"elements aligned to {alignment} bytes", got, help)
