"""The targets that the tests run on."""

import os

OPENCL_DEVICE = os.environ.get("LANEWISE_TEST_OPENCL")
"""A part of a device's name. If it is set, only the tests that have `opencl` as a parameter run, on that device."""
TARGETS = ["cpu", "debug", "cuda"] if OPENCL_DEVICE is None else ["opencl"]


def with_device(name):
    """What to give `lw.target`."""
    return f"opencl:{OPENCL_DEVICE}" if name == "opencl" else name
