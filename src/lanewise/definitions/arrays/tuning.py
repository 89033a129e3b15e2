"""Remembers which version of a nest was fastest, for sizes of about the same magnitude."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from lanewise.devices.base import Device
from lanewise.ir.arrays.plan import Choose
from lanewise.runtime import cache


def tuning_key(choice: Choose, measures: Sequence[int]) -> Hashable:
    places = tuple((span.line, span.column) for span in (choice.span, *choice.span.callers()))
    return places, tuple(choice.versions), tuple([measure.bit_length() for measure in measures])


class Tuning:
    """The choices that `lw.tune` made for one function on one device, kept in the disk cache.

    The key does not cover helpers. Every version gives the right result, so a stale entry can only cost time.
    """

    def __init__(self, identity: Sequence[str], device: Device) -> None:
        self._key: Callable[[], str] = lambda: cache.key_of("tuning", device.fingerprint(), *identity)
        self._found: dict[Hashable, str] | None = None

    @property
    def found(self) -> dict[Hashable, str]:
        if self._found is None:
            self._found = cache.load(self._key()) or {}
        return self._found

    def best(self, choice: Choose, measures: tuple[int, ...]) -> str | None:
        return self.found.get(tuning_key(choice, measures)) if self.found else None

    def keep(self, found: dict[Hashable, str]) -> None:
        self.found.update(found)
        cache.store(self._key(), self.found)
