"""Numbers a kernel's checks and prints. Compiled code reports a site and raw values, and the host makes the text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.diagnostics.errors import KernelError
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Dim3, Kernel
from lanewise.ir.types import Scalar, f64
from lanewise.ir.walk import walk

_HELPS = {
    "data-race": "order the two with a barrier, or use an atomic; the `debug` target shows both lines",
    "deadlock": "wait for your own block with `lw.sync_threads()`, and for another only if it has already started",
}


@dataclass(frozen=True, slots=True)
class Site:
    span: Span
    code: str
    """A check's code, or `print`."""
    parts: tuple[str | None, ...]
    """The message's text, with None for each value."""
    types: tuple[Scalar, ...]
    specs: tuple[str, ...]

    @staticmethod
    def of(op: n.Check | n.Print) -> Site:
        code = op.code if isinstance(op, n.Check) else "print"
        parts = tuple(part if isinstance(part, str) else None for part in op.message)
        values = [part for part in op.message if isinstance(part, n.Formatted)]
        return Site(op.span, code, parts, tuple(it.value.type for it in values), tuple(it.spec for it in values))

    def decode(self, words: Sequence[int]) -> list[int | float]:
        """Each value travels as a 64-bit word with its bits at the low end. The other bits are ignored."""
        return [_from_word(int(word), scalar) for word, scalar in zip(words, self.types, strict=False)]

    def text(self, values: Sequence[int | float]) -> str:
        shown = map(_format, values, self.types, self.specs)
        return "".join(next(shown) if part is None else part for part in self.parts)

    def error(self, values: Sequence[int | float], thread: Dim3, block: Dim3) -> KernelError:
        message = f"{describe_thread(thread, block)} {self.text(values)}"
        return KernelError(self.code, message, self.span, thread, block, values, help=_HELPS.get(self.code, ""))


def reporting_ops(kernel: Kernel) -> list[n.Check | n.Print]:
    """A site's number is its position here."""
    return [op for op in walk(kernel.body) if isinstance(op, n.Check | n.Print)]


def describe_thread(thread: Dim3, block: Dim3) -> str:
    return f"thread {_coordinates(thread)} of block {_coordinates(block)}"


def _coordinates(xyz: Dim3) -> str:
    return str(xyz if xyz[2] else xyz[:2] if xyz[1] else xyz[0])


def _from_word(word: int, scalar: Scalar) -> int | float:
    number: int | float = np.frombuffer((word % (1 << 64)).to_bytes(8, "little"), scalar.dtype)[0].item()
    return number


def _format(value: int | float, scalar: Scalar, spec: str) -> str:
    if not spec and scalar.is_float and scalar is not f64:
        return str(scalar.dtype.type(value))
    return format(value, spec)
