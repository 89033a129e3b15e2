"""All that is fixed before a kernel is typed and checked."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from lanewise.ir.kernel import Dim3, Settings
from lanewise.ir.types import Element
from lanewise.language.signature import root_name
from lanewise.language.signature.statics import StaticValue
from lanewise.logic.poly import Constraint, Poly

ConstantArgument: TypeAlias = tuple[int | float, ...] | StaticValue
"""Plain data is taken apart into scalars."""


@dataclass(frozen=True)
class Specialisation:
    block: Dim3
    grid: tuple[Poly, Poly, Poly] | None
    """In blocks. None if the call gives it."""
    warp_size: int = 32
    requires: tuple[Constraint, ...] = ()
    settings: Settings = field(default_factory=Settings)
    types: Mapping[TypeVar, Element] = field(default_factory=dict)
    constants: Mapping[str, ConstantArgument] = field(default_factory=dict)
    """The value of each `lw.Const` parameter, and None for each optional one that is absent."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The sizes that `specialize` names."""

    @property
    def absent(self) -> frozenset[str]:
        return absent_in(self.constants)

    @property
    def key(self) -> Hashable:
        """Tells the specialisations of one definition apart. `repr` tells 0.0 from -0.0."""
        # Two classes may declare equal records, with different methods.
        types = frozenset((*pair, getattr(pair[1], "struct", None)) for pair in self.types.items())
        statics = tuple(each for each in self.constants.values() if isinstance(each, StaticValue))
        return self.block, self.grid, self.warp_size, types, repr((self.constants, self.sizes)), statics


def absent_in(constants: Mapping[str, ConstantArgument]) -> frozenset[str]:
    """The written parameters whose argument is None."""
    return frozenset(
        root_name(name) for name, it in constants.items() if isinstance(it, StaticValue) and it.value is None
    )
