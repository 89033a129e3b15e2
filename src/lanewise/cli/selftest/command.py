"""Runs the targets side by side, and prints a report that can be pasted into a public bug tracker."""

from __future__ import annotations

import getpass
import os
import platform
import re
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from lanewise.cli.info import print_section, versions
from lanewise.cli.loading import Misuse
from lanewise.cli.selftest.programs import MODULES, programs_in
from lanewise.cli.selftest.supervisor import TargetRun
from lanewise.devices.registry import runnable_names

_SETTINGS = ("LANEWISE_THREADS", "LANEWISE_VERIFY")


def selftest(required: Sequence[str], only: Sequence[str], timeout: float, modules: Sequence[str] = MODULES) -> int:
    """With no `required` targets, all are tried, and one that this machine lacks is no failure."""
    if not timeout > 0:
        raise Misuse(f"--timeout must be above 0, not {timeout:g}")
    names = _chosen_programs(list(programs_in(modules)), only)
    print_section("Versions", versions())
    print_section("Machine", _machine())
    sys.stdout.flush()
    with tempfile.TemporaryDirectory(prefix="lanewise-selftest-", ignore_cleanup_errors=True) as cache:
        targets = dict.fromkeys(required or runnable_names())
        runs = [TargetRun(target, modules, names, timeout, cache) for target in targets]
        try:
            with ThreadPoolExecutor(len(runs)) as pool:
                try:
                    for future in [pool.submit(run.run) for run in runs]:
                        future.result()
                finally:
                    for run in runs:
                        run.stop()
        finally:
            # Also after Ctrl-C.
            tested = [run for run in runs if run.is_available or required]
            has_failed = not tested or any(run.failures or run.not_run or not run.passed for run in tested)
            _report(runs)
            print("FAILED" if has_failed else f"passed on {', '.join(run.target for run in tested)}")
    return int(has_failed)


def _chosen_programs(names: list[str], only: Sequence[str]) -> list[str]:
    for text in only:
        if not any(text in name for name in names):
            raise Misuse(f"no program has `{text}` in its name; the programs are {', '.join(names)}")
    return [name for name in names if not only or any(text in name for text in only)]


def _machine() -> dict[str, str]:
    """Leaves out the kernel's build string, which may name whoever built it."""
    system = f"{platform.system()} {platform.release().partition('-')[0]} {' '.join(platform.libc_ver())}".strip()
    settings = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    return {"system": system, "cores": str(os.cpu_count())} | settings


def _report(runs: Sequence[TargetRun]) -> None:
    devices = {run.target: "unavailable: " * (not run.is_available) + anonymous(run.device) for run in runs}
    print_section("Devices", devices)
    print_section("Results", {run.target: _summary(run) for run in runs})
    for run in runs:
        for name, reason in run.refusals.items():
            print(f"Refusal of {name} on {run.target}\n  {anonymous(reason)}")
        for name, failure in run.failures.items():
            print(f"Failure of {name} on {run.target}\n{textwrap.indent(anonymous(failure), '  ')}")


def _summary(run: TargetRun) -> str:
    if not run.is_available:
        return "not tested"
    not_run = f", {len(run.not_run)} not run" * bool(run.not_run)
    refused = f", {len(run.refusals)} refused" * bool(run.refusals)
    return f"{len(run.passed)} passed, {len(run.failures)} failed{refused}{not_run}, in {run.seconds:.0f} s"


def anonymous(text: str) -> str:
    """Without the folders and the user's name that tracebacks and the messages of other tools may hold."""
    folders = {
        os.path.expanduser("~"): "~",
        os.path.realpath(os.path.expanduser("~")): "~",
        sys.base_prefix: "<python>",
        sys.prefix: "<environment>",
        str(Path(__file__).parents[2]): "lanewise",
    }
    for folder in sorted(folders, key=len, reverse=True):
        if folder.strip(os.sep):
            text = re.sub(rf"(?<![\w>~]){re.escape(folder.rstrip(os.sep))}(?![\w-])", folders[folder], text)
    # In a container, the user may have no name.
    with suppress(KeyError, OSError):
        text = re.sub(rf"(?<![^\W_]){re.escape(getpass.getuser())}(?![^\W_])", "<user>", text)
    return text
