"""`lw.CheckWarning`, which reports the checker's warnings when a definition is called."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Hashable, Iterable
from types import FrameType

from lanewise.diagnostics.diagnostic import Diagnostic

_SKIPPED_PACKAGES = ("lanewise", "concurrent", "contextlib", "threading", "torch")
"""Packages whose frames can lie between a user's call and a warning."""


class CheckWarning(UserWarning):
    """A possible fault in a definition, which runs all the same. The setting `allow=[code]` silences it."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic
        self.code = diagnostic.code


class WarnOnce:
    """Raises each of one definition's warnings once, however many specialisations give it."""

    def __init__(self) -> None:
        self._raised: set[Hashable] = set()

    def __call__(self, diagnostics: Iterable[Diagnostic]) -> None:
        for found in diagnostics:
            if (key := (found.code, found.span)) not in self._raised:
                _warn(found)
                # It is recorded only after the warning, so a filter that makes it an error refuses every call.
                self._raised.add(key)


def _warn(found: Diagnostic) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _SKIPPED_PACKAGES:
        frame, level = frame.f_back, level + 1
    if frame is None:
        # On a pool's thread there is no frame of the user's, so it points at the definition.
        warnings.warn_explicit(CheckWarning(found), CheckWarning, found.file, found.line)
    else:
        warnings.warn(CheckWarning(found), stacklevel=level)
