"""All that is fixed before a kernel is typed and checked."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from lanewise.ir.kernel import Dim3, Settings
from lanewise.ir.types import Element
from lanewise.logic.poly import Constraint, Poly


@dataclass(frozen=True)
class Specialisation:
    block: Dim3
    grid: tuple[Poly, Poly, Poly] | None
    """In blocks. None if the call gives it."""
    warp_size: int = 32
    requires: tuple[Constraint, ...] = ()
    settings: Settings = field(default_factory=Settings)
    types: Mapping[TypeVar, Element] = field(default_factory=dict)
    constants: Mapping[str, tuple[int | float, ...]] = field(default_factory=dict)
    """The value of each `lw.Const` parameter, taken apart into scalars."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The sizes that `specialize` names."""

    @property
    def key(self) -> Hashable:
        """Tells the specialisations of one definition apart. `repr` tells 0.0 from -0.0."""
        # Two classes may declare equal records, with different methods.
        types = frozenset((*pair, getattr(pair[1], "struct", None)) for pair in self.types.items())
        return self.block, self.grid, self.warp_size, types, repr((self.constants, self.sizes))
