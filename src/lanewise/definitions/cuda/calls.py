"""Launches a C++ kernel. As for a Python one, the work that depends only on the arrays' forms is kept in a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import mul
from typing import Any, NamedTuple

from lanewise.checks.cuda.launch import GRID_SIZES
from lanewise.definitions.cuda.arguments import Matcher, aliases_among, as_elements, check_pointer
from lanewise.definitions.cuda.variables import Variables
from lanewise.definitions.cuda.variants import Pointers, Shape, Variant, Variants
from lanewise.definitions.cuda.versions import Bounds
from lanewise.definitions.driver.compilation import compiling
from lanewise.devices.base import Device
from lanewise.devices.registry import target_of
from lanewise.diagnostics.cuda_words import in_cuda_words
from lanewise.diagnostics.errors import ArgumentError, KernelError
from lanewise.diagnostics.warning import WarnOnce
from lanewise.ir.kernel import Layout
from lanewise.runtime import autograd, targets
from lanewise.runtime.arguments.binding import Binding
from lanewise.runtime.arrays import view_of
from lanewise.runtime.arrays.views import View
from lanewise.runtime.bounded import remember
from lanewise.runtime.launching import BoundLauncher, gpu_of
from lanewise.runtime.native.callable import NativeCallable
from lanewise.runtime.placement import device_for, layout_of

_WARP_SIZE = 32
_MAX_BOUNDS = 7
"""After this many sets of integer arguments for the same arrays, the next launcher takes any."""


class _Bounded(NamedTuple):
    launcher: BoundLauncher
    bounds: Bounds


@dataclass(slots=True)
class _KnownCall:
    variant: Variant
    binding: Binding
    device: Device
    layout: Layout
    launchers: list[_Bounded] = field(default_factory=list)
    counts: dict[BoundLauncher, int] = field(default_factory=dict)
    """How many calls each has served in Python, and not by the native launcher."""


class KernelWithShape(NativeCallable):
    """What `kernel[grid, block]` gives."""

    def __init__(self, kernel: Any, variants: Variants, variables: Variables, warn: WarnOnce, shape: Shape) -> None:
        self._kernel = kernel
        self._variants, self._variables, self._warn, self._shape = variants, variables, warn, shape
        self._known: dict[Hashable, _KnownCall] = {}

    def subscripted(self) -> tuple[object, Shape]:
        return self._kernel, self._shape

    @property
    def name(self) -> str:
        return str(self._kernel.name)

    def call_in_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        matcher = self._variants.matcher(self._shape)
        values, parameters = matcher.values(args, kwargs), matcher.parameters
        views = {at: view_of(parameters[at].name, values[at]) for at in matcher.pointers if values[at] is not None}
        aliases = aliases_among([(parameters[at], view) for at, view in views.items()])
        key = (targets.chosen(), *aliases.items(), *views, *[view.form for view in views.values()])
        known = self._known.get(key)
        variant = known.variant if known else self._variant(matcher, views, aliases)
        translation = variant.translation
        given = [*(views[at] for at in variant.arrays), *map(self._variables.view, translation.variables)]
        flat = [as_elements(view, each.element) for view, each in zip(given, translation.kernel.arrays, strict=True)]
        arguments = [*(values[at] for at in variant.arrays), *[None] * len(translation.variables)]
        arguments += (values[at] for at in variant.scalars)
        if known is None:
            for at, view in views.items():
                check_pointer(parameters[at], view)
            known = remember(self._known, key, self._prepare(variant, flat, arguments))
        launcher, bounds = self._launcher(known, arguments)
        sources = autograd.tracked(arguments) if any(view.form.kind == "torch" for view in flat) else ()
        changed = autograd.check_written(launcher.binding.arrays, arguments) if sources else ()
        read = arguments, [view.address for view in flat], [view.owner for view in flat]
        _in_cuda_words(launcher.run, *read)
        if sources:
            autograd.without_gradient(matcher.kernel, (None, changed), sources)
        count = known.counts[launcher] = known.counts.get(launcher, 0) + 1
        if count > 1 and count & (count - 1) == 0 and matcher.is_flat:
            from lanewise.definitions.cuda.recording import record

            with compiling(matcher.kernel):
                if (prepared := launcher.prepare(*read)) and not prepared.private_arrays:
                    finish = prepared.finish
                    prepared = prepared._replace(finish=lambda block: _in_cuda_words(finish, block))
                    call = values, views, tuple(kwargs)
                    if path := record(prepared, launcher.binding, variant, bounds, call, read[1]):
                        self.add_fast_path(path)

    def _variant(self, matcher: Matcher, views: Mapping[int, View], aliases: Mapping[str, str]) -> Variant:
        parameters = matcher.parameters
        null = frozenset(parameters[at].name for at in matcher.pointers if at not in views)
        empty = frozenset(parameters[at].name for at, view in views.items() if not view.form.count)
        is_large = any(view.form.count * view.form.dtype.itemsize >= 1 << 31 for view in views.values())
        return self._variants.of(self._shape, Pointers(null, tuple(aliases.items()), empty, is_large))

    def _prepare(self, variant: Variant, views: Sequence[View], arguments: Sequence[Any]) -> _KnownCall:
        choice, (grid, block, _) = targets.chosen(), self._shape
        if choice.warp_size != _WARP_SIZE:
            raise ArgumentError("bad-setting", "warp_size", "32 for CUDA C++", str(choice.warp_size))
        binding = variant.binder.bind([view.form for view in views], arguments)
        binding = replace(binding, sizes={**binding.sizes, **dict(zip(GRID_SIZES, grid, strict=True))})
        # The variables live on the host, and are copied to wherever the arguments are.
        device = device_for(choice, binding.arrays[: len(variant.arrays)])
        self._warn(variant.versions.general.report().warnings)
        return _KnownCall(variant, binding, device, layout_of(binding, gpu_of(device), map(mul, grid, block)))

    def _launcher(self, known: _KnownCall, arguments: Sequence[Any]) -> _Bounded:
        binding, versions, (grid, block, _) = known.binding, known.variant.versions, self._shape
        kernel = versions.general.kernel
        numbers = {
            value: int(convert(arguments[at])[0])
            for value, (at, convert) in zip(kernel.scalars, binding.converters, strict=True)
            if not value.type.is_float
        }
        for each in known.launchers:
            if all(low <= numbers[value] <= high for value, (low, high) in each.bounds.items()):
                return each
        with compiling(kernel.name):
            bounds: Bounds = {}
            compilation = versions.general
            # An interpreter is the reference for the proofs, so it keeps every check.
            if target_of(known.device).passes and 0 not in grid and len(known.launchers) < _MAX_BOUNDS:
                compilation, bounds = versions.for_call(
                    {value: (binding.sizes[name],) * 2 for name, value in kernel.sizes.items()},
                    {value: (number, number) for value, number in numbers.items()},
                    known.launchers[-1].bounds if known.launchers else {},
                    max([math.prod(grid + block), *(array.form.count for array in binding.arrays)]),
                )
            program = compilation.program(known.device, known.layout)
        found = _Bounded(BoundLauncher(binding, known.device, program, grid, kernel.sizes, ()), bounds)
        known.launchers.append(found)
        return found


def _in_cuda_words(function: Callable[..., object], *args: Any) -> None:
    try:
        function(*args)
    except KernelError as error:
        error.diagnostic = replace(error.diagnostic, help=in_cuda_words(error.diagnostic.help))
        raise
