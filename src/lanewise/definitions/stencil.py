"""`@lw.stencil`: a kernel with a thread for each cell of a grid. The launch follows from the grid's shape."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, get_args, overload

from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.driver.grids import checked_block, given_shape
from lanewise.definitions.driver.settings import defaults_without
from lanewise.definitions.driver.variants import Variants
from lanewise.definitions.kernel import Kernel
from lanewise.devices.registry import Target
from lanewise.diagnostics.diagnostic import diagnose
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.ir.kernel import MAX_GRID, Dim3
from lanewise.ir.stencil import Boundary
from lanewise.language import signature as s
from lanewise.language.definition import Definition
from lanewise.language.signature.flattening import MOST_BYTES_BY_VALUE, with_bundles
from lanewise.language.signature.reading import read_signature
from lanewise.language.signature.specialisation import Specialisation
from lanewise.logic.poly import Poly
from lanewise.runtime.bounded import remember
from lanewise.runtime.targets import chosen

if TYPE_CHECKING:
    from lanewise.frontend.python.entries.kernel import TypedKernel
    from lanewise.frontend.python.entries.positions import GridShape
    from lanewise.frontend.python.entries.stencil import StencilSource

_SETTINGS = {"halo": 1, "boundary": "interior", "tile": None, **defaults_without("block", "threads", "grid")}
_MAX_HALO = 1 << 20
_TILES: Mapping[int, Dim3] = {1: (256, 1, 1), 2: (32, 8, 1), 3: (32, 4, 4)}
"""The default block, by the grid's number of axes."""
_ROW: Dim3 = (256, 1, 1)
"""The block on a target that `prefers_rows`. It overrides `tile`, but not where short rows would leave warps idle."""


class StencilVariants(Variants):
    """`signature` is the one that callers see, without the `lw.GridPos` parameter."""

    def __init__(self, definition: Definition) -> None:
        from lanewise.frontend.python.entries.stencil import StencilSource

        whole, given = (
            with_bundles(read_signature(definition), MOST_BYTES_BY_VALUE),
            {**_SETTINGS, **definition.settings},
        )
        position = _position_of(whole)
        passed = tuple(parameter for parameter in whole.parameters if parameter is not position)
        super().__init__(definition, replace(whole, parameters=passed))
        halo, modes = _halo(given["halo"]), given["boundary"]
        boundary = tuple(map(_boundary, modes)) if isinstance(modes, tuple | list) else _boundary(modes)
        self._source: StencilSource = StencilSource(definition, whole, position.name, halo, boundary)
        self._tile = None if given["tile"] is None else checked_block(given_shape("tile", given["tile"]), "tile")
        self._shapes: dict[Hashable, tuple[GridShape, Callable[[], bool]]] = {}

    def _with_own_launch(
        self, special: Specialisation, sizes: Mapping[str, int], target: Target | None
    ) -> Specialisation:
        """Chooses the block and the grid. If the tiles outnumber the largest grid, each block loops over several."""
        extents = self._shape(special).extents[::-1]
        target = target or chosen().target
        x, y, z = _TILES[len(extents)]
        x, y, z = self._tile or (x, y, min(z, max(1, target.limits.block_threads // (x * y))))
        if target.prefers_rows:
            is_narrow = extents[0].names <= sizes.keys() and extents[0].evaluate(sizes) < _ROW[0] // 2
            x, y, z = _TILES[len(extents)] if is_narrow else _ROW
        block = x, y if len(extents) > 1 else 1, z if len(extents) > 2 else 1
        grid = [Poly.of(1)] * 3
        for axis, extent in enumerate(extents):
            tiles = extent.cdiv(block[axis])
            too_many = tiles.names <= sizes.keys() and tiles.evaluate(sizes) > MAX_GRID[axis]
            grid[axis] = Poly.of(MAX_GRID[axis]) if too_many else tiles
        return replace(special, block=block, grid=(grid[0], grid[1], grid[2]))

    def _shape(self, special: Specialisation) -> GridShape:
        from lanewise.frontend.python.entries.stencil import find_shape

        key = replace(special, block=_ROW, grid=None).key
        with compiling(self.signature.name):
            if key not in self._shapes or self._shapes[key][1]():
                remember(self._shapes, key, find_shape(self._source, special))
            shape, boundary = self._shapes[key][0], self._source.boundary
        if isinstance(boundary, tuple) and len(boundary) != len(shape.extents):
            expected = f"one mode, or one for each axis of the grid {shape}"
            raise ArgumentError("bad-setting", "boundary", expected, repr(boundary))
        return shape

    def _build(self, definition: Definition, special: Specialisation) -> TypedKernel:
        from lanewise.frontend.python.entries.stencil import build_stencil

        return build_stencil(self._source, self._shape(special), special)


def _position_of(signature: s.Signature) -> s.Parameter:
    found = [parameter for parameter in signature.parameters if isinstance(parameter.type, s.PositionType)]
    if len(found) != 1:
        message = f"a stencil has one `lw.GridPos` parameter, but `{signature.name}` has {len(found) or 'none'}"
        span, help = (found[1].span, "leave this one out") if found else (signature.span, "add `pos: lw.GridPos`")
        raise CompileError([diagnose("type-mismatch", span, message, help=help)])
    return found[0]


def _halo(written: object) -> int:
    if not isinstance(written, Integral) or isinstance(written, bool) or not 0 <= int(written) <= _MAX_HALO:
        raise ArgumentError("bad-setting", "halo", f"a whole number from 0 to {_MAX_HALO}", repr(written))
    return int(written)


def _boundary(written: object) -> Boundary:
    modes: tuple[Boundary, ...] = get_args(Boundary)
    if not isinstance(written, str) or written not in modes:
        ours = {"constant": "zero", "edge": "clamp", "nearest": "clamp", "periodic": "wrap", "mirror": "reflect"}
        help = f"write `{ours[written]!r}`" if isinstance(written, str) and written in ours else ""
        raise ArgumentError("bad-setting", "boundary", f"one of {', '.join(map(repr, modes))}", repr(written), help)
    return modes[modes.index(written)]


class Stencil(Kernel):
    """One cell's work. Calling it does that for the whole grid, and returns its `Out` arrays."""

    known_settings = _SETTINGS
    variants_type = StencilVariants

    def __getitem__(self, shape: Any) -> NoReturn:
        help = f"`{self.name}.options(tile=...)` sets the block's shape"
        raise ArgumentError("bad-launch", self.name, "a plain call, which covers the whole grid", "`[...]`", help)


@overload
def stencil(function: Callable[..., Any], /, **settings: Any) -> Stencil: ...
@overload
def stencil(**settings: Any) -> Callable[[Callable[..., Any]], Stencil]: ...
def stencil(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Marks one grid cell's work. The cell is the parameter of type `lw.GridPos`, which a call leaves out.

    - `halo`: how far it reads along any axis. The default is 1.
    - `boundary`: `"interior"`, the default, skips cells within `halo` of an edge. `"zero"`, `"clamp"`, `"wrap"` and
      `"reflect"` compute every cell, as `numpy.pad` with `constant`, `edge`, `wrap` and `reflect`. A tuple
      gives a mode for each axis, in the order of an array's indices.
    - `tile`: a hint for the block's shape, as `(x, y, z)`.
    - The settings of `lw.kernel`, but for `block`, `threads` and `grid`.
    """
    return Stencil.decorate(function, settings)
