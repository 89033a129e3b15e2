"""Tries a parse in a child process first, since nothing can stop clang within ours if a file hangs or crashes it."""

from __future__ import annotations

import faulthandler
import os
import resource
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from lanewise.runtime import cache

if TYPE_CHECKING:
    from lanewise.frontend.cuda.parsing import Source

PARSE_SECONDS = 60.0
"""Of the processor's time, so a busy machine gives the same verdict."""
_WALL_CLOCK_FACTOR = 10
_MAX_BYTES = 8 << 30


class TrialFailure(Exception):
    """Its text is a sentence about the file, as "it ..."."""


def limit_time(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_REAL, seconds * _WALL_CLOCK_FACTOR)


def become_child() -> None:
    """Lets the timers end this process, and limits the memory that it may add."""
    for number in (signal.SIGPROF, signal.SIGALRM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    # The parent reports a crash, so clang's own account of it, and a core file, are not wanted.
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    used = 0
    with suppress(OSError), open("/proc/self/statm") as pages:
        used = int(pages.read().split()[5]) * resource.getpagesize()
    for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, used + _MAX_BYTES)):
        with suppress(ValueError, OSError):
            resource.setrlimit(limit, (most, most))


def after_trial(parse: Callable[[], Source], key: str) -> Source:
    """`key` names what is parsed. A file that passed is not tried again until it or a header changes."""
    known = cache.load(key)
    if known and all(_stamp(file) == stamp for file, stamp in known.items()):
        return parse()
    _try(parse)
    source = parse()
    if not source.missing_headers:
        cache.store(key, {file: _stamp(file) for file in source.files})
    return source


def _stamp(file: str) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.stat(file)
        return found.st_mtime_ns, found.st_size
    return None


def _try(parse: Callable[[], Source]) -> None:
    try:
        # The child only calls clang, so other libraries' threads do not matter to it.
        with warnings.catch_warnings(action="ignore"):
            pid = os.fork()
    except OSError:
        return
    if pid == 0:
        try:
            become_child()
            limit_time(PARSE_SECONDS)
            parse()
        finally:
            # The parent meets any exception again, and reports it.
            os._exit(0)
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:
        return
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        raise
    if -status in (signal.SIGPROF, signal.SIGALRM):
        raise TrialFailure(f"it takes more than {PARSE_SECONDS:g} seconds to parse")
    if status:
        raise TrialFailure("it crashes clang, or takes it more than 8 GB")
