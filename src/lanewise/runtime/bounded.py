"""Bounds the size of the in-memory caches, so that compiled code that is no longer used gets freed."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeVar

_T = TypeVar("_T")


def remember(table: dict[Hashable, _T], key: Hashable, value: _T, limit: int = 256) -> _T:
    """Stores and returns `value`. A full table first drops its older half. It is safe to call from several threads."""
    if len(table) >= limit:
        for old in list(table)[: limit // 2]:
            table.pop(old, None)
    table[key] = value
    return value
