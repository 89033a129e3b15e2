"""Reads the settings of `@lw.kernel`. Their names are checked when decorating, and their values at first use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.definitions.driver.grids import checked_block
from lanewise.diagnostics.diagnostic import did_you_mean
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.kernel import SIZE_LIMIT, Dim3, Settings
from lanewise.language.signature import ArrayType, ConstType, Signature, StaticType, index_fields
from lanewise.language.sizes import Requirement, as_size
from lanewise.logic.poly import Constraint, Poly

Shape: TypeAlias = tuple[Poly, Poly, Poly]
MAX_CASES = 256
"""How many cases of one definition are checked without arguments."""

DEFAULTS: Mapping[str, Any] = {
    "block": 256,
    "threads": None,
    "grid": None,
    "requires": (),
    "specialize": (),
    "may_alias": (),
    "strict": False,
    "allow": (),
    "check_bounds": True,
    "fast_math": False,
    "defaults": {},
}
_ALLOWABLE = (
    "ambiguous-grid",
    "data-race",
    "deadlock",
    "out-of-bounds",
    "possible-out-of-bounds",
    "possible-race",
    "short-grid",
    "unchecked",
    "uninitialized-read",
)


class KernelSettings(NamedTuple):
    block: Shape
    threads: Shape | None
    grid: Shape | None
    requires: tuple[Constraint, ...]
    specialize: Mapping[str, tuple[int, ...]]
    """The values that are listed for each size, if any."""
    checks: Settings

    def block_for(self, sizes: Mapping[str, int]) -> Dim3:
        return checked_block(extent.evaluate(sizes) for extent in self.block)

    def grid_for(self, block: Dim3) -> Shape | None:
        """The grid, in blocks. None if the settings give none, so that only `kernel[grid, block]` can launch it."""
        if self.threads is None:
            return self.grid
        x, y, z = map(Poly.cdiv, self.threads, block)
        return x, y, z

    def launch_sizes(self) -> set[str]:
        return {
            name for shape in (self.block, self.threads, self.grid) for extent in shape or () for name in extent.names
        }

    def size_names(self) -> dict[str, set[str]]:
        """The names of the sizes that each setting uses."""
        parts = {"threads": self.threads or (), "grid": self.grid or (), "requires": self.requires}
        names = {setting: {name for item in items for name in item.names} for setting, items in parts.items()}
        return names | {"specialize": set(self.specialize)}


def defaults_without(*names: str) -> dict[str, Any]:
    return {name: default for name, default in DEFAULTS.items() if name not in names}


def check_names(names: Iterable[str], known: Mapping[str, Any] = DEFAULTS) -> None:
    for name in names:
        if name not in known:
            help = did_you_mean(name, known)
            raise ArgumentError("bad-setting", name, f"one of the settings {', '.join(known)}", "another name", help)


def read_settings(written: Mapping[str, Any], signature: Signature) -> KernelSettings:
    given = {**DEFAULTS, **written}
    if given["threads"] is not None and given["grid"] is not None:
        help = "`threads` counts threads, and `grid` counts blocks"
        raise ArgumentError("bad-setting", "grid", "either `threads` or `grid`", "both", help)
    _check_defaults(given["defaults"], signature)
    specialize = _specialised(given["specialize"])
    block = _shape("block", given["block"])
    if any(extent.names - set(specialize) for extent in block):
        help = "a size is a constant only if `specialize` names it"
        raise ArgumentError("bad-setting", "block", "constants", repr(given["block"]), help)
    checks = Settings(
        strict=_flag("strict", given["strict"]),
        allow=_allowed(given["allow"]),
        check_bounds=_flag("check_bounds", given["check_bounds"]),
        fast_math=_flag("fast_math", given["fast_math"]),
        may_alias=tuple(_alias_pair(pair, signature) for pair in _listed("may_alias", given["may_alias"])),
    )
    threads, grid = (None if given[name] is None else _shape(name, given[name]) for name in ("threads", "grid"))
    # Python has already evaluated a comparison of two constants.
    requires = tuple(_constraint(item) for item in _listed("requires", given["requires"]) if item is not True)
    return KernelSettings(block, threads, grid, requires, specialize, checks)


def _check_defaults(written: object, signature: Signature) -> None:
    constants = [each.name for each in signature.parameters if isinstance(each.type, ConstType | StaticType)]
    if not isinstance(written, Mapping) or not all(name in constants for name in written):
        expected = f"a dict of values for `lw.Const` parameters ({', '.join(constants) or 'there are none'})"
        raise ArgumentError("bad-setting", "defaults", expected, repr(written))


def _listed(setting: str, written: object) -> Sequence[Any]:
    if not isinstance(written, list | tuple):
        raise ArgumentError("bad-setting", setting, "a list", repr(written), f"write `{setting}=[{written!r}]`")
    return written


def _flag(setting: str, written: object) -> bool:
    if not isinstance(written, bool | np.bool_):
        raise ArgumentError("bad-setting", setting, "True or False", repr(written))
    return bool(written)


def _shape(setting: str, written: object) -> Shape:
    items = written if isinstance(written, tuple | list) else (written,)
    extents = [size.poly for item in items if (size := as_size(item)) is not None]
    if not 1 <= len(extents) == len(items) <= 3:
        raise ArgumentError("bad-setting", setting, "a whole number or a size, or up to three of them", repr(written))
    if any((extent.constant or 0) < 0 for extent in extents):
        raise ArgumentError("bad-launch", setting, "no negative number", repr(written))
    x, y, z, *_ = *extents, Poly.of(1), Poly.of(1)
    return x, y, z


def _specialised(written: object) -> dict[str, tuple[int, ...]]:
    if isinstance(written, Mapping):
        return {_size_name(size): _size_values(values) for size, values in written.items()}
    return dict.fromkeys(map(_size_name, _listed("specialize", written)), ())


def _size_values(written: object) -> tuple[int, ...]:
    items = written if isinstance(written, tuple | list | range) else () if written is None else (written,)
    if items[MAX_CASES:]:
        raise ArgumentError("bad-setting", "specialize", f"at most {MAX_CASES} values for a size", "more")
    if not all(isinstance(it, Integral) and not isinstance(it, bool) and 0 <= int(it) < SIZE_LIMIT for it in items):
        raise ArgumentError(
            "bad-setting", "specialize", "whole numbers for a size, as in `{d: (64, 128)}`", repr(written)
        )
    return tuple(dict.fromkeys(map(int, items)))


def _size_name(written: object) -> str:
    size = as_size(written)
    if size is None or size.poly.name is None:
        raise ArgumentError("bad-setting", "specialize", "sizes from `lw.size`", repr(written))
    return size.poly.name


def _constraint(written: object) -> Constraint:
    if not isinstance(written, Requirement):
        raise ArgumentError("bad-setting", "requires", "comparisons of sizes, such as `n % 32 == 0`", repr(written))
    return written.constraint


def _allowed(written: object) -> tuple[str, ...]:
    """Allowing an error also silences the warning that it may happen."""
    codes = [_allowable(code) for code in _listed("allow", written)]
    implied = {"data-race": "possible-race", "out-of-bounds": "possible-out-of-bounds"}
    return tuple(dict.fromkeys(codes + [implied[code] for code in codes if code in implied]))


def _allowable(written: object) -> str:
    if not isinstance(written, str) or written not in _ALLOWABLE:
        raise ArgumentError("bad-setting", "allow", f"one of {', '.join(map(repr, _ALLOWABLE))}", repr(written))
    return written


def _alias_pair(written: object, signature: Signature) -> tuple[str, str]:
    arrays = {each.name: each.type for each in signature.parameters if isinstance(each.type, ArrayType)}
    match written:
        case [str(first), str(second)] if first != second and first in arrays and second in arrays:
            pair = (arrays[first], arrays[second])
            if any(index_fields(array) for array in pair) and any(array.mode != "Array" for array in pair):
                got = f"{written!r}, by which an array of `lw.Index` could be written"
                raise ArgumentError("bad-setting", "may_alias", "arrays of plain elements", got)
            return first, second
    expected = f"pairs of the names of array parameters ({', '.join(arrays)})"
    raise ArgumentError("bad-setting", "may_alias", expected, repr(written))
