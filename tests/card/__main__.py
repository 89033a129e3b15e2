"""Runs the tests that can share the card, then those that cannot. Other arguments go to pytest."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from card.plugin import GRACE, INCOMPLETE

_SHARED_SHARE = 0.7
"""How much of the budget may go to the tests that share the card."""


def _pytest(workers, deadline, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "card.plugin", "-p", "no:cacheprovider", "--quiet"]
    # Workers take few tests at a time, which keeps to the order.
    command += ["--numprocesses", str(workers), "--maxschedchunk=2", "--max-worker-restart=100", "--tb=short"]
    command += ["--continue-on-collection-errors", f"--deadline={deadline}", *arguments]
    try:
        # The plugin ends tests that hang, but a process can also hang as it starts or exits.
        return subprocess.run(command, timeout=max(deadline - time.time(), 0) + GRACE + 10).returncode
    except subprocess.TimeoutExpired:
        return INCOMPLETE


def main():
    parser = argparse.ArgumentParser(prog="make gpu-test ARGS=", description=__doc__, allow_abbrev=False)
    parser.add_argument("--seconds", type=float, default=420, help="no test starts after this long")
    parser.add_argument("--workers", type=int, default=min(12, len(os.sched_getaffinity(0))))
    parser.add_argument("--first", type=int, help="only this many tests, and a few of the actors")
    options, rest = parser.parse_known_args()
    start, statuses = time.time(), {}
    shared, alone = ([f"--first={max(1, options.first // part)}"] if options.first else [] for part in (1, 8))
    with tempfile.TemporaryDirectory() as folder:
        # The documentation's commands need it, and lanewise is not installed.
        command = Path(folder, "lanewise")
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m lanewise "$@"\n')
        command.chmod(0o755)
        os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
        # Each worker would start a thread for every core. Other plugins of the machine's only slow the start.
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_PLUGINS="xdist.plugin")
        statuses["in parallel"] = _pytest(options.workers, start + _SHARED_SHARE * options.seconds, *shared, *rest)
        statuses["actors, alone"] = _pytest(
            1, start + options.seconds, "--alone", *alone, *(rest or ["tests/actors", "tests/examples/test_actors.py"])
        )
    ran = {stage: status for stage, status in statuses.items() if status != pytest.ExitCode.NO_TESTS_COLLECTED}
    words = {0: "passed", INCOMPLETE: "CUT SHORT"}
    outcomes = "; ".join(f"{stage}: {words.get(status, 'FAILED')}" for stage, status in ran.items())
    print(f"After {time.time() - start:.0f} s, {outcomes or 'no test was chosen'}")
    return int(not ran or any(ran.values()))


if __name__ == "__main__":
    sys.exit(main())
