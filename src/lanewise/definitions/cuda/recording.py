"""Writes the native launcher's fast path for a call of a C++ kernel that Python has accepted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from lanewise.definitions.cuda.variants import Variant
from lanewise.definitions.cuda.versions import Bounds
from lanewise.devices.base import NativeLaunch
from lanewise.runtime.arguments.binding import Binding
from lanewise.runtime.arrays.views import View
from lanewise.runtime.native.arrays import guard_array
from lanewise.runtime.native.fast_paths import UNUSED_WORD, CannotGuard, FastPath, fits
from lanewise.runtime.native.recording import guard_number, guard_overlaps, guard_target


def record(
    prepared: NativeLaunch,
    binding: Binding,
    variant: Variant,
    bounds: Bounds,
    call: tuple[Sequence[Any], Mapping[int, View], tuple[str, ...]],
    addresses: Sequence[int],
) -> FastPath | None:
    """`call` has a value for each parameter, the views of the arrays among them, and the keywords that it used."""
    (values, views, keywords), parameters = call, variant.translation.parameters
    if not fits(prepared, spare_words=len(parameters)):
        return None
    positional = len(parameters) - len(keywords)
    path = FastPath(prepared, positional, keywords)
    # A pointer that the kernel does not use, or that equals another, is in no word of the launch.
    words = {at: UNUSED_WORD - 1 - at for at in views} | dict(zip(variant.arrays, prepared.array_words, strict=False))
    words |= zip(variant.scalars, prepared.scalar_words, strict=True)
    bound = dict(zip(variant.arrays, binding.arrays, strict=False))
    try:
        for at, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
            path.argument(at if at < positional else positional + keywords.index(parameter.name))
            if parameter.value is not None:
                path.is_exactly(type(value))
                guard_number(path, words[at], parameter.value.type, type(value))
                if parameter.value in bounds:
                    low, high = bounds[parameter.value]
                    if low >> 63 > 0:
                        return None
                    path.integer(UNUSED_WORD, low, high)
            elif value is None:
                path.is_identical(None)
            else:
                guard_array(path, value, is_written=parameter.is_written)
                path.address(words[at], bound[at].element.alignment if at in bound else 1)
    except CannotGuard:
        return None
    guard_overlaps(path, binding, prepared, addresses)
    for (a, first), (b, second) in combinations(views.items(), 2):
        size, other_size = (view.form.count * view.form.dtype.itemsize for view in (first, second))
        if size and other_size and not all(at in bound for at in (a, b)):
            distance = second.address - first.address
            ends = (distance, distance) if -other_size < distance < size else (size, -other_size)
            path.distance(words[a], words[b], *ends)
    guard_target(path)
    path.run(prepared)
    path.end()
    return path
