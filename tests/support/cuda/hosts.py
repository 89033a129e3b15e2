"""Runs C++ that calls the driver. The stand-in lives in this process, so such code comes as a shared library."""

import ctypes
from contextlib import contextmanager
from pathlib import Path

import nvidia
from support.cuda import build
from support.cuda.target import stand_in
from support.toolkits import run

from lanewise.devices.cuda.device import CudaDevice

WARNINGS = "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"
CUDA_INCLUDE = Path(nvidia.__path__[0], "cu13/include")


def host_library(source, folder):
    """Compiles and loads the C++ file `source`, which includes the headers of the build in `folder`."""
    driver = build.driver_library() if stand_in() else "-l:libcuda.so.1"
    # Without `-fno-gnu-unique`, two tests' builds of one name would share their inline variables, cubins included.
    flags = "-std=c++17", *WARNINGS, "-shared", "-fPIC", "-fno-gnu-unique", "-isystem", CUDA_INCLUDE, "-I", folder
    run("g++", *flags, source, driver, "-o", folder / "host.so")
    return ctypes.CDLL(str(folder / "host.so"))


@contextmanager
def current_context():
    with CudaDevice().queue.context as api:
        yield api
