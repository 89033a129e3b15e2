"""Kernels written in CUDA C++: checking a file, and calling its kernels from Python."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from lanewise.diagnostics.errors import ArgumentError, TargetError

if TYPE_CHECKING:
    from lanewise.definitions.cuda.module import CudaModule


def require_clang() -> None:
    try:
        import_module("lanewise.frontend.cuda.libclang")
    except ImportError as error:
        raise TargetError("missing-extra", str(error)) from None


def load_cuda(
    path: str | os.PathLike[str] | None = None,
    *,
    source: str | None = None,
    include: Iterable[str | os.PathLike[str]] = (),
    define: Mapping[str, object] | None = None,
    std: str = "c++17",
) -> CudaModule:
    """The kernels of a CUDA C++ file, or of the text `source`. None of its host code is run.

    Launch one with `module.name[grid, block](...)`, or `module["name<float, 256>"][grid, block, shared_bytes](...)`.
    `include` and `define` are a compiler's `-I` and `-D`. A macro whose value is None is only defined.
    """
    if (path is None) == (source is None):
        raise ArgumentError("bad-setting", "path", "either a path or `source=`", "neither" if path is None else "both")
    if not isinstance(path, str | os.PathLike | None) or "__global__" in str(path):
        raise ArgumentError("bad-setting", "path", "the path of a file", "something else", "give text as `source=`")
    if not isinstance(source, str | None):
        raise ArgumentError("bad-setting", "source", "a `str`", type(source).__name__)
    if not isinstance(define, Mapping | None):
        raise ArgumentError("bad-setting", "define", 'a mapping, such as {"TILE": 16}', repr(define))
    require_clang()
    from lanewise.definitions.cuda.module import CudaModule
    from lanewise.frontend.cuda.parsing import Options

    folders = [include] if isinstance(include, str | os.PathLike) else include
    values = ((name, int(value) if isinstance(value, bool) else value) for name, value in (define or {}).items())
    macros = tuple(name if value is None else f"{name}={value}" for name, value in values)
    options = Options(tuple(map(os.path.abspath, folders)), macros, std)
    return CudaModule(os.path.abspath(path or "source.cu"), source, options)
