"""The skeleton of a matrix product on `warp.mma`. `skeletons.py` explains the arguments."""

from typing import Any

from lanewise.language import names as lw
from lanewise.language.definition import func
from lanewise.library.tiling import corner


@func
def _stage(block: Any, view: Any, read: Any, runs_along: Any, piece: Any, count: Any, length: Any) -> None:
    """Fills a view with `read(index, depth)`, and with zeros from `count` and `length` on.

    Neighbouring threads take neighbouring pieces of the axis that is contiguous in memory.
    """
    side, depth = view.shape
    across = (depth if runs_along else side) // piece

    def copy(is_whole: Any) -> None:
        for part in range(0, side * depth // piece, block.size):
            line, start = (part + block.rank) // across, (part + block.rank) % across * piece
            for offset in range(piece):
                at, k = (line, start + offset) if runs_along else (start + offset, line)
                if is_whole or (at < count and k < length):
                    view[at, k] = read(at, k)
                else:
                    view[at, k] = 0

    if side <= count and depth <= length:
        copy(True)
    else:
        copy(False)


@func
def product(block: Any, lengths: Any, tiling: Any, factors: Any, types: Any, span: Any, finish: Any) -> None:
    """Each block has a square of the result, and each of its warps a part of that.

    A factor is its tile of shared memory, whether the rows of that run along the sum, its code, and whether its memory
    runs along the sum. Unless `span` is 0, each so many terms are summed apart, and then added to a total.
    """
    (rows, columns, length), (side, height, width, depth, piece), (accumulator, total_type) = lengths, tiling, types
    plane, top, left = corner(rows, columns, side)
    i, j = lw.warp_idx // (side // width) * height, lw.warp_idx % (side // width) * width

    def staged(factor: Any, first: Any, count: Any, base: Any) -> Any:
        tile, lies_along, read, runs_along = factor
        view = tile[:, :depth] if lies_along else tile[:, :side].T

        def element(at: Any, k: Any) -> Any:
            return read(plane, first + at, base + k)[0]

        _stage(block, view, element, runs_along, piece, count - first, length - base)
        return view

    def summed(start: Any, stop: Any) -> Any:
        acc = lw.fragment(accumulator, height, width)
        for base in range(start, stop, depth):
            a, b = staged(factors[0], top, rows, base), staged(factors[1], left, columns, base)
            block.sync()
            acc = lw.warp().mma(a[i : i + height], b[j : j + width].T, acc)
            block.sync()
        return acc.astype(total_type)

    def put(value: Any, row: Any, column: Any) -> Any:
        if top + i + row < rows and left + j + column < columns:
            finish(plane, top + i + row, left + j + column, value)
        return value

    if span:
        total = lw.fragment(total_type, height, width)
        for start in range(0, length, span):
            total = total + summed(start, min(start + span, length))
        total.map(put)
    else:
        summed(0, length).map(put)
