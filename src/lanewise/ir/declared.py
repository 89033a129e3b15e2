"""How C++ source declared an object whose buffer is flat, so that a message can name an element as the source does."""

from __future__ import annotations

from typing import NamedTuple


class Declared(NamedTuple):
    """An array if it has an `element`, a struct if it has `members`, and else a scalar. Sizes are in bytes."""

    size: int
    element: Declared | None = None
    members: tuple[tuple[int, str, Declared], ...] = ()
    """Each with its offset, and its selector, such as `.x`."""

    def path(self, offset: int, size: int = 1) -> str:
        """As `[3][4].x`: the smallest part that holds `size` bytes from `offset`. The first index may be any number."""
        if self.element is not None:
            index, rest = divmod(offset, self.element.size)
            is_part = size < self.element.size or self.element.element is not None
            return f"[{index}]" + (self.element.path(rest, size) if is_part else "")
        for start, selector, member in self.members:
            if start <= offset and offset + size <= start + member.size:
                return selector + member.path(offset - start, size)
        return ""

    @property
    def innermost(self) -> Declared:
        return self.element.innermost if self.element else self

    @property
    def lengths(self) -> tuple[int, ...]:
        """Those of an array's rows, from the second axis on."""
        row = self.element
        return (row.size // row.element.size, *row.lengths) if row and row.element else ()
