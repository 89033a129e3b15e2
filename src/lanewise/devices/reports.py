"""Reads what a launch on a GPU has reported, in the layouts of `codegen/cxx/parameters.py`, and holds its errors."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Sequence

from lanewise.codegen.cxx.parameters import PRINT_HEADER_WORDS, PRINT_WORDS
from lanewise.diagnostics.errors import KernelError
from lanewise.ir.sites import Site


def write_log(fetch: Callable[[int, int], list[int]], sites: Sequence[Site]) -> None:
    """Writes a launch's prints. `fetch(first, count)` gives words of its log."""
    wanted, lost = fetch(0, PRINT_HEADER_WORDS)
    words = fetch(PRINT_HEADER_WORDS, min(wanted, PRINT_WORDS - PRINT_HEADER_WORDS))
    texts, at = [], 0
    while at < len(words) and words[at]:
        site = sites[words[at] - 1]
        end = at + 1 + len(site.types)
        texts.append(site.text(site.decode(words[at + 1 : end])))
        at = end
    sys.stdout.write("".join(texts))
    if lost:
        first = next(site.span for site in sites if site.code == "print")
        message = f"{lost} prints were lost, since one launch's log holds {8 * PRINT_WORDS >> 20} MiB: print less"
        warnings.warn_explicit(message, RuntimeWarning, first.file, first.line)


class PendingErrors:
    """For each thread, the first error of its launches that has not been raised in it yet. The caller holds a lock."""

    def __init__(self) -> None:
        self._errors: dict[threading.Thread, KernelError] = {}
        self._reported: set[threading.Thread] = set()

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, thread: threading.Thread, error: KernelError) -> None:
        self._errors.setdefault(thread, error)

    def raise_first(self, *, of_all_threads: bool = False) -> None:
        """Raises this thread's error, or that of a thread that has ended."""
        for thread, error in list(self._errors.items()):
            own = thread is threading.current_thread() or not thread.is_alive()
            reported = thread in self._reported
            if own:
                del self._errors[thread]
                self._reported.discard(thread)
                if not reported or thread.is_alive():
                    raise error
            elif of_all_threads and not reported:
                self._reported.add(thread)
                raise error
