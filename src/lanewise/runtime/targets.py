"""The target, warp size and stream that the caller has chosen. `devices/registry.py` defines the targets.

A choice made with `with` belongs to its thread or task, and overrides the environment variables.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, Token
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple

from lanewise.devices.registry import CPU, TARGETS, WARP_SIZES, DeviceId, Target, open_accelerators, runnable_names
from lanewise.diagnostics.errors import ArgumentError, TargetError


class TargetChoice(NamedTuple):
    name: str | None
    """None if the target follows the arguments."""
    warp_size: int
    ordinal: int | None = None
    """Which of the target's devices. None for the one that is current."""

    @property
    def target(self) -> Target:
        """The target of a call whose arrays are all on the host."""
        return TARGETS[self.name or CPU.name]

    def device_ordinal(self) -> int:
        return self.target.current_ordinal() if self.ordinal is None else self.ordinal


class Stream(NamedTuple):
    handle: int
    owner: object = None
    """Keeps the stream from being destroyed."""


DEFAULT_STREAM = Stream(0)
LEGACY_STREAM_HANDLE = 1
"""How DLPack and the CUDA array interface spell the default stream."""
_PER_THREAD_HANDLE = 2
"""CUDA's per-thread default stream. It is replaced by the legacy one, which synchronises with those of all threads."""

_override: ContextVar[tuple[str | None, int | None]] = ContextVar("lanewise.target", default=(None, None))
_stream: ContextVar[Stream | None] = ContextVar("lanewise.stream", default=None)

override = _override.get
chosen_stream = _stream.get

_overrides: dict[object, tuple[str | None, int | None]] = {}
"""Interns the overrides, since the native launcher compares them by identity."""


def chosen() -> TargetChoice:
    return _resolve(override(), os.environ.get("LANEWISE_TARGET"), os.environ.get("LANEWISE_WARP_SIZE"))


def chosen_name() -> str | None:
    """The target as the caller wrote it, with any device. Another machine may resolve it differently."""
    return override()[0] or os.environ.get("LANEWISE_TARGET") or None


@cache
def _resolve(override: tuple[str | None, int | None], raw_name: str | None, raw_warp_size: str | None) -> TargetChoice:
    name, warp_size = override
    if name is None and raw_name:
        name = _target_name("LANEWISE_TARGET", raw_name)
    if warp_size is None and raw_warp_size:
        warp_size = _warp_size("LANEWISE_WARP_SIZE", int(raw_warp_size) if raw_warp_size.isdecimal() else raw_warp_size)
    if name is None:
        return TargetChoice(None, warp_size or WARP_SIZES[0])
    return TargetChoice(name.partition(":")[0], warp_size or WARP_SIZES[0], _ordinal_in(name))


def _ordinal_in(name: str) -> int | None:
    """The device that the text after a colon chooses."""
    kind, _, text = name.partition(":")
    ordinal_of = TARGETS[kind].ordinal_of
    return ordinal_of(text) if ordinal_of and text else None


def _target_name(setting: str, name: object) -> str:
    kind, colon, _ = name.partition(":") if isinstance(name, str) else ("", "", "")
    known = TARGETS.get(kind)
    if known is not None and known.open_device is not None and (known.ordinal_of or not colon):
        _ordinal_in(str(name))
        return str(name)
    help = ""
    if known is not None and known.open_device is None:
        help = f"`{kind}` only compiles: `lanewise build --target {kind}` exports kernels for {known.vendor}'s GPUs"
    raise ArgumentError("bad-setting", setting, alternatives(runnable_names()), repr(name), help)


def alternatives(names: Iterable[str]) -> str:
    """Lists names for a message, as "`a`, `b` or `c`"."""
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} or {last}" if others else last


def _warp_size(setting: str, size: object) -> int:
    if not isinstance(size, Integral) or int(size) not in WARP_SIZES:
        raise ArgumentError("bad-setting", setting, "32 or 64", repr(size))
    return int(size)


