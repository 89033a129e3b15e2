"""Checks arrays, and the tuples and records that hold them, against type annotations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.arrays.combinators.maps import elementwise
from lanewise.frontend.python.arrays.combinators.views import resized, unzip, zipped
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import (
    COERCE_HELP,
    are_equal,
    as_size,
    assume_size,
    opaque_size,
    origins_of,
    shown,
)
from lanewise.frontend.python.arrays.core.tabulate import recast
from lanewise.frontend.python.arrays.core.values import ArrayValue, element_of, map_sample
from lanewise.frontend.python.arrays.records import with_whole_arrays
from lanewise.frontend.python.core.sizes import compute_size, equal_sizes, resolve_size, visible_sizes
from lanewise.frontend.python.core.values import FrontValue, Number, Tuple
from lanewise.frontend.python.types.annotations import RESULT, conform
from lanewise.frontend.python.types.data import data_type, has_arrays
from lanewise.frontend.python.types.indices import numbers_at
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir.types import Scalar, TupleType, bounds_of
from lanewise.ir.values import Operand
from lanewise.language import signature as s
from lanewise.language.sizes import UNKNOWN


def pairs_in(
    cx: ArrayContext, declared: s.ParameterType, value: FrontValue
) -> Iterator[tuple[s.ParameterType, FrontValue]]:
    """Pairs each leaf of the declared type with its part of `value`.

    A value whose structure differs from the type's is not taken apart.
    """
    parts: Sequence[FrontValue] = ()
    is_zipped = isinstance(value, ArrayValue) and isinstance(value.innermost, Tuple)
    if isinstance(declared, s.ZippedType | s.TupleOf) and is_zipped:
        parts = unzip(cx, value).items
    elif isinstance(declared, s.BundleType | s.TupleOf):
        parts = value.parts
    if isinstance(declared, s.ZippedType | s.BundleType | s.TupleOf) and len(parts) == len(declared.items):
        for item, part in zip(declared.items, parts, strict=True):
            yield from pairs_in(cx, item, part)
    else:
        yield declared, value


def binding_parts(
    cx: ArrayContext, given: Sequence[tuple[s.Parameter, FrontValue]]
) -> list[tuple[s.Parameter, FrontValue]]:
    """Splits compound arguments into their leaves, from which generic sizes and types are then inferred."""
    return [
        (replace(parameter, name=f"{parameter.name}[{k}]" if k else parameter.name, type=declared), part)
        for parameter, value in given
        for k, (declared, part) in enumerate(pairs_in(cx, parameter.type, value))
    ]


def conformed(
    cx: ArrayContext, value: FrontValue, wanted: s.ParameterType, what: str, where: Span | None
) -> FrontValue | None:
    """Checks and converts `value` to `wanted`. Gives None if the rules for kernels apply instead."""
    if isinstance(wanted, s.TupleOf) and isinstance(value, ArrayValue) and isinstance(value.innermost, Tuple):
        return conform(cx, unzip(cx, value), wanted, what, where)
    if (
        isinstance(wanted, s.BundleType)
        and has_arrays(value)
        and any(isinstance(it, Tuple | ArrayView) for it in value.parts)
    ):
        return conform(cx, with_whole_arrays(cx, value), wanted, what, where)
    if any(name.startswith(UNKNOWN) for name in s.size_names(wanted) - cx.frame.sizes.keys()):
        return _with_unknown_sizes(cx, value, wanted, what)
    match wanted, value:
        case s.ArrayType(), ArrayValue():
            return _array(cx, value, wanted, what, where)
        case s.ZippedType(items, rank), ArrayValue(innermost=Tuple() as like) if len(like.items) == len(items):
            parts = (conform(cx, *pair, what, where) for pair in zip(unzip(cx, value).items, items, strict=True))
            return zipped(cx, [part for part in parts if isinstance(part, ArrayValue)], rank)
    return None


def _with_unknown_sizes(cx: ArrayContext, value: FrontValue, wanted: s.ParameterType, what: str) -> FrontValue:
    """Checks a result whose type has `lw.some(k)`.

    Each such `k` is solved from the actual shape. The caller then gets a fresh name for it, so it can rely on nothing
    that the annotation does not say.
    """
    frame, outer = cx.frame, cx.frame.sizes
    with frame.overriding(sizes=dict(outer)):
        hidden: dict[str, Operand] = {}
        axes = [
            axis
            for declared, part in pairs_in(cx, wanted, value)
            if isinstance(declared, s.ArrayType) and isinstance(part, ArrayValue)
            for axis in zip(declared.shape, part.shape, strict=False)
        ]
        for extent, length in sorted(axes, key=lambda axis: axis[0].name is None):
            for unknown in sorted(name for name in extent.names - hidden.keys() if name.startswith(UNKNOWN)):
                name, line = unknown.removeprefix(UNKNOWN), extent.linear_in(unknown)
                if line is None or line[0].constant != 1 or line[1].names - frame.sizes.keys():
                    continue
                if extent.name is None:
                    length = as_size(cx, cx.prim("sub", length, compute_size(cx, line[1], frame.sizes)), f"`{name}`")
                size = opaque_size(cx, length, f"the `{name}` of this result")
                for spelling in {unknown, name} - outer.keys():
                    frame.sizes[spelling], hidden[spelling] = length, size
        if open_names := [name for name in s.size_names(wanted) - frame.sizes.keys() if name.startswith(UNKNOWN)]:
            rank = len(value.shape) if isinstance(value, ArrayValue) else None
            if isinstance(wanted, s.ArrayType) and rank == len(wanted.shape):
                message = f"`lw.some({open_names[0].removeprefix(UNKNOWN)})` must be an axis's size, less a known one"
                raise cx.refuse("unbound-size", message)
            raise cx.refuse("type-mismatch", f"{what} does not have the declared form: this is {value.describe()}")
        checked = conform(cx, value, wanted, what)
        return _hiding(cx, checked, wanted, visible_sizes(frame) | hidden, frozenset(hidden))


def _hiding(
    cx: ArrayContext, value: FrontValue, declared: s.ParameterType, sizes: Mapping[str, Operand], hidden: frozenset[str]
) -> FrontValue:
    """Rewrites the lengths and index bounds of `value` in terms of the fresh sizes named in `hidden`."""
    if isinstance(value, ArrayValue) and isinstance(declared, s.ArrayType | s.ZippedType):
        while isinstance(declared, s.ZippedType):
            declared = declared.items[0]
        lengths = list(value.shape)
        for axis, extent in enumerate(declared.shape):
            if extent.names & hidden:
                size = compute_size(cx, extent, sizes)
                lengths[axis] = size if size in cx.naturals else assume_size(cx, size, value.shape[axis])
        array = resized(cx, value, lengths)
        if (bound := declared.index_bound) is None or not bound.names & hidden or isinstance(array.innermost, Tuple):
            return array
        renamed = resolve_size(cx, bound, sizes)
        indices: FrontValue = recast(cx, array, map_sample(array, lambda like: replace(like, index_bound=renamed)))
        return indices
    if isinstance(value, Number) and isinstance(declared, s.IndexType):
        return replace(value, index_bound=resolve_size(cx, declared.bound, sizes))
    if isinstance(declared, s.TupleOf | s.BundleType):
        pairs = zip(value.parts, declared.items, strict=True)
        return value.with_parts(_hiding(cx, *pair, sizes, hidden) for pair in pairs)
    return value


def _array(cx: ArrayContext, array: ArrayValue, wanted: s.ArrayType, what: str, where: Span | None) -> FrontValue:
    notes = [Note(where, "declared here")] if where else []
    if wanted.mode != "Array":
        message = f"{what} is written, but the arrays of an array function never change"
        raise cx.refuse("write-to-input", message, "return a new array", notes)
    if len(wanted.shape) != len(array.shape) or isinstance(array.innermost, Tuple):
        raise cx.refuse("type-mismatch", f"{what} must be `{wanted}`, but this is {array.describe()}")
    sizes = visible_sizes(cx.frame)
    if what is RESULT and (unbound := sorted(s.size_names(wanted) - sizes.keys())):
        message = f"no parameter of this function gives the size `{unbound[0]}` a value"
        help = f"if only the data tells it, declare it as `lw.some({unbound[0]})`"
        raise cx.refuse("unbound-size", message, help, notes)
    for axis, (extent, found) in enumerate(zip(wanted.shape, array.shape, strict=True)):
        if not are_equal(cx, expected := compute_size(cx, extent, sizes), found):
            spelt = f"`{str(extent).replace(UNKNOWN, '')}`"
            spelt += "" if spelt == shown(cx, expected) else f", which here is {shown(cx, expected)}"
            subject = what if len(array.shape) == 1 else f"axis {axis} of {what}"
            message = f"{subject} must have size {spelt}, but this has size {shown(cx, found)}"
            help = COERCE_HELP if what is not RESULT else f"declare a size from the data as `lw.some(k)`; {COERCE_HELP}"
            raise cx.refuse("size-mismatch", message, help, [*notes, *origins_of(cx, expected, found)])
    return _with_elements(cx, array, wanted, what)


def _with_elements(cx: ArrayContext, array: ArrayValue, wanted: s.ArrayType, what: str) -> FrontValue:
    """Converts the elements of `array` to the declared element type, if they do not have it already."""
    element, like = wanted.element, array.innermost
    declared: s.ParameterType = element
    if isinstance(element, TypeVar):
        found = data_type(cx, like, what)
        assert not isinstance(found, TupleType)
        element = cx.frame.types.setdefault(element, found)
    if wanted.index_bound is not None:
        if isinstance(like, Number) and like.index_bound and wanted.index_bound.names - visible_sizes(cx.frame).keys():
            return array
        bound = resolve_size(cx, wanted.index_bound, visible_sizes(cx.frame))
        if isinstance(like, Number) and like.index_bound and equal_sizes(cx, like.index_bound, bound):
            if like.type is element:
                return array
        assert isinstance(element, Scalar)
        declared = s.IndexType(wanted.index_bound, element)
    elif array.element == element and not _lacks_bounds(cx, like, wanted.element):
        return array
    converted = elementwise(cx, lambda each: conform(cx, each, declared, f"an element of {what}"), [array], what)
    if element_of(like) is element and not s.index_fields(wanted):
        converted = recast(cx, array, converted)
    return converted


def _lacks_bounds(cx: ArrayContext, like: FrontValue, declared: object) -> bool:
    """Whether a record like this has an index that is not known to be within its declared bound."""
    sizes, found = visible_sizes(cx.frame), list[bool]()
    for path, bound in bounds_of(declared):
        if bound.names <= sizes.keys():
            wanted = resolve_size(cx, bound, sizes)
            found += (bool(it.index_bound and equal_sizes(cx, it.index_bound, wanted)) for it in numbers_at(like, path))
    return not all(found)
