"""`lw.CheckWarning`, by which a checker's warning reaches someone who only calls a definition."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Hashable, Iterable
from types import FrameType

from lanewise.diagnostics.diagnostic import Diagnostic

_PASSED_OVER = ("lanewise", "concurrent", "contextlib", "threading", "torch")
"""Their frames can lie between a user's call and a warning."""


class CheckWarning(UserWarning):
    """The checker doubts a definition, which runs all the same. The setting `allow=[code]` silences it."""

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
                # Not before, so that a filter that makes it an error refuses every call.
                self._raised.add(key)


def _warn(found: Diagnostic) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _PASSED_OVER:
        frame, level = frame.f_back, level + 1
    if frame is None:
        # A thread of a pool has no frame of the user's.
        warnings.warn_explicit(CheckWarning(found), CheckWarning, found.file, found.line)
    else:
        warnings.warn(CheckWarning(found), stacklevel=level)
