"""Keeps a table of earlier work from growing without end, so that the compiled code in it is freed."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeVar

_T = TypeVar("_T")


def remember(table: dict[Hashable, _T], key: Hashable, value: _T, limit: int = 256) -> _T:
    """A full table drops its older half. Threads may share one."""
    if len(table) >= limit:
        for old in list(table)[: limit // 2]:
            table.pop(old, None)
    table[key] = value
    return value