def check_warp_size(name: str | None, warp_size: int | None) -> None:
    name = name and name.partition(":")[0]
    if name is None or warp_size is None or warp_size in TARGETS[name].warp_sizes:
        return
    sizes = " or ".join(map(str, TARGETS[name].warp_sizes))
    others = alternatives(other for other in runnable_names() if warp_size in TARGETS[other].warp_sizes)
    help = f"{TARGETS[name].vendor or name}'s warps have {sizes} lanes: choose {others} for {warp_size}"
    raise ArgumentError("bad-setting", "warp_size", f"{sizes} on `{name}`", str(warp_size), help)


def target(name: str | None = None, *, warp_size: int | None = None) -> AbstractContextManager[None]:
    """Checks and runs on `cpu`, `cuda`, `opencl` or `debug` within the `with`.

    `cuda:1` is the second card, and `opencl:TEXT` the device whose name holds the text. With no name, only the warp
    size changes.
    """
    name = None if name is None else _target_name("name", name)
    warp_size = None if warp_size is None else _warp_size("warp_size", warp_size)
    check_warp_size(name, warp_size)
    return _Overriding(name, warp_size)


class _Overriding(AbstractContextManager[None]):
    """The context manager of `lw.target`. It warns if it is never entered, since the call alone changes nothing."""

    # `torch.compile` makes an instance and never initialises it.
    _is_used = True

    def __init__(self, name: str | None, warp_size: int | None) -> None:
        self._name, self._warp_size, self._is_used = name, warp_size, False
        self._tokens: list[Token[Any]] = []

    def __enter__(self) -> None:
        self._is_used = True
        choice = self._name or override()[0], self._warp_size
        check_warp_size(*choice)
        self._tokens.append(_override.set(_overrides.setdefault(choice, choice)))

    def __exit__(self, *_: object) -> None:
        _override.reset(self._tokens.pop())

    def __del__(self) -> None:
        if not self._is_used:
            warnings.warn("`lw.target(...)` changes nothing outside a `with`", RuntimeWarning, stacklevel=2)


def stream(source: Any) -> AbstractContextManager[None]:
    """Puts GPU work on a CUDA stream within the `with`: a handle, or a framework's stream object."""
    return on_stream(stream_of(_stream_handle(source), source))


@contextmanager
def on_stream(chosen: Stream) -> Iterator[None]:
    token = _stream.set(chosen)
    try:
        yield
    finally:
        _stream.reset(token)


def _stream_handle(source: Any) -> int:
    if hasattr(source, "__cuda_stream__"):
        handle = source.__cuda_stream__()[1]
    else:
        handle = getattr(source, "cuda_stream", getattr(source, "ptr", source))
    if isinstance(handle, bool | float) or not hasattr(handle, "__int__") or not 0 <= int(handle) < 1 << 64:
        raise ArgumentError("bad-setting", "stream", "a CUDA stream or its handle", repr(source))
    return int(handle)


def stream_of(handle: int, owner: object = None) -> Stream:
    return DEFAULT_STREAM if handle in (0, LEGACY_STREAM_HANDLE, _PER_THREAD_HANDLE) else Stream(handle, owner)


def current_stream(otherwise: Stream = DEFAULT_STREAM) -> Stream:
    return _stream.get() or otherwise


def stream_is_chosen() -> bool:
    return _stream.get() is not None


def synchronize() -> None:
    """Waits for all GPU work that lanewise has started, and raises the `KernelError` of a launch that failed."""
    for device in open_accelerators():
        device.synchronize()


def gpu_for_new_arrays() -> DeviceId | None:
    """The GPU on which to allocate, or None for the host."""
    choice = chosen()
    if choice.name is not None:
        return DeviceId(choice.name, choice.device_ordinal()) if choice.target.has_own_memory else None
    for each in TARGETS.values():
        try:
            if each.count_devices and each.count_devices():
                return DeviceId(each.name, each.current_ordinal())
        except TargetError as error:
            message = (
                f"this array is on the host, because {each.vendor or each.name}'s driver is installed but cannot be "
                f"used: {error.message}. To mean the host, set LANEWISE_TARGET=cpu"
            )
            # The warning points at the call of `lw.zeros`, `lw.empty` or `lw.to_device`.
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            break
    return None
