"""Overrides the CPU's cost model, and records the schedules that come of it."""

import os
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import lanewise as lw
from lanewise.codegen.llvm import source
from lanewise.devices.registry import CPU


@contextmanager
def forced(width=None, serial_lanes=None):
    """Runs on `cpu`, and gives a list of the schedules compiled so far. Use `.options()` to compile a kernel again."""
    schedules, device, plan = [], CPU.device(), source.plan

    def recording(*args):
        planned = plan(*args)
        schedules.append(planned[0])
        return planned

    machine = replace(device.machine, forced_width=width, forced_serial_lanes=serial_lanes)
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, LANEWISE_CACHE=cache),
        mock.patch.object(device, "machine", machine),
        mock.patch.object(source, "plan", recording),
        lw.target("cpu"),
    ):
        yield schedules
