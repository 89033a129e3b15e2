"""Scalars in memory, for state that a pass would find tedious to thread through SSA values.

OpenCL's compilers keep a thread's own in registers.
"""

from __future__ import annotations

from typing import Literal

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.types import Scalar, fields_of
from lanewise.ir.values import Buffer


def variable(name: str, scalar: Scalar, span: Span, space: Literal["local", "shared"] = "local") -> n.Place:
    """Its value is undefined until it is stored."""
    return n.Place(Buffer(name or "saved", space, scalar, (), True, span), (), fields_of(scalar)[0])
