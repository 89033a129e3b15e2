"""The annotations that users write. They only record their arguments: `language.signature` gives them meaning."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from lanewise.ir.types import Annotation

Mode = Literal["Array", "Mut", "Out"]


@dataclass(frozen=True, eq=False)
class ArraySpelling(Annotation):
    mode: Mode
    element: object
    shape: tuple[object, ...]

    def __repr__(self) -> str:
        return f"{self.mode}[{', '.join(map(repr, (self.element, *self.shape)))}]"


class Array:
    """`Array[f32, n, m]`: an array that is only read."""

    mode: ClassVar[Mode] = "Array"

    def __class_getitem__(cls, arguments: object) -> ArraySpelling:
        element, *shape = arguments if isinstance(arguments, tuple) else (arguments,)
        return ArraySpelling(cls.mode, element, tuple(shape))


class Mut(Array):
    """`Mut[f32, n]`: an array that is read and written."""

    mode = "Mut"


class Out(Array):
    """`Out[f32, n]`: a `Mut` that the call returns, and allocates as zeros if it is left out."""

    mode = "Out"


@dataclass(frozen=True, eq=False)
class Spelling(Annotation):
    """`head[argument]`. Only `lw.Index[n]` can be called, in compiled code."""

    head: type
    argument: object

    def __repr__(self) -> str:
        arguments = self.argument if isinstance(self.argument, tuple) else (self.argument,)
        return f"{self.head.__name__}[{', '.join(map(repr, arguments))}]"


class _Subscripted:
    def __class_getitem__(cls, argument: object) -> Any:
        return Spelling(cls, argument)


class Const(_Subscripted):
    """`lw.Const[i32]`: a parameter that is known at compile time. Each value compiles separately.

    It may also hold an enum, `str`, `Literal[...]`, `type`, `type[T]`, `Callable`, or `object` for any of those.
    """


class Index(_Subscripted):
    """`lw.Index[n]`: an `i64` in `[0, n)`, which indexes with no check. `lw.Index[n, i32]` is an `i32`."""


class OnDevice(_Subscripted):
    """`lw.OnDevice[Array[f32, n]]`: an algorithm's parameter that arrives as an `lw.DeviceArray` on the target."""


class Uniform(_Subscripted):
    """`lw.Uniform[i32]`: a helper's parameter that must be the same in all lanes of a warp."""


class Warp(_Subscripted):
    """`lw.Warp[lw.All]`, or a half such as `lw.Warp[lw.Even]`. Bare `lw.Warp` is any set of a warp's lanes."""


class Tile(_Subscripted):
    """`lw.Tile[8]`: eight adjacent lanes."""


class LaneMask:
    """What `ballot` and `match_any` give."""


class GridPos:
    """A stencil's cell. `a[pos]` is its element of an array of the grid's shape, and the methods read neighbours."""

    x: int
    y: int
    z: int
    idx: Callable[[], int]
    """The cell's number in row-major order."""
    at: Callable[..., Any]
    """`at(a, dx, dy=0, dz=0)`."""
    west: Callable[[Any], Any]
    """At x - 1, and `east` at x + 1."""
    east: Callable[[Any], Any]
    north: Callable[[Any], Any]
    """At y - 1, and `south` at y + 1."""
    south: Callable[[Any], Any]
    up: Callable[[Any], Any]
    """At z - 1, and `down` at z + 1."""
    down: Callable[[Any], Any]


@dataclass(frozen=True)
class LaneSet:
    """A set of lanes known at compile time: odd or even, in the high or the low half. `&` intersects two."""

    odd: bool | None = None
    high: bool | None = None

    def __and__(self, other: LaneSet) -> LaneSet:
        if {self.odd, other.odd} == {True, False} or {self.high, other.high} == {True, False}:
            raise ValueError(f"{self} and {other} have no lane in common")
        return LaneSet(other.odd if self.odd is None else self.odd, other.high if self.high is None else self.high)

    def lanes(self, width: int) -> list[int]:
        of_parity = (lane for lane in range(width) if self.odd in (None, lane % 2 == 1))
        return [lane for lane in of_parity if self.high in (None, lane >= width // 2)]

    def __repr__(self) -> str:
        parity = [] if self.odd is None else ["Odd" if self.odd else "Even"]
        half = [] if self.high is None else ["HighHalf" if self.high else "LowHalf"]
        return " & ".join(parity + half) or "All"


All = LaneSet()
Even, Odd = LaneSet(odd=False), LaneSet(odd=True)
LowHalf, HighHalf = LaneSet(high=False), LaneSet(high=True)
