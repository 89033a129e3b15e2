"""`lw.tune` for a kernel: times each combination of settings and `lw.Const` arguments, and gives the fastest copy."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import product
from typing import Any

import numpy as np

from lanewise.definitions.driver.settings import MAX_CASES
from lanewise.definitions.kernel import Kernel
from lanewise.definitions.sources import compilation_for
from lanewise.devices.registry import DeviceId, target_of
from lanewise.diagnostics.diagnostic import did_you_mean
from lanewise.diagnostics.errors import ArgumentError, CompileError, Error, KernelError, TargetError
from lanewise.language.signature import ConstType, StaticType
from lanewise.language.struct import Struct
from lanewise.runtime import cache, targets
from lanewise.runtime.arguments.binding import Binding
from lanewise.runtime.arrays import DeviceArray, transfer
from lanewise.runtime.arrays.views import Form, View, array_over
from lanewise.runtime.launching import gpu_of
from lanewise.runtime.placement import device_for

_ROUNDS, _SECONDS = 15, 0.05
"""The candidates take turns this often, or until they have had this long each."""
_HOPELESS = 3
"""One that takes this many times as long as the best gets no further turn."""
_ALLOCATION_ALIGNMENT = 256


def tune_kernel(kernel: Kernel, args: tuple[Any, ...], kwargs: Mapping[str, Any], over: object) -> Kernel:
    choices = _choices(kernel, args, kwargs, over)
    tuner = _Tuner(kernel, args, kwargs)
    key = tuner.key(choices)
    if (kept := cache.load(key)) is None or not tuner.accepts(choices[kept]):
        # What a warning names, such as a grid that is too short, may be the very reason for a good time.
        for allows_warnings in (False, True):
            if times := tuner.times(choices, allows_warnings):
                break
        else:
            raise tuner.refusal()
        cache.store(key, kept := min(times, key=times.__getitem__))
    return _with_choice(kernel, choices[kept])


def _constants(kernel: Kernel) -> list[str]:
    return [each.name for each in kernel.call_signature().parameters if isinstance(each.type, ConstType | StaticType)]


def _choices(kernel: Kernel, args: tuple[Any, ...], kwargs: Mapping[str, Any], over: object) -> list[dict[str, Any]]:
    if not isinstance(over, Mapping) or not over:
        expected = 'the values to try, as in `over={"block": [128, 256]}`'
        raise ArgumentError("bad-setting", "over", expected, repr(over))
    constants = _constants(kernel)
    known = [*constants, *kernel.known_settings]
    given = {*(each.name for each in kernel.call_signature().parameters[: len(args)]), *kwargs}
    for name, values in over.items():
        if name not in known:
            expected = f"settings and `lw.Const` parameters: {', '.join(known)}"
            raise ArgumentError("bad-setting", "over", expected, repr(name), did_you_mean(str(name), known))
        if name in constants and name in given:
            help = "leave it out of the call, and pass any later argument by name"
            raise ArgumentError("bad-setting", name, "an argument or values in `over`", "both", help)
        if not isinstance(values, list | tuple | range) or not values:
            raise ArgumentError("bad-setting", "over", f"a list of values for `{name}`", repr(values))
    if any(values[MAX_CASES:] for values in over.values()) or math.prod(map(len, over.values())) > MAX_CASES:
        raise ArgumentError("bad-setting", "over", f"at most {MAX_CASES} combinations", "more")
    return [dict(zip(over, values, strict=True)) for values in product(*over.values())]


def _with_choice(kernel: Kernel, choice: Mapping[str, Any]) -> Kernel:
    constants = _constants(kernel)
    settings = {name: value for name, value in choice.items() if name not in constants}
    if defaults := {name: value for name, value in choice.items() if name in constants}:
        settings["defaults"] = {**kernel.settings.get("defaults", {}), **defaults}
    return kernel.options(**settings)


class _Tuner:
    def __init__(self, kernel: Kernel, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.kernel, self.args, self.kwargs = kernel, args, kwargs
        self.refusals: list[Error] = []

    def refuse(self, choice: Mapping[str, Any], error: Error) -> None:
        error.add_note(f"`lw.tune` was trying {choice}")
        self.refusals.append(error)

    def refusal(self) -> Error:
        self.refusals[0].add_note("it refused every other choice too")
        return self.refusals[0]

    def bound(self, kernel: Kernel) -> tuple[Binding, Sequence[Any], list[View]]:
        binder = kernel.variants().binder
        forms, values, addresses, owners = binder.read(self.args, self.kwargs)
        binding = binder.bind(forms, values)
        binding.check_contents(values, addresses, owners)
        arrays: Iterable[Any] = zip(addresses, binding.arrays, forms, owners, strict=False)
        return binding, values, [View(at, Form(*form) if form else it.form, owner) for at, it, form, owner in arrays]

    def key(self, choices: Sequence[Mapping[str, Any]]) -> str:
        """It holds the sizes only by their magnitudes. It leaves out helpers, since any choice gives the result."""
        for choice in choices:
            try:
                binding, _, _ = self.bound(_with_choice(self.kernel, choice))
            except (ArgumentError, CompileError) as error:
                self.refuse(choice, error)
                continue
            self.refusals.clear()
            device, kernel = device_for(targets.chosen(), binding.arrays), self.kernel
            sizes = {name: size.bit_length() for name, size in binding.sizes.items()}
            call = (kernel.settings, choices, sizes, binding.types, binding.constants, targets.chosen().warp_size)
            return cache.key_of(
                "tuning", device.name, device.fingerprint(), kernel.name, *kernel.text.lines, repr(call)
            )
        raise self.refusal()

    def accepts(self, choice: Mapping[str, Any], allows_warnings: bool = False) -> Kernel | None:
        try:
            kernel = _with_choice(self.kernel, choice)
            target = target_of(device_for(targets.chosen(), self.bound(kernel)[0].arrays))
            compilation, _ = compilation_for(kernel, targets.chosen().warp_size, self.args, self.kwargs, target)
            return kernel if not compilation.report().warnings or allows_warnings else None
        except (ArgumentError, CompileError) as error:
            self.refuse(choice, error)
            return None

    def times(self, choices: Sequence[Mapping[str, Any]], allows_warnings: bool) -> dict[int, float]:
        """The least seconds of each choice that runs, by its position."""
        kernels, copies = dict[int, Kernel](), None
        for position, choice in enumerate(choices):
            if (kernel := self.accepts(choice, allows_warnings)) is None:
                continue
            copies = copies or _Copies(*self.bound(kernel), self.args, self.kwargs)
            try:
                # The third call is the first to take the native launcher.
                for _ in range(2):
                    copies.seconds(kernel)
                kernels[position] = kernel
            except KernelError as error:
                error.add_note(f"`lw.tune` was trying {choice}")
                raise
            except (ArgumentError, TargetError) as error:
                if isinstance(error, TargetError) and error.code != "unsupported-device":
                    raise
                self.refuse(choice, error)
        times, deadline = dict.fromkeys(kernels, math.inf), time.perf_counter() + _SECONDS * len(kernels)
        for turn in range(_ROUNDS):
            if copies is None or not times or (turn > 1 and time.perf_counter() > deadline):
                break
            limit = _HOPELESS * min(times.values()) if turn > 1 else math.inf
            times |= {at: min(took, copies.seconds(kernels[at])) for at, took in times.items() if took <= limit}
        return times


class _Copies:
    """A call's arguments, with a copy of each array that is written, or that is not yet where the kernel runs."""

    def __init__(
        self,
        binding: Binding,
        values: Sequence[Any],
        views: Sequence[View],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> None:
        gpu = gpu_of(device_for(targets.chosen(), binding.arrays))
        given = [(array, view) for array, view in zip(binding.arrays, views, strict=True) if array.is_given]
        written = {_identity(view) for array, view in given if array.declared.mode != "Array"}
        twins: dict[object, tuple[View, View]] = {}
        self._arrays: dict[int, DeviceArray] = {}
        for array, view in given:
            if (identity := _identity(view)) in written or view.form.gpu != gpu:
                # Arguments that are the same view stay so.
                twins[identity] = twins.get(identity) or (_twin(view, gpu), view)
                self._arrays[id(values[array.position])] = DeviceArray(twins[identity][0])
        self._restored = [pair for identity, pair in twins.items() if identity in written]
        for identity, pair in twins.items():
            if identity not in written:
                transfer.copy(*pair, targets.current_stream())
        self._args, self._kwargs = self._copied(args), {name: self._copied(it) for name, it in kwargs.items()}

    def _copied(self, value: Any) -> Any:
        if isinstance(value, tuple):
            items = map(self._copied, value)
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if isinstance(value, Struct):
            value = copy(value)
            vars(value).update({name: self._copied(field) for name, field in vars(value).items()})
        return self._arrays.get(id(value), value)

    def seconds(self, kernel: Kernel) -> float:
        """Every call starts from the same contents, since a kernel's work may depend on what it has written."""
        for pair in self._restored:
            transfer.copy(*pair, targets.current_stream())
        targets.synchronize()
        start = time.perf_counter()
        kernel(*self._args, **self._kwargs)
        targets.synchronize()
        return time.perf_counter() - start


def _identity(view: View) -> object:
    return view.address, view.form.dtype, view.form.shape, view.form.steps


def _twin(view: View, gpu: DeviceId | None) -> View:
    """New memory with the same strides and alignment, on which speed depends. A copy to a GPU is dense anyway."""
    form, stream = view.form._replace(writable=True, gpu=gpu, kind="lanewise"), targets.current_stream()
    if view.form.gpu != gpu or not form.count:
        return transfer.allocate(form.dense(form.shape), stream, zeroed=False)
    start, stop = form.reach
    size = stop - start + _ALLOCATION_ALIGNMENT
    memory = transfer.allocate(Form(np.dtype(np.uint8), (size,), (1,), True, gpu, "lanewise"), stream, zeroed=False)
    address = memory.address - start + (view.address + start - memory.address) % _ALLOCATION_ALIGNMENT
    return View(address, form, memory.owner if gpu else array_over(address, form, memory.owner))
