"""Runs the programs on one target in worker processes. A worker's crash or hang becomes one program's failure."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from lanewise.cli.selftest.expect import Lacking

_MOST_HANGS = 3
"""After this many, the target is given up, so that the report does not take a timeout for each program."""
_SECONDS_TO_START = 60
_SECONDS_TO_END = 5
_POLL_SECONDS = 0.1
_LINES_SHOWN = 25


class _WorkerLost(Exception):
    pass


class TargetRun:
    """`run` fills in the attributes as it goes, so they are worth reporting even if it is stopped."""

    def __init__(self, target: str, modules: Sequence[str], names: Sequence[str], timeout: float, cache: str) -> None:
        self.target, self._modules, self.names, self._timeout, self._cache = target, modules, names, timeout, cache
        self.is_available = True
        self.device = "not opened"
        """A description, or why the target is unavailable."""
        self.passed: list[str] = []
        self.failures: dict[str, str] = {}
        self.refusals: dict[str, str] = {}
        self.seconds = 0.0
        self._hangs = 0
        self._stopping = threading.Event()

    @property
    def not_run(self) -> list[str]:
        return [name for name in self.names if name not in (*self.passed, *self.failures, *self.refusals)]

    def stop(self) -> None:
        """Any thread may call this."""
        self._stopping.set()

    def run(self) -> None:
        start = time.monotonic()
        while self.not_run and self.is_available and self._hangs < _MOST_HANGS and not self._stopping.is_set():
            self._run_worker()
        self.seconds = time.monotonic() - start

    def _run_worker(self) -> None:
        """Ends after the first failure, since an error on a GPU can make every later call of that process fail."""
        ours, theirs = Pipe()
        # The worker imports the same lanewise as this process, and compiles everything afresh.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "LANEWISE_CACHE": self._cache}
        environment.pop("PYTHONOPTIMIZE", None)
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())]
        with ours, tempfile.TemporaryFile("w+", errors="replace") as log:
            with theirs:
                streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()], **streams)
            names, current = self.not_run, None
            try:
                ours.send((self.target, self._modules, names))
                is_available, device = self._receive(ours, max(self._timeout, _SECONDS_TO_START))
                if not is_available and self.failures:
                    raise _WorkerLost(f"the target no longer works: {device}")
                self.is_available, self.device = is_available, device
                for current in names if is_available else ():
                    if (outcome := self._receive(ours, self._timeout)) is None:
                        self.passed.append(current)
                    elif isinstance(outcome, Lacking):
                        self.refusals[current] = outcome.reason
                    else:
                        self.failures[current] = outcome
                        break
            except (_WorkerLost, EOFError, OSError) as error:
                cause = str(error) if isinstance(error, _WorkerLost) else _crash(process)
                _end(process)
                if not self._stopping.is_set():
                    log.seek(0)
                    self.failures[current or "start-up"] = "\n".join([cause, *_excerpt(log.read().splitlines())])
                if current is None:
                    self.stop()
            finally:
                _end(process)

    def _receive(self, connection: Connection, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not connection.poll(_POLL_SECONDS):
            if self._stopping.is_set():
                raise _WorkerLost
            if time.monotonic() > deadline:
                self._hangs += 1
                raise _WorkerLost(f"no answer within {timeout:g} s (on a busy machine, raise --timeout)")
        return connection.recv()


def _crash(process: subprocess.Popen[bytes]) -> str:
    with suppress(subprocess.TimeoutExpired):
        status = process.wait(_SECONDS_TO_END)
        how = f"crashed: {signal.strsignal(-status)}" if status < 0 else f"exited with {status}"
        return f"the process {how}"
    return "the process stopped answering"


def _end(process: subprocess.Popen[bytes]) -> None:
    """Never waits for long: a process that is stuck in a driver may outlive even SIGKILL."""
    for send_signal in (process.terminate, process.kill):
        send_signal()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)
            return


def _excerpt(lines: list[str]) -> list[str]:
    """A crash is explained at the start of the output, and an exception at its end."""
    return lines if len(lines) <= 2 * _LINES_SHOWN else [*lines[:_LINES_SHOWN], "...", *lines[-_LINES_SHOWN:]]
