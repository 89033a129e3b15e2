"""Makes the `cuda` target work in a test: on a real card with LANEWISE_TEST_GPU=1, and else on the stand-in."""

import ctypes
import os
from contextlib import contextmanager, suppress
from functools import cache
from unittest import mock

from support.cuda import cubins
from support.cuda.driver import StandIn

import lanewise as lw
from lanewise.devices.cuda import nvrtc
from lanewise.devices.cuda.device import CudaDevice, gpu_count


@cache
def stand_in():
    """The stand-in driver, or None if a real one is asked for or already loaded: a process can load only one."""
    if os.environ.get("LANEWISE_TEST_GPU") == "1":
        return None
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        return None
    return StandIn()


@contextmanager
def cuda_target():
    """Yields the stand-in, or None. It reports cards only inside this block, so other tests still see no GPU."""
    driver = stand_in()
    if driver is None:
        try:
            yield None
        finally:
            _drain()
        return
    driver.calls.clear()
    with mock.patch.object(driver, "cards", 2), mock.patch.object(nvrtc, "_compile", cubins.compile_and_record):
        try:
            yield driver
        finally:
            try:
                _drain()
            finally:
                misuses, driver.misuses = driver.misuses, []
                assert not misuses, "\n".join(misuses)
                assert not driver.contexts, "a context was left current"
                driver.cuCtxSetCurrent(0)


def _drain():
    """Waits for a test's launches, so that an error that it left pending fails this test and not the next."""
    pending = []
    for ordinal in range(gpu_count()):
        try:
            CudaDevice(ordinal).synchronize()
        except lw.KernelError as error:
            pending.append(error)
    if pending:
        raise pending[0]
