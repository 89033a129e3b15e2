"""Turns the user's names into identifiers that are valid, unique, and not reserved by the language or its headers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

C_NAMES = {"abs": "fabs", "round": "rint", "muladd": "fma"}
"""The float intrinsics whose name in C differs from their name in the IR."""
_VENDOR_PREFIX = re.compile(r"lw_|cu(da)?[A-Z]|CUDA|CU_|NV_|hip[A-Z]|HIP_|cl_(khr|ext|intel|amd|nv|APPLE|clang)_")
LIKE_A_MACRO = re.compile(r"[A-Z][A-Z\d]{2,}|[A-Z][A-Z\d]*_\w*[^_]|(PRI|SCN)\w*[^_]")
"""Names that the system's headers may have defined, such as `EDOM`, `M_PI` and `L_tmpnam`."""


class Names:
    """Hands out the identifiers of one scope."""

    def __init__(self, called: Iterable[str] = (), keywords: Iterable[str] = ()) -> None:
        """`called` are the intrinsics that the kernel uses: a variable may be named `y0` unless it would hide one."""
        used = {C_NAMES.get(name, name) + suffix for name in called for suffix in ("", "f")}
        self._taken = (used & _reserved()["functions"]).union(keywords)
        self._counts: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        """A new identifier: `hint` itself if that is legal and free, and otherwise something close to it."""
        stem = name = identifier(hint, "keywords") if hint else "t"
        if LIKE_A_MACRO.fullmatch(name):
            name += "_"
        while name in self._taken or not (hint or self._counts[stem]):
            self._counts[stem] += 1
            name = f"{stem.rstrip('_')}{'_' if hint else ''}{self._counts[stem]}"
            name += "_" * bool(LIKE_A_MACRO.fullmatch(name))
        self._taken.add(name)
        return name


def entry_name(kernel_name: str) -> str:
    """The kernel's symbol, which must also differ from every function in the compiler's C library."""
    return identifier(kernel_name, "keywords", "functions", "symbols")


def identifier(hint: str, *sections: str) -> str:
    """`hint` in ASCII, changed if it is reserved by C++, by a vendor, or by one of the `sections` of reserved.txt."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda other: f"_u{ord(other[0]):04x}", hint.replace(".", "_"))
    if name.startswith("__") or re.match(r"_[A-Z]|\d|_?$", name) or _VENDOR_PREFIX.match(name):
        name = f"v_{name}"
    name = re.sub("__+", "_", name)
    return f"{name}_" if any(name in _reserved()[section] for section in sections) else name


@cache
def _reserved() -> dict[str, frozenset[str]]:
    text = (files("lanewise.codegen.cxx") / "reserved.txt").read_text("utf-8")
    _, *parts = re.split(r"^\[(\w+)\].*$", text, flags=re.MULTILINE)
    return {section: frozenset(words.split()) for section, words in zip(parts[::2], parts[1::2], strict=True)}
