"""Whatever is missing or broken is a `TargetError` that says what to do."""

import sys
import warnings
from unittest import mock

import numpy as np
import pytest
from support.cuda.target import stand_in
from support.expect import fails

import lanewise as lw
from lanewise.devices.cuda import bindings, nvrtc
from lanewise.devices.cuda.context import Context
from lanewise.devices.cuda.device import CudaDevice, gpu_count

start_driver = bindings.driver.__wrapped__


def test_no_driver():
    with mock.patch("ctypes.CDLL", side_effect=OSError), fails(lw.TargetError, "missing-driver", "install NVIDIA's"):
        start_driver()


def test_no_extra(driver):
    with mock.patch.dict(sys.modules, {"cuda.bindings.driver": None, "cuda.bindings.nvrtc": None}):
        for start in (start_driver, nvrtc._api.__wrapped__):
            with fails(lw.TargetError, "missing-extra", r"pip install"):
                start()


def test_an_old_driver(driver):
    with mock.patch.object(driver, "version", 11080), fails(lw.TargetError, "missing-driver", "CUDA 11.8"):
        start_driver()


def test_a_driver_for_cuda_12_needs_the_packages_for_it(driver, monkeypatch):
    monkeypatch.setattr(bindings.driver(), "CUDA_VERSION", 13000)
    monkeypatch.setattr(driver, "version", 12040)
    with fails(lw.TargetError, "missing-driver", "cuda12"):
        start_driver()
    monkeypatch.setattr(bindings.driver(), "CUDA_VERSION", 12080)
    assert start_driver().cuDeviceGetCount()[1] == 2


@pytest.mark.parametrize("cause", ["CUDA 11.8", "SYSTEM_DRIVER_MISMATCH", "pip install"])
def test_a_refused_driver_does_not_become_the_host_in_silence(gpu, monkeypatch, cause):
    if (driver := stand_in()) is None:
        pytest.skip("it breaks the stand-in driver")
    with monkeypatch.context() as patch:
        patch.setattr("lanewise.devices.cuda.device.driver", start_driver)
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if cause == "pip install":
            patch.setitem(sys.modules, "cuda.bindings.driver", None)
        else:
            patch.setattr(driver, *(("version", 11080) if cause == "CUDA 11.8" else ("fault_at_start", 803)))
        for make in (lambda: lw.zeros(3, lw.f32), lambda: lw.to_device(np.ones(3))):
            with pytest.warns(RuntimeWarning, match=cause) as caught:
                assert "on the host" in repr(make())
            assert caught[0].filename == __file__
        with warnings.catch_warnings(action="error"):
            with lw.target("cpu"):
                lw.zeros(3, lw.f32)
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            lw.zeros(3, lw.f32)


def test_no_card(driver):
    with mock.patch.object(driver, "cards", 0):
        assert gpu_count() == 0
        with fails(lw.TargetError, "missing-driver", "nvidia-smi"):
            CudaDevice(5).allocate(4, 0, zeroed=False)


def test_an_old_card(driver):
    with mock.patch.object(driver, "arch", 70), fails(lw.TargetError, "unsupported-device", "sm_70"):
        Context(0)


def test_an_architecture_that_nvrtc_lacks():
    with fails(lw.TargetError, "unsupported-device", "sm_75"):
        nvrtc.cubin("", 30)


def test_a_card_newer_than_nvrtc_gets_ptx():
    assert b".entry empty" in nvrtc.image('extern "C" __global__ void empty() {}', 990, fast_math=False)


def test_a_failing_call_names_itself(driver):
    with fails(lw.TargetError, "driver-failure", "cuMemcpyHtoDAsync"):
        CudaDevice(0).copy_in(0x100, np.zeros(4, np.uint8), 0)
    assert driver.misuses.pop().startswith("cuMemcpyHtoDAsync")
