"""The process that runs programs on one target.

It receives the target, the modules of programs, and the names to run. For each name it sends back None for a pass, the
text of a failure, or a `Lacking`. Before those, it sends whether the target works here, and what its device is.
"""

from __future__ import annotations

import faulthandler
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection

from lanewise.cli.selftest.expect import Lacking, Mismatch
from lanewise.cli.selftest.programs import programs_in
from lanewise.devices.registry import TARGETS, Target
from lanewise.diagnostics.errors import TargetError
from lanewise.runtime import targets

_FRAMES_SHOWN = 6


def failure_of(program: Callable[[], None]) -> str | Lacking | None:
    try:
        program()
        # A GPU reports a failed check late, and it must not be blamed on the next program.
        targets.synchronize()
    except Mismatch as mismatch:
        return str(mismatch)
    except Exception as error:
        if isinstance(error, TargetError) and error.code == "unsupported-device":
            return Lacking(error.message.partition("\n")[0])
        return "".join(traceback.format_exception(error, limit=-_FRAMES_SHOWN)).rstrip()
    return None


def _exit_if_driver_fails(target: Target) -> None:
    """A machine with no GPU, or an installation without the `cuda` extra, is fine. A driver that fails is not."""
    try:
        if target.count_devices and target.count_devices():
            target.describe()
    except TargetError as error:
        if error.code != "missing-extra":
            sys.exit(str(error))


def serve(connection: Connection) -> None:
    # After a crash, or the supervisor's signal that ends a hang, the Python stack goes to standard error.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    target, modules, names = connection.recv()
    programs = programs_in(modules)
    record = TARGETS[target.partition(":")[0]]
    try:
        description, chosen = record.describe(), targets.target(target, warp_size=32)
    except TargetError as error:
        _exit_if_driver_fails(record)
        connection.send((False, " ".join(error.message.split())))
        return
    connection.send((True, description))
    with chosen:
        for name in names:
            connection.send(failure_of(programs[name]))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
