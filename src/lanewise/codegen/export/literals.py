"""Writes text and bytes as C++ literals. They hold only printable ASCII, so the user's text can never become code."""

from __future__ import annotations

import re
from textwrap import indent

from lanewise.ir.sites import Site
from lanewise.ir.types import Scalar, bf16

_SIMPLE_SPEC = re.compile(r"([+ ]?0?\d{0,4}(?:\.\d{1,4})?)([deEfFgGxXo]?)")
_KINDS = {"boolean": "b", "signed": "i", "unsigned": "u", "float": "f"}
_BYTES_PER_LINE = 40


def string(text: str) -> str:
    """A string literal. `?` is escaped too, since some compilers still read trigraphs."""
    data = text.encode(errors="backslashreplace")
    escaped = "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in data)
    return f'std::string("{escaped}", {len(data)})' if 0 in data else f'"{escaped}"'


def byte_array(name: str, data: bytes) -> str:
    """The definition of an array that holds `data` and then a zero, which the driver needs after PTX."""
    rows = (data[at : at + _BYTES_PER_LINE] for at in range(0, len(data), _BYTES_PER_LINE))
    numbers = "".join(f"{','.join(map(str, row))},\n" for row in rows)
    return f"alignas(16) inline const unsigned char {name}[] = {{\n{indent(numbers, '  ')}  0}};"


def site(found: Site) -> str:
    """An initialiser for a `Site` of host/reports.hpp."""
    pieces, text, values = [], "", zip(found.types, found.specs, strict=True)
    for part in found.parts:
        if part is None:
            scalar, spec = next(values)
            kind = "B" if scalar is bf16 else _KINDS[scalar.kind]
            pieces.append(f"{{{string(text)}, '{kind}', {scalar.bits}{_printf_format(scalar, spec)}}}")
        text = "" if part is None else text + part
    pieces.append(f"{{{string(text)}}}")
    return f"{{{string(found.code)}, {string(found.span.file)}, {found.span.line}, {{{', '.join(pieces)}}}}}"


def _printf_format(scalar: Scalar, spec: str) -> str:
    """A comma and the `printf` format for `spec`, or "" if there is none, so that the value is shown plainly."""
    if not spec or not (match := _SIMPLE_SPEC.fullmatch(spec)):
        return ""
    flags, letter = match.groups()
    if scalar.is_float:
        return f', "%{spec}"' if letter else ""
    if letter in ("", "d"):
        return f', "%{flags}ll{"d" if scalar.is_signed else "u"}"'
    return f', "%{flags}ll{letter}"' if letter in "xXo" and not scalar.is_signed else ""
