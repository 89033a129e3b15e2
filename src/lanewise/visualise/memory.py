"""Draws a run's temporaries as SVG: steps from left to right, and offsets in the arena from the bottom up."""

from __future__ import annotations

import re
from collections.abc import Iterator
from html import escape

from lanewise.runtime.plans.trace import ArenaLayout, Trace, arenas_of

_LEFT, _TOP, _HEIGHT, _BELOW, _COLUMN, _CHARACTER = 76, 34, 320, 110, 96, 6.6
"""In pixels."""
_INK, _FAINT, _RULE, _RED = "#1f2430", "#667085", "#e3e6eb", "#b42318"
_FILLS = ("#b9d3f5", "#f7d794", "#b7e1c4", "#e4c3ee", "#f5c0b5", "#c3e5ea")


def draw(trace: Trace, assumed_size: int | None = None) -> str:
    arenas = arenas_of(trace) or {"host": ArenaLayout.of([])}
    width = _LEFT + max(_COLUMN * len(trace.stages), 640) + 20
    panel = _TOP + _HEIGHT + _BELOW
    height = panel * len(arenas) + 24 * (assumed_size is not None)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' font-family="sans-serif" font-size="11" fill="{_INK}">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for number, (name, arena) in enumerate(arenas.items()):
        shapes = _panel(name, arena, trace, width - _LEFT - 20)
        parts += [f'<g transform="translate(0 {number * panel})">', *shapes, "</g>"]
    if assumed_size is not None:
        note = f"Drawn with every size of the inputs, and every size from the data, at {assumed_size:,}."
        parts.append(_text(_LEFT, height - 10, note, f'fill="{_FAINT}"'))
    return "\n".join([*parts, "</svg>"]) + "\n"


def _panel(name: str, arena: ArenaLayout, trace: Trace, width: float) -> Iterator[str]:
    column, floor = width / max(len(trace.stages), 1), _TOP + _HEIGHT
    scale = _HEIGHT / max(arena.peak, 1)
    unshared = sum(each.size for each in arena.temporaries)
    title = f"The {name}'s arena: {_bytes(arena.peak)}, against {_bytes(unshared)} with no reuse."
    title += f" At most {_bytes(arena.lower_bound)} is live at once (dashed)."
    yield _text(_LEFT, 20, title, 'font-size="13"')
    for share in (0, 0.25, 0.5, 0.75, 1):
        y = floor - share * _HEIGHT
        yield f'<path d="M{_LEFT} {y}h{width}" stroke="{_RULE}"/>'
        yield _text(_LEFT - 6, y + 4, _bytes(share * arena.peak), f'text-anchor="end" fill="{_FAINT}"')
    for number, stage in enumerate(trace.stages):
        x = _LEFT + (number + 0.5) * column
        yield f'<path d="M{x + column / 2:.1f} {_TOP}v{_HEIGHT}" stroke="{_RULE}"/>'
        yield _text(x, floor + 14, stage[:24], f'text-anchor="end" transform="rotate(-35 {x:.1f} {floor + 14})"')
    for number, each in enumerate(arena.temporaries):
        x, long = _LEFT + each.first_stage * column + 2, (each.last_stage - each.first_stage + 1) * column - 4
        tall = max(each.size * scale, 1)
        y, tip = floor - arena.offsets[each.temporary_id] * scale - tall, _escaped(f"{each.name}: {each.size:,} bytes")
        shape = f'x="{x:.1f}" y="{y:.1f}" width="{long:.1f}" height="{tall:.1f}" fill="{_FILLS[number % len(_FILLS)]}"'
        yield f'<rect {shape} stroke="{_FAINT}" stroke-width="0.6"><title>{tip}</title></rect>'
        if tall >= 12:
            yield _text(x + long / 2, y + tall / 2 + 4, each.name[: int(long / _CHARACTER)], 'text-anchor="middle"')
    yield f'<path d="M{_LEFT} {floor - arena.lower_bound * scale:.1f}h{width}" stroke="{_RED}" stroke-dasharray="5 3"/>'


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    """Escapes text, and replaces the control characters that XML cannot hold."""
    return escape(re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "\N{REPLACEMENT CHARACTER}", text))


def _bytes(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
