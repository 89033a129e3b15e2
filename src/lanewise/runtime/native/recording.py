"""Writes the fast path for a call that Python has accepted.

Most guards stand for a check that `Binder` makes. A path for any sizes gets the rest by binding the call again, with
extents and strides that are `Traced`. So the code that solves sizes and chooses the program and the grid exists once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from lanewise.devices.base import NativeLaunch
from lanewise.frontend.python.core.captures import MISSING, Captures
from lanewise.ir.types import Record, Scalar, boolean, f32, f64, fields_of
from lanewise.language.signature import (
    AnyType,
    ArrayType,
    ConstType,
    IndexType,
    Parameter,
    SizeType,
    StaticType,
    concrete_type,
    root_name,
)
from lanewise.language.struct import Struct
from lanewise.logic.tracing import value_of
from lanewise.runtime import targets
from lanewise.runtime.arguments.binding import Binding
from lanewise.runtime.arrays import DeviceArray
from lanewise.runtime.arrays.frameworks import untraced
from lanewise.runtime.launching import BoundLauncher
from lanewise.runtime.native.arrays import ArraySteps
from lanewise.runtime.native.fast_paths import UNUSED_WORD, CannotGuard, FastPath, Geometry, fits

_INTEGERS = (int, bool, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
_FLOATS = (float, np.float16, np.float32, np.float64)
_EXACT_IN_A_DOUBLE = 1 << 53
_VARIABLES = ("LANEWISE_TARGET", "LANEWISE_WARP_SIZE", "LANEWISE_THREADS")
"""The environment variables on which a launch depends."""

Rebinder: TypeAlias = Callable[[FastPath, Sequence[Geometry | None], Sequence[Any]], BoundLauncher]
"""Makes the launcher of the same call, given each array's geometry and each parameter's value."""


class _Passed:
    """The arguments that a call passes, in order. A name such as `grid.u` stands for a field of one."""

    def __init__(
        self, path: FastPath, parameters: Sequence[Parameter], call: tuple[tuple[Any, ...], Mapping[str, Any]]
    ) -> None:
        names = dict.fromkeys(root_name(parameter.name) for parameter in parameters)
        self._path, self._arguments = path, dict(zip(names, call[0], strict=False)) | dict(call[1])

    def __contains__(self, name: str) -> bool:
        return root_name(name) in self._arguments

    def select(self, name: str) -> None:
        """Makes it the current object, and guards the class of each record on the way."""
        root, *fields = name.split(".")
        if "[" in name:
            raise CannotGuard
        self._path.argument(list(self._arguments).index(root))
        value = self._arguments[root]
        for field in fields if value is not None else ():
            if not isinstance(value, Struct):
                raise CannotGuard
            self._path.is_exactly(type(value))
            self._path.attribute(field)
            value = vars(value)[field]


def record(
    launcher: BoundLauncher,
    parameters: Sequence[Parameter],
    captures: Captures,
    call: tuple[tuple[Any, ...], Mapping[str, Any]],
    read: tuple[Sequence[Any], list[int], list[Any]],
    rebind: Rebinder | None = None,
) -> FastPath | None:
    """Returns None if the call can have no fast path. With `rebind`, the path serves other sizes too.

    `read` is the values, addresses and owners from `Binder.read`.
    """
    binding, (values, addresses, owners) = launcher.binding, read
    if any(array.form.kind not in ("numpy", "lanewise", "torch") for array in binding.arrays) or binding.index_bounds:
        return None
    scalars = binding.check_contents(values, addresses, owners)
    if (prepared := launcher.prepare_with(scalars, addresses, owners)) is None or not fits(prepared):
        return None
    path = FastPath(prepared, len(call[0]), tuple(call[1]))
    passed = _Passed(path, parameters, call)
    try:
        steps, geometries = _arrays(path, binding, prepared, passed, values, is_exact=rebind is None)
        program = launcher.program
        if rebind is not None:
            launcher = rebind(path, geometries, _with_traced_sizes(path, passed, parameters, values))
        # Addresses are traced too, since their alignment may choose the code.
        places = zip(prepared.array_words, addresses, binding.arrays, strict=True)
        traced = [path.input(word, address) if array.is_given else address for word, address, array in places]
        if launcher.program is not program or (repeated := launcher.prepare_with(scalars, traced, owners)) is None:
            return None
        for word, number in repeated.computed:
            path.put(word, number)
        guard_overlaps(path, launcher.binding, prepared, addresses)
        _scalars(path, binding, prepared, passed, values, parameters, launcher.binding.sizes if rebind else None)
        _environment(path, [captures])
        _launch(path, launcher, prepared, passed, steps)
    except CannotGuard:
        return None
    return path


def guarded(
    binding: Binding,
    prepared: NativeLaunch,
    parameters: Sequence[Parameter],
    captures: Sequence[Captures],
    call: tuple[tuple[Any, ...], Mapping[str, Any]],
    values: Sequence[Any],
    addresses: Sequence[int],
    object_words: Sequence[int] = (),
) -> FastPath | None:
    """Starts a fast path, with all the guards of a call. It stores the arrays themselves in any `object_words`."""
    if binding.index_bounds or not fits(prepared):
        return None
    path = FastPath(prepared, len(call[0]), tuple(call[1]))
    passed = _Passed(path, parameters, call)
    try:
        _arrays(path, binding, prepared, passed, values, object_words)
        guard_overlaps(path, binding, prepared, addresses)
        _scalars(path, binding, prepared, passed, values, parameters)
    except CannotGuard:
        return None
    _environment(path, captures)
    return path


def _arrays(
    path: FastPath,
    binding: Binding,
    prepared: NativeLaunch,
    passed: _Passed,
    values: Sequence[Any],
    object_words: Sequence[int] = (),
    *,
    is_exact: bool = True,
) -> tuple[ArraySteps, list[Geometry | None]]:
    given = [(array.form, values[array.position]) for array in binding.arrays if array.is_given]
    steps, geometries = ArraySteps(path, given, prepared.stream_word), list[Geometry | None]()
    for at, (array, word) in enumerate(zip(binding.arrays, prepared.array_words, strict=True)):
        value = values[array.position]
        geometries.append(None)
        if array.name not in passed:
            if array.is_given:
                raise CannotGuard
            continue
        passed.select(array.name)
        if not array.is_given:
            path.is_identical(None)
            continue
        geometries[at] = steps.read(value, array, word, is_exact=is_exact)
        if object_words:
            path.store(object_words[at])
        if at in prepared.private_arrays:
            _guard_owner(path, value._owner if type(value) is DeviceArray else value)
    return steps, geometries


def _with_traced_sizes(
    path: FastPath, passed: _Passed, parameters: Sequence[Parameter], values: Sequence[Any]
) -> list[Any]:
    traced = list(values)
    for at, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
        if isinstance(parameter.type, SizeType) and parameter.name in passed:
            if type(value) not in _INTEGERS:
                raise CannotGuard
            passed.select(parameter.name)
            path.is_exactly(type(value))
            traced[at] = path.any_integer(int(value))
    return traced


def _guard_owner(path: FastPath, array: Any) -> None:
    """Guards that the current array, like `array`, is memory that NumPy allocated or a view of such memory."""
    while not array.flags.owndata:
        if type(array := array.base) is not np.ndarray:
            raise CannotGuard
        path.attribute("base")
        path.is_exactly(np.ndarray)
    path.owns_data()


def guard_overlaps(path: FastPath, binding: Binding, prepared: NativeLaunch, addresses: Sequence[int]) -> None:
    for written, other, low, high, may_alias in binding.pairs:
        distance = addresses[other] - addresses[written]
        start, end = prepared.array_words[written], prepared.array_words[other]
        if not value_of(low) < distance < value_of(high):
            path.distance(start, end, high, low)
            continue
        # Arrays whose byte ranges intersect passed the exact test, which holds at this distance only. Unless they are
        # one view, it also holds for these shapes and strides only.
        path.distance(start, end, distance, distance)
        first, second = binding.arrays[written].form, binding.arrays[other].form
        if not (may_alias and distance == 0 and (first.shape, first.steps) == (second.shape, second.steps)):
            path.pin(*first.shape, *first.strides, *second.shape, *second.strides)


def _scalars(
    path: FastPath,
    binding: Binding,
    prepared: NativeLaunch,
    passed: _Passed,
    values: Sequence[Any],
    parameters: Sequence[Parameter],
    traced_sizes: Mapping[str, int] | None = None,
) -> None:
    """Guards and stores the scalars that the call passes. The block already holds the defaults of the others."""
    words, at = {}, 0
    for position, convert in binding.converters:
        words[position] = prepared.scalar_words[at : at + len(convert(values[position]))]
        at += len(words[position])
    for position, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
        if isinstance(parameter.type, StaticType | AnyType):
            if parameter.name in passed:
                passed.select(parameter.name)
                _static(path, value, partial(passed.select, parameter.name))
            _function_state(path, value)
        if traced_sizes is not None and _is_guarded_by_sizes(path, parameter, value, passed, traced_sizes):
            continue
        if isinstance(parameter.type, ArrayType | StaticType | AnyType) or parameter.name not in passed:
            continue
        passed.select(parameter.name)
        # The exact type is guarded, since it may have bound a `TypeVar`.
        path.is_exactly(type(value))
        if isinstance(parameter.type, ConstType | SizeType):
            _constant(path, value)
        elif isinstance(parameter.type, IndexType) and type(value) in _INTEGERS:
            path.integer(words[position][0], 0, parameter.type.scalar.highest)
            bound = parameter.type.bound.evaluate(traced_sizes or binding.sizes)
            path.write_guard("lt", path.input(words[position][0], int(value)), bound)
        elif isinstance(scalar := concrete_type(parameter.type, binding.types), Scalar):
            guard_number(path, words[position][0], scalar, type(value))
        elif isinstance(scalar, Record) and isinstance(value, Struct) and not (scalar.has_arrays or scalar.bounds):
            for field, word in zip(fields_of(scalar), words[position], strict=True):
                passed.select(".".join((parameter.name, *field.path)))
                path.is_exactly(kind := type(reduce(getattr, field.path, value)))
                guard_number(path, word, field.type, kind)
        else:
            raise CannotGuard


def _is_guarded_by_sizes(
    path: FastPath, parameter: Parameter, value: Any, passed: _Passed, sizes: Mapping[str, int]
) -> bool:
    """An `lw.Size` has been traced already. A default that holds an `lw.Index` must stay in range as sizes change."""
    if parameter.name not in passed and isinstance(parameter.type, IndexType):
        path.write_guard("lt", int(value), parameter.type.bound.evaluate(sizes))
    if parameter.name not in passed and isinstance(parameter.type, Record) and parameter.type.bounds:
        raise CannotGuard
    return isinstance(parameter.type, SizeType)


def _static(path: FastPath, value: Any, select: Callable[[], None]) -> None:
    """A string, or a `lambda` that is written in the call, may be a new object each time."""
    if type(value) is str:
        path.is_exactly(str)
        path.is_equal(value)
    elif isinstance(value, FunctionType) and value.__name__ == "<lambda>" and value.__closure__ is None:
        path.is_exactly(FunctionType)
        for name in ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__"):
            select()
            path.attribute(name)
            path.is_identical(getattr(value, name))
    else:
        path.is_identical(value)


def _function_state(path: FastPath, value: Any) -> None:
    """A plain function is compiled for the values that it captures at the call."""
    for item in value if isinstance(value, tuple) else ():
        _function_state(path, item)
    if isinstance(value, FunctionType):
        if value.__kwdefaults__:
            raise CannotGuard
        cells = [(cell, "cell_contents") for cell in value.__closure__ or ()]
        for owner, name in ((value, "__code__"), (value, "__defaults__"), *cells):
            try:
                path.result_is(partial(getattr, owner, name), getattr(owner, name))
            except ValueError:
                raise CannotGuard from None


def _constant(path: FastPath, value: Any) -> None:
    if type(value) in _INTEGERS and abs(int(value)) < _EXACT_IN_A_DOUBLE:
        path.integer(UNUSED_WORD, int(value), int(value))
    elif type(value) in _FLOATS:
        path.is_identical(value)
    else:
        raise CannotGuard


def guard_number(path: FastPath, word: int, scalar: Scalar, given: type) -> None:
    if given in _INTEGERS and (scalar.is_integer or scalar is boolean):
        path.integer(word, scalar.lowest, scalar.highest)
    elif scalar in (f32, f64) and given in (*_INTEGERS, *_FLOATS):
        if given in _INTEGERS:
            path.integer(UNUSED_WORD, -_EXACT_IN_A_DOUBLE, _EXACT_IN_A_DOUBLE)
        path.real(word, scalar.bits)
    else:
        raise CannotGuard


def guard_target(path: FastPath) -> None:
    path.result_is(targets.override, targets.override())
    for variable in _VARIABLES:
        path.variable_is_unchanged(variable)


def _environment(path: FastPath, captures: Sequence[Captures]) -> None:
    """Guards the chosen target, the environment, and the names that the kernel captured."""
    guard_target(path)
    for namespace, name, seen in {key: it for each in captures for key, it in each.globals.items()}.values():
        path.entry_is(namespace, name, seen, MISSING)
    for owner, name, seen in {key: it for each in captures for key, it in each.attributes.items()}.values():
        path.result_is(partial(getattr, owner, name, MISSING), seen)


def _launch(
    path: FastPath, launcher: BoundLauncher, prepared: NativeLaunch, passed: _Passed, steps: ArraySteps
) -> None:
    arrays = launcher.binding.arrays
    outs = [pair for pair in zip(arrays, prepared.array_words, strict=True) if pair[0].declared.mode == "Out"]
    path.results(len(outs))
    for result, (array, word) in enumerate(outs):
        if array.is_given:
            passed.select(array.name)
            path.keep(result)
        else:
            steps.allocate(result, array, word, zeroed=array.name not in launcher.fully_written)
    path.run(prepared._replace(finish=partial(untraced, prepared.finish)))
    for array in arrays:
        if array.is_given and array.declared.mode != "Array" and array.form.kind == "torch":
            passed.select(array.name)
            steps.bump_version()
    path.end()
