"""A base class whose calls go straight to the native launcher once they have a fast path."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from lanewise.devices.registry import CPU
from lanewise.diagnostics.errors import ArgumentError, CompileError, KernelError, TargetError
from lanewise.language.dynamo import Opaque, TraceableCall
from lanewise.runtime import cache as disk
from lanewise.runtime import profiling
from lanewise.runtime.arrays.frameworks import untraced
from lanewise.runtime.interception import interceptor

if TYPE_CHECKING:
    from lanewise.runtime.native.fast_paths import FastPath

MAX_FAST_PATHS = 16
_METH_FASTCALL_AND_KEYWORDS = 0x82


def is_time_to_record(calls: int) -> bool:
    """It is at the 2nd, 4th, 8th, ... call in Python. A single call pays nothing, and one with no fast path little."""
    return calls > 1 and calls & (calls - 1) == 0


def is_time_to_generalise(forms: int) -> bool:
    """Whether to record a path for any sizes, once a program has been called with this many different ones.

    Sizes fall in a few classes, such as those that are worth several threads, and each class needs a path of its own.
    """
    return 3 <= forms < 16 or (forms >= 16 and is_time_to_record(forms))


class NativeCallable(Opaque):
    """Calling it runs the first fast path whose guards pass, or else `call_in_python`."""

    _fast_paths: tuple[FastPath, ...] = ()

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    else:
        # A method would need a Python frame, which costs as much as all the rest of a small call.
        __call__ = TraceableCall(attrgetter("_entry"))

    def _entry(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return untraced(self._dispatch, args, kwargs)
        except (ArgumentError, CompileError, KernelError, TargetError) as error:
            # Our own frames would only bury the message, so they are dropped from the traceback.
            error.with_traceback(None)
            raise

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if as_operator := interceptor(args, kwargs):
            return as_operator(self, args, kwargs)
        if not self._fast_paths and profiling.is_profiling():
            return profiling.call_named(self.name, self.call_in_python, args, kwargs)
        return self.call_in_python(args, kwargs)

    def call_in_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call_again(self, /, *args: Any, **kwargs: Any) -> Any:
        """Serves a call that a fast path has passed on, and that a profiler has therefore seen already."""
        return self._unnamed(*args, **kwargs)

    def add_fast_path(self, *new: FastPath) -> None:
        """Adds fast paths, and drops the oldest if there are too many.

        This makes a new function. A call in progress keeps the old one alive, and with it the old fast paths.
        """
        paths = self._fast_paths = (*new, *self._fast_paths)[:MAX_FAST_PATHS]
        in_python = NativeCallable._entry.__get__(self)
        self._unnamed = _launcher(paths, in_python)
        first = _while_profiling(self.name, self._unnamed)
        self._entry = _launcher([first, *paths], in_python)  # type: ignore[method-assign]


def _launcher(paths: Sequence[FastPath], in_python: Callable[..., Any]) -> Callable[..., Any]:
    table = b"".join((struct.pack("Q", id(in_python)), *map(bytes, paths), bytes(8)))
    return _function_maker()((table, in_python, paths))


def _while_profiling(name: str, served: Callable[..., Any]) -> FastPath:
    """A path that names the call and passes it on, so that a profile shows what the call costs without one."""
    from lanewise.runtime.native.fast_paths import FastPath

    path = FastPath(None)
    path.entry(sys.modules, profiling.MODULE)
    path.gives(attrgetter(profiling.FLAG), SimpleNamespace(**{profiling.FLAG: True}))
    path.hand_over(partial(profiling.call_named, name, served))
    return path


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_size_t), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _function_maker() -> Callable[[object], Callable[..., Any]]:
    from lanewise.devices.cpu.loader import Library

    def make() -> bytes:
        from lanewise.codegen.llvm.machine import host

        return host().object_code(Path(__file__).with_name("launcher.ll").read_text(encoding="utf-8"))

    compiled = disk.load_or_make(disk.key_of("launcher", CPU.device().fingerprint()), make)
    code = Library(compiled, ["launcher"], permanent=True).addresses["launcher"]
    method = _MethodDefinition(b"launch", code, _METH_FASTCALL_AND_KEYWORDS, None)
    # The functions point into `method`, and may be called during shutdown, so it is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_size_t, ctypes.py_object, ctypes.c_void_p)
    new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda state: new_function(ctypes.addressof(method), state, None)
