"""The table of everything that is spelt differently from one language of the C family to another.

The printer itself writes only what all of them share: operators, declarations, structs and control flow. It asks a
`Dialect` for the rest, and its output is never edited afterwards. Entries with `{fields}` are format strings.
"""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from importlib.resources import files
from itertools import product
from string import Template
from typing import Any

import numpy as np

from lanewise.codegen.cxx.expressions import Expression, Precedence
from lanewise.ir.types import Scalar, boolean, f32, i32
from lanewise.ir.values import Constant, bits_of

_HELPER_NAME = re.compile(r"\blw_\w+")
_DEFINED_NAME = re.compile(r"^(?!//).*?\b(lw_\w+)\b(?! lw_)", re.MULTILINE)
"""The first of our names in a helper, unless that is its result's type."""


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    preambles: Mapping[int, tuple[str, ...]]
    """For each warp size that the dialect supports, the paragraphs that open a file."""
    file_scope: str
    """Wraps a file's `{code}`, so that the user's names cannot clash with the vendor's."""
    entry_scope: str
    """Wraps the `{code}` of entry `{number}` in a file of several, each of which declares its own structs."""
    entry_qualifiers: str
    """What precedes the name of an entry that has `{threads}` threads in a block of shape `{block}`."""
    fast_math_option: str
    """The compiler's option for `fast_math` kernels, or "" if they are compiled like the others."""
    keywords: frozenset[str]
    """Names that no variable may have, besides those in reserved.txt."""

    types: Mapping[Scalar, str]
    integer_suffixes: Mapping[Scalar, str]
    """For literals of the 32- and 64-bit types."""
    half_literal: str
    """A 16-bit float of C type `{type}`, from its `{bits}`."""
    address_spaces: Mapping[str, str]
    """The qualifier for each `Buffer.space`, with a space after it unless it is empty."""
    restrict: str
    no_unroll: str
    """The line before a loop that must not be unrolled."""

    coordinates: Mapping[str, str]
    """For each `Coordinate.kind`, its value along the axis with this `{number}` (0 to 2) and `{letter}` (x to z)."""
    barrier: str
    fences: Mapping[str, str]
    """The statement for each `Fence.scope`. Like `barrier`, it has no semicolon."""

    functions: Mapping[str, str]
    """The function for each operation that does not follow `maths_function` or `helper_function`.

    The operations are the intrinsics, atomics, votes and shuffles, under the names that the printer gives to `call`.
    A key such as `popc_64` is for operands of that many bits, and wins over `popc`. In these three entries, `{name}`
    is the operation, `{scalar}` its IR type and `{type}` its C type. A few operations have further fields.
    """
    maths_function: Mapping[int, str]
    """How the language names C's maths functions, for floats of 32 and of 64 bits."""
    helper_function: str
    """How the helper files name any other operation."""
    helper_files: tuple[str, ...]
    """Files in `helpers/`. Each paragraph defines the first `lw_` name in its code, and may use earlier paragraphs.

    In a file that several dialects share, `$key` stands for that entry of `functions`.
    """
    dynamic_shared: str = ""
    """Declares the bytes `lw_shared`, whose number comes with the launch. Without it, all shared arrays are static."""

    _: KW_ONLY
    is_c: bool = False
    """The language is OpenCL's C: it has no templates, and an array is passed as a buffer and an offset in bytes."""
    generics: Mapping[str, Sequence[dict[str, str]]] = field(default_factory=dict)
    """In place of templates. A helper that has `${key}` is written once for each of that key's substitutions."""
    entry_prefix: str = ""
    warp_qualifiers: str = ""
    """What also precedes an entry that has a warp's collectives."""
    aligned: str = "alignas({bytes})"
    unroll: str = "#pragma unroll"
    """The line before a constant loop that must be unrolled whole."""
    unlikely: str = "{condition}"
    """A `{condition}` under which code should be kept out of line."""

    def call(self, name: str, scalar: Scalar | None, *args: Expression | str | int, **fields: object) -> Expression:
        """A call of the operation `name` for values of type `scalar`, which is None if it has no such type."""
        return self._call(self.helper_function, name, scalar, args, fields)

    def call_maths(self, name: str, scalar: Scalar, *args: Expression) -> Expression:
        return self._call(self.maths_function[scalar.bits], name, scalar, args, {})

    def _call(
        self, default: str, name: str, scalar: Scalar | None, args: tuple[object, ...], fields: Mapping[str, object]
    ) -> Expression:
        pattern = self.functions.get(name, default)
        if scalar:
            pattern = self.functions.get(f"{name}_{scalar.bits}", pattern)
        function = pattern.format(name=name, scalar=scalar or "", type=self.types[scalar] if scalar else "", **fields)
        return Expression(f"{function}({', '.join(map(str, args))})")

    def coordinate(self, kind: str, axis: int) -> Expression:
        return Expression(self.coordinates[kind].format(number=axis, letter="xyz"[axis]))

    def cast(self, to: Scalar, operand: Expression) -> Expression:
        return Expression(f"({self.types[to]}){operand.within(Precedence.PREFIX)}", Precedence.PREFIX)

    def literal(self, constant: Constant) -> Expression:
        """An expression of exactly the constant's type, since overloads and templates are chosen by it."""
        scalar, value, suffixes = constant.type, constant.value, self.integer_suffixes
        if scalar is boolean:
            return Expression("true" if value else "false")
        if scalar.is_float and scalar.bits == 8:
            return self.literal(Constant(scalar.unsigned, bits_of(constant)))
        if scalar.is_float:
            if scalar.bits == 16 or not math.isfinite(value):
                bits = np.array(value, scalar.dtype).view(scalar.unsigned.dtype).item()
                if scalar.bits == 16:
                    return Expression(self.half_literal.format(type=self.types[scalar], bits=f"{bits:#06x}"))
                return self.call("bits_as", scalar, f"{bits:#x}{suffixes[scalar.unsigned]}")
            text = f"{np.float32(value)!s}f" if scalar is f32 else repr(value)
        elif scalar.bits < 32:
            return self.cast(scalar, self.literal(Constant(i32, value)))
        elif scalar.is_signed and value == scalar.lowest:
            return Expression(f"{value + 1}{suffixes[scalar]} - 1", Precedence.SUM)
        else:
            text = (f"{value:#x}" if value > 0xFFFF and not scalar.is_signed else str(value)) + suffixes[scalar]
        return Expression(text, Precedence.PREFIX if text.startswith("-") else Precedence.ATOM)

    def helpers_for(self, code: str) -> list[str]:
        """The definitions of the helpers that `code` uses, directly or not, in an order that compiles."""
        wanted = set(_HELPER_NAME.findall(code))
        found = []
        for name, definition in reversed(self._helpers):
            if name in wanted:
                wanted.update(_HELPER_NAME.findall(definition))
                found.append(definition)
        return found[::-1]

    @cached_property
    def _helpers(self) -> list[tuple[str, str]]:
        folder = files("lanewise.codegen.cxx") / "helpers"
        functions = dict(self.functions)
        paragraphs = [
            Template(text).substitute(ChainMap[str, Any](*chosen, functions))
            for text in "\n".join((folder / name).read_text("utf-8") for name in self.helper_files).split("\n\n")
            for chosen in product(*(options for key, options in self.generics.items() if f"${{{key}}}" in text))
        ]
        return [(match[1], text.strip()) for text in paragraphs if (match := _DEFINED_NAME.search(text))]
