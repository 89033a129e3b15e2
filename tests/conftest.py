"""What every test shares: the IR verifier, a disk cache of its own, and the `target` fixture."""

import os
import tempfile

import pytest

import lanewise as lw

pytest.register_assert_rewrite("support")

OPENCL_DEVICE = os.environ.get("LANEWISE_TEST_OPENCL")
"""A part of a device's name. If it is set, only the tests that take `target` run, and only on that device."""


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="write each refused program's .err file anew")


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="lanewise-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ.update(LANEWISE_VERIFY="1", LANEWISE_CACHE=cache.name)
    for setting in ("LANEWISE_TARGET", "LANEWISE_WARP_SIZE"):
        os.environ.pop(setting, None)


def pytest_collection_modifyitems(items):
    if OPENCL_DEVICE is not None:
        items[:] = [item for item in items if "target" in item.fixturenames]


@pytest.fixture
def gpu():
    """Makes the `cuda` target work, without choosing it."""
    from support.cuda.target import cuda_target

    with cuda_target():
        yield


@pytest.fixture(params=["cpu", "debug", "cuda"] if OPENCL_DEVICE is None else ["opencl"])
def target(request):
    """Runs the test under each target in turn, and gives the target's name."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    with lw.target(f"opencl:{OPENCL_DEVICE}" if request.param == "opencl" else request.param):
        yield request.param


@pytest.fixture(params=["cpu", "debug"])
def host_target(request):
    """As `target`, for what only the host's targets do, such as warps of 64 lanes."""
    with lw.target(request.param):
        yield request.param
