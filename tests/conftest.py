"""What every test shares: the IR verifier, a disk cache of its own, and the `target` fixture."""

import gc
import os
import tempfile

import pytest

import lanewise as lw

pytest.register_assert_rewrite("support")

from support.targets import OPENCL_DEVICE, TARGETS, with_device  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="write each refused program's .err file anew")


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="lanewise-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ.update(LANEWISE_VERIFY="1", LANEWISE_CACHE=cache.name)
    for setting in ("LANEWISE_TARGET", "LANEWISE_WARP_SIZE"):
        os.environ.pop(setting, None)


def pytest_collection():
    # At Python's defaults, the collector walks the whole heap again and again while the test modules are imported.
    gc.set_threshold(50_000)


@pytest.fixture(scope="module", autouse=True)
def _frozen_heap():
    """Keeps the collector away from what earlier modules hold, since their kernels live until the run ends."""
    gc.collect()
    gc.freeze()


def _is_on_opencl(item):
    return "opencl" in str(getattr(item, "callspec", None) and item.callspec.params)


def pytest_collection_modifyitems(items):
    if OPENCL_DEVICE is not None:
        items[:] = [item for item in items if _is_on_opencl(item)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Oclgrind only writes the races and divergent barriers that it finds to standard error."""
    report = yield
    if OPENCL_DEVICE == "Oclgrind" and report.when == "call" and report.passed and "Kernel:" in report.capstderr:
        report.outcome, report.longrepr = "failed", "Oclgrind reported a fault"
    return report


@pytest.fixture
def gpu():
    """Makes the `cuda` target work, without choosing it."""
    from support.cuda.target import cuda_target

    with cuda_target():
        yield


@pytest.fixture(params=TARGETS)
def target(request):
    """Runs the test under each target in turn, and gives the target's name."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    with lw.target(with_device(request.param)):
        yield request.param


@pytest.fixture(params=["cpu", "debug"])
def host_target(request):
    """As `target`, for what only the host's targets do, such as warps of 64 lanes."""
    with lw.target(request.param):
        yield request.param
