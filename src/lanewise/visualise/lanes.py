"""Draws a kernel as SVG: its source beside the lanes that reach each line. Warps that look alike share a column."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from lanewise.ir.kernel import Kernel
from lanewise.visualise.source_lines import SourceLine, WarpLanes

_CHARACTER, _LINE, _MARGIN, _GAP, _BAR = 7.3, 20, 14, 16, 13
"""In pixels."""
_WARP_WIDTH = 192
_MOST_COLUMNS = 3
_INK, _FAINT, _RED, _RED_GROUND = "#1f2430", "#667085", "#b42318", "#fdecea"
_TOGETHER, _MAYBE, _IDLE = "#2563b0", "#f2b036", "#e3e6eb"
_LEGEND = (
    (_TOGETHER, "get here all together, or none"),
    (_MAYBE, "may or may not, lane by lane"),
    (_IDLE, "never get here"),
)


def draw(kernel: Kernel, rows: Sequence[SourceLine]) -> str:
    alike: dict[object, list[int]] = defaultdict(list)
    for warp, first in enumerate(range(0, kernel.block_threads, kernel.warp_size)):
        lanes = min(kernel.warp_size, kernel.block_threads - first)
        alike[lanes, *(row.warps[warp] for row in rows if row.warps)].append(warp)
    columns = list(alike.values())[:_MOST_COLUMNS]

    source_x = _MARGIN + _CHARACTER * (len(str(rows[-1].number)) + 2)
    lanes_x = source_x + _CHARACTER * max(40, *(len(row.text) for row in rows[1:] or rows)) + _GAP
    remarks_x = lanes_x + len(columns) * (_WARP_WIDTH + _GAP)
    width = max(remarks_x + _CHARACTER * max(len(row.remark) for row in rows), _CHARACTER * 122) + _MARGIN
    width = max(width, source_x + _CHARACTER * len(rows[0].text) + _MARGIN)

    y = _MARGIN
    shapes = [_text(_MARGIN, y, f"a block of {kernel.block_threads} threads, in warps of {kernel.warp_size}", _FAINT)]
    shapes += (_text(lanes_x + at * (_WARP_WIDTH + _GAP), y, _title(warps), _FAINT) for at, warps in enumerate(columns))
    y += 6
    for row in rows:
        y += _LINE
        room = int((width - source_x - _MARGIN) / _CHARACTER)
        errors = (f"error[{error.code}]: {error.message}" for error in row.errors)
        messages = [line for error in errors for line in textwrap.wrap(error, room)]
        if messages:
            shapes.append(_box(0, y - 1, width, _LINE * (1 + len(messages)), _RED_GROUND))
        shapes += (_text(_MARGIN, y, str(row.number), _FAINT), _text(source_x, y, row.text, _INK))
        for at, warps in enumerate(columns if row.warps else ()):
            lanes = min(kernel.warp_size, kernel.block_threads - warps[0] * kernel.warp_size)
            shapes += _bars(lanes_x + at * (_WARP_WIDTH + _GAP), y, row.warps[warps[0]], row.width, lanes, kernel)
        shapes.append(_text(remarks_x, y, row.remark, _FAINT))
        for message in messages:
            y += _LINE
            shapes.append(_text(source_x, y, message, _RED))
    y += 2 * _LINE
    shapes += _legend(y)
    if hidden := sorted(warp for warps in list(alike.values())[_MOST_COLUMNS:] for warp in warps):
        y += _LINE
        shapes.append(_text(_MARGIN, y, f"not drawn: {_title(hidden)}", _FAINT))
    height = y + _LINE + _MARGIN
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        f'viewBox="0 0 {width:.0f} {height}" font-family="DejaVu Sans Mono, Menlo, monospace" font-size="12">'
    )
    title = f"<title>The lanes of {escape(kernel.name)}</title>"
    return "\n".join([head, title, _box(0, 0, width, height, "#ffffff"), *filter(None, shapes), "</svg>\n"])


def _title(warps: Sequence[int]) -> str:
    runs = [[warp for _, warp in run] for _, run in groupby(enumerate(warps), lambda pair: pair[1] - pair[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return f"warp{'s' * (len(warps) > 1)} {', '.join(parts if len(parts) <= 4 else [*parts[:3], '...'])}"


def _bars(x: float, y: float, warp: WarpLanes, same: int, lanes: int, kernel: Kernel) -> Iterator[str]:
    """Draws one warp at one line. Adjacent lanes that hold the same value merge into one bar."""
    pitch = _WARP_WIDTH / kernel.warp_size
    for (_, is_on), run in groupby(range(lanes), lambda lane: _bar_of(lane, warp, same)):
        first, *others = run
        colour = _IDLE if not is_on else _TOGETHER if warp.together else _MAYBE
        yield _box(round(x) + first * pitch, y + 2, (1 + len(others)) * pitch - 1, _BAR, colour)


def _bar_of(lane: int, warp: WarpLanes, same: int) -> tuple[int, bool]:
    return (lane // same, True) if warp.lanes >> lane & 1 else (lane, False)


def _legend(y: float) -> Iterator[str]:
    x = float(_MARGIN)
    for colour, meaning, width in (*((*entry, 5) for entry in _LEGEND), (_TOGETHER, "hold the same value", 29)):
        yield _box(x, y + 2, width, _BAR, colour)
        yield _text(x + width + 8, y, meaning, _FAINT)
        x += width + round(_CHARACTER * (len(meaning) + 4))


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, colour: str) -> str:
    """Uses no-break spaces, since web pages collapse plain ones, and drops the control characters that XML forbids."""
    shown = escape(re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", text), quote=False).replace(" ", "&#160;")
    return shown and f'<text x="{x:g}" y="{y + 13:g}" fill="{colour}">{shown}</text>'
