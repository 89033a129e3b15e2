"""Checks C++ files in child processes, so that they run in parallel, and a crash or a hang costs only one kernel.

A child parses one file, sends the list of its units, and then one outcome for each. A timer ends the child if a step
takes too long, even within clang. The parent then marks that unit `unchecked`, and starts another child for the rest.
"""

from __future__ import annotations

import gc
import hashlib
import os
import signal
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import NamedTuple

from lanewise.definitions.cuda import require_clang
from lanewise.definitions.cuda.outcomes import Outcome, Request, unchecked
from lanewise.definitions.cuda.trial import PARSE_SECONDS, become_child, limit_time
from lanewise.diagnostics.errors import Error
from lanewise.diagnostics.span import Span
from lanewise.runtime import cache

KERNEL_SECONDS = 20.0
"""Of the processor's time, so a busy machine gives the same verdicts."""
_MAX_FAILURES = 2
"""Of one kernel's instances and launches. The rest are not tried."""
_SHARED_MODULES = ("definitions.cuda.checking", "checks.cuda.grading", "definitions.driver.pipeline")
"""These are imported before the children start, so that no child has to import them again."""
_YOUNG_OBJECTS = 100_000


class _Contents(NamedTuple):
    """A child's first message."""

    units: list[tuple[str, Span]]
    others: list[Outcome]
    digests: Mapping[str, str | None]
    """Of each file that was read, or that would be read if it appeared."""
    left_to: frozenset[str]

    def is_current(self) -> bool:
        return all(_digest(file) == digest for file, digest in self.digests.items())


@dataclass
class _Job:
    path: str
    request: Request
    contents: _Contents | None = None
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    failures: list[Span] = field(default_factory=list)
    pid: int = 0

    @property
    def key(self) -> str:
        return cache.key_of("C++ file", self.path, repr(self.request), _clang_identity())

    @property
    def waiting(self) -> list[int]:
        return [at for at in range(len(self.contents.units) if self.contents else 0) if at not in self.outcomes]

    def result(self) -> list[Outcome]:
        return [*(self.contents.others if self.contents else ()), *(self.outcomes[at] for at in sorted(self.outcomes))]


def check_files(requests: Mapping[str, Request], on_done: Callable[[], None]) -> dict[str, list[Outcome]]:
    require_clang()
    jobs, pending = [_Job(*pair) for pair in requests.items()], list[_Job]()
    results: dict[str, list[Outcome]] = {}
    for job in jobs:
        contents, outcomes = cache.load(job.key) or (None, [])
        if contents and contents.left_to <= requests.keys() and contents.is_current():
            results[job.path] = outcomes
            on_done()
        else:
            pending.insert(0, job)
    gc.set_threshold(_YOUNG_OBJECTS)
    for module in _SHARED_MODULES if pending else ():
        import_module(f"lanewise.{module}")
    # The collector would otherwise walk all of that again and again, and a child would copy each page that it touched.
    gc.freeze()
    running: dict[Connection, _Job] = {}
    try:
        while pending or running:
            while pending and len(running) < _processors():
                job = pending.pop()
                running[_start(job, requests.keys())] = job
            ready = wait(list(running))
            for connection in [each for each in running if each in ready]:
                if not _receive(job := running[connection], connection):
                    del running[connection]
                    if _reap(job):
                        pending.append(job)
                    else:
                        results[job.path] = job.result()
                        on_done()
    finally:
        for job in running.values():
            os.kill(job.pid, signal.SIGKILL)
            os.waitpid(job.pid, 0)
    return {path: results[path] for path in requests}


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _clang_identity() -> str:
    from lanewise.frontend.cuda.libclang import NATIVE

    return f"{NATIVE} {NATIVE.stat().st_mtime_ns}"


def _digest(file: str) -> str | None:
    with suppress(OSError):
        if os.path.isfile(file):
            return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return None


def _start(job: _Job, files: Collection[str]) -> Connection:
    ours, theirs = Pipe(duplex=False)
    sys.stdout.flush()
    sys.stderr.flush()
    job.pid = os.fork()
    if job.pid == 0:
        try:
            ours.close()
            _work(job, files, theirs)
            os._exit(0)
        finally:
            os._exit(1)
    theirs.close()
    return ours


def _work(job: _Job, files: Collection[str], parent: Connection) -> None:
    from lanewise.definitions.cuda.checking import check_unit, plan

    become_child()
    limit_time(PARSE_SECONDS)
    try:
        source, units, others, left_to = plan(job.path, job.request, files)
    except (OSError, Error) as error:
        parent.send(error.strerror if isinstance(error, OSError) else error.message)
        return
    folders = dict.fromkeys([*map(os.path.dirname, source.files), *job.request.include])
    absent = (os.path.join(folder, name) for folder in folders for name in source.missing_headers)
    digests = {file: _digest(file) for file in (*source.files, *absent)}
    parent.send(_Contents([(kernel.name, kernel.span) for kernel, _ in units], others, digests, left_to))
    for at, unit in enumerate(units):
        if at not in job.outcomes:
            limit_time(KERNEL_SECONDS)
            parent.send(check_unit(source, unit))


def _receive(job: _Job, connection: Connection) -> bool:
    """False once the child has ended."""
    try:
        message = connection.recv()
    except (EOFError, OSError):
        connection.close()
        return False
    if isinstance(message, _Contents):
        job.contents = message
    elif isinstance(message, Outcome):
        job.outcomes[job.waiting[0]] = message
    else:
        _fail_file(job, message)
    return True


def _fail_file(job: _Job, reason: str) -> None:
    job.outcomes[-1] = unchecked(os.path.basename(job.path), Span(job.path, 1), reason)


def _reap(job: _Job) -> bool:
    """Accounts for how the child ended, and tells whether another must go on."""
    status = os.waitstatus_to_exitcode(os.waitpid(job.pid, 0)[1])
    is_late = -status in (signal.SIGPROF, signal.SIGALRM)
    crash = f"the checker crashed on it, with {signal.Signals(-status).name if status < 0 else 'an exception'}"
    if job.contents is None:
        if status:
            _fail_file(job, f"it takes more than {PARSE_SECONDS:g} seconds to parse" if is_late else crash)
        return False
    if waiting := job.waiting:
        units, reason = job.contents.units, f"it takes more than {KERNEL_SECONDS:g} seconds" if is_late else crash
        job.failures.append(span := units[waiting[0]][1])
        alike = [at for at in waiting if units[at][1] == span]
        for at in alike if job.failures.count(span) >= _MAX_FAILURES else alike[:1]:
            job.outcomes[at] = unchecked(*units[at], reason if at == alike[0] else "it is like one that failed twice")
    if not job.failures:
        cache.store(job.key, (job.contents, job.result()))
    return bool(job.waiting)
