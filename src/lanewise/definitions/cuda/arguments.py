"""Matches the arguments of a Python call to the scalars and pointers of a C++ kernel."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import combinations, groupby
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lanewise.diagnostics.errors import ArgumentError
from lanewise.frontend.cuda.translate.interface import Parameter
from lanewise.ir.types import Element
from lanewise.language.struct import Struct
from lanewise.runtime.arguments.scalars import brief
from lanewise.runtime.arrays import view_of
from lanewise.runtime.arrays.elements import describe
from lanewise.runtime.arrays.views import View, array_over, dense_strides

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


class Matcher:
    def __init__(self, kernel: str, names: Sequence[str], parameters: Sequence[Parameter]) -> None:
        """`names` are those of the C++ parameters, of which a struct has several `parameters`, or none."""
        self.kernel, self.names, self.parameters = kernel, names, parameters
        self._leaves = {at: list(each) for at, each in groupby(parameters, lambda parameter: parameter.position)}
        self.pointers = [at for at, each in enumerate(parameters) if each.is_pointer]
        self.is_flat = [each.name for each in parameters] == list(names)

    def values(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """One for each of `parameters`."""
        if kwargs or len(args) != len(self.names):
            rest = self.names[len(args) :]
            if len(args) > len(self.names) or sorted(kwargs) != sorted(rest):
                got = ", ".join([f"{len(args)} by position", *(f"`{name}`" for name in kwargs)])
                expected = f"the {len(self.names)} arguments ({', '.join(self.names)})"
                raise ArgumentError("type-mismatch", self.kernel, expected, got)
            args = [*args, *(kwargs[name] for name in rest)]
        if self.is_flat:
            return args
        return [
            value for at, leaves in self._leaves.items() for value in _taken_apart(self.names[at], args[at], leaves)
        ]


def _taken_apart(name: str, value: Any, leaves: Sequence[Parameter]) -> Sequence[Any]:
    """A struct takes a tuple of its fields, a mapping, or an object. PyTorch's accessor takes the tensor itself."""
    paths = [_STEP.findall(leaf.name) for leaf in leaves]
    if paths == [[]]:
        return [value]
    if hasattr(value, "shape") and not isinstance(value, np.generic) and sum(leaf.is_pointer for leaf in leaves) == 1:
        if {path[0][0] for path in paths} == {"data_", "sizes_", "strides_"}:
            value = _accessor(name, value, len(leaves) // 2)
    try:
        return _fields(value, paths)
    except (AttributeError, LookupError, TypeError, ValueError):
        expected = f"a tuple, a mapping or an object with {', '.join(leaf.name for leaf in leaves)}"
        raise ArgumentError("type-mismatch", name, expected, brief(value)) from None


def _accessor(name: str, array: Any, rank: int) -> dict[str, Any]:
    form = view_of(name, array).form
    if len(form.shape) != rank:
        raise ArgumentError("size-mismatch", name, f"{rank} axes", f"shape {form.shape}")
    size, strides = form.dtype.itemsize, dense_strides(form.shape, 1)
    is_walkable = form.count and all(step >= 0 and step % size == 0 for step in form.steps)
    # The pointer of a strided array reaches all that lies between its first element and its last.
    if form.steps != form.dense(form.shape).steps and is_walkable and form.kind in ("numpy", "torch"):
        whole, strides = (form.reach[1] // size,), tuple(step // size for step in form.steps)
        array = as_strided(array, whole, (size,)) if form.kind == "numpy" else array.as_strided(whole, (1,))
    return {"data_": array, "sizes_": form.shape, "strides_": strides}


def _flattened(value: Any) -> list[Any]:
    items = vars(value).values() if isinstance(value, Struct) else value if isinstance(value, tuple | list) else None
    return [value] if items is None else [leaf for item in items for leaf in _flattened(item)]


def _fields(value: Any, paths: Sequence[Sequence[tuple[str, str]]]) -> list[Any]:
    """What lies at the end of each path. At any depth, a tuple gives the fields by position."""
    # A `half` is a struct of one number.
    if not paths[0] or (len(paths) == 1 and isinstance(value, Real | np.number)):
        return [value]
    if isinstance(value, tuple | list) and len(items := _flattened(value)) == len(paths):
        return items
    groups, found = [(step, [path[1:] for path in each]) for step, each in groupby(paths, itemgetter(0))], []
    is_positional = isinstance(value, tuple | list)
    if is_positional and len(value) != len(groups):
        raise ValueError
    for at, ((name, index), rest) in enumerate(groups):
        key = at if is_positional else int(index) if index else name
        is_keyed = key is not name or isinstance(value, Mapping | np.void)
        found += _fields(value[key] if is_keyed else getattr(value, name), rest)
    return found


def check_pointer(parameter: Parameter, view: View) -> None:
    name, form, scalar = parameter.name, view.form, parameter.scalar
    is_bytes = scalar is not None and scalar.dtype.itemsize == 1 == form.dtype.itemsize and form.dtype.kind in "iuS"
    is_record = form.dtype.names is not None and form.dtype.itemsize == parameter.pointee_size
    if scalar is not None and form.dtype != scalar.dtype and not is_record and not (is_bytes and scalar.is_integer):
        spelling = repr(scalar.dtype.name)
        help = f"arrays are never converted: make it with `dtype={spelling}`, or use `.astype({spelling})`"
        raise ArgumentError("type-mismatch", name, f"an array of {scalar}", describe(form.dtype), help)
    if (
        form.dtype.hasobject
        or not form.dtype.isnative
        or (form.dtype.names and not is_record and parameter.pointee_size > 1)
    ):
        expected = f"plain data, in elements of {parameter.pointee_size} bytes"
        raise ArgumentError("type-mismatch", name, expected, describe(form.dtype), "give the dtype `align=True`")
    if form.steps != form.dense(form.shape).steps:
        got = f"shape {form.shape} with strides {form.strides}"
        raise ArgumentError("type-mismatch", name, "a contiguous array", got, "pass a contiguous copy")


def aliases_among(pointers: Sequence[tuple[Parameter, View]]) -> dict[str, str]:
    """For each pointer that is given the same array as an earlier one, the first of them."""
    places = [(view.form.gpu, view.address, view.form.count * view.form.dtype.itemsize) for _, view in pointers]
    written = {place for (each, _), place in zip(pointers, places, strict=True) if each.is_written}
    found: dict[str, str] = {}
    for (a, first), (b, second) in combinations(zip((each for each, _ in pointers), places, strict=True), 2):
        (gpu, start, size), (other_gpu, other_start, other_size) = first, second
        overlap = size and other_size and gpu == other_gpu and -other_size < other_start - start < size
        if not overlap or (first not in written and second not in written):
            continue
        expected = f"no element in common with `{a.name}`"
        if a.is_restrict or b.is_restrict:
            help = f"`{(a if a.is_restrict else b).name}` is `__restrict__`, so pass a copy"
            raise ArgumentError("aliased-arguments", b.name, expected, "an array that overlaps it", help)
        if first != second:
            help = "pass the very same array twice, or a copy"
            raise ArgumentError("aliased-arguments", b.name, expected, "an array that overlaps a part of it", help)
        found.setdefault(b.name, a.name)
    return found


def as_elements(view: View, element: Element) -> View:
    """The same contiguous bytes, as one row of whole elements."""
    address, form, owner = view
    if form.dtype == element.dtype and form.strides == (element.size,):
        return view
    count = form.count * form.dtype.itemsize // element.size
    form = form._replace(dtype=element.dtype, shape=(count,), strides=(element.size,))
    return View(address, form, owner if form.gpu else array_over(address, form, owner))
