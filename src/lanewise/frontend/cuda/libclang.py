"""Imports clang's Python bindings, and says what to install if they are missing or are another package's."""

from __future__ import annotations

from pathlib import Path

_ADVICE = "CUDA C++ needs the extra `cxx`: pip install 'lanewise[cxx]'"

try:
    from clang import cindex
except ImportError as error:
    raise ImportError(_ADVICE) from error

NATIVE = Path(cindex.__file__).parent / "native"
"""Holds the library, libc++'s headers and clang's own."""

# The packages `libclang` and `clang` install under the same name, with an older library or none.
if not hasattr(cindex.Config, "libcxx_dir") or not (NATIVE / "libcxx").is_dir():
    raise ImportError(f"{_ADVICE}. First remove what hides it: pip uninstall libclang clang libclang-ng")

# The bindings test for the null cursor before every method, by a call into the library. Its kind tells as much.
_NULL_KIND = cindex.CursorKind.INVALID_FILE.value
cindex.Cursor.is_null = lambda cursor: cursor._kind_id == _NULL_KIND

__all__ = ["NATIVE", "cindex"]
