"""These tests need a device, so only `make test-opencl` runs them."""

import pytest
from support.targets import OPENCL_DEVICE

from lanewise.runtime.targets import chosen

collect_ignore_glob = ["test_*.py"] if OPENCL_DEVICE is None else []


@pytest.fixture(autouse=True)
def device(target):
    return chosen().target.device(chosen().device_ordinal())
