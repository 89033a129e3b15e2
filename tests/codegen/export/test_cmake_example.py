import ctypes
import sys
from pathlib import Path

import numpy as np
from support.cuda import build, cubins
from support.cuda.target import cuda_target
from support.toolkits import NVCC, needs_nvcc, run


@needs_nvcc
def test_it_builds_links_and_runs(tmp_path, capfd):
    example, tools = Path(__file__).parents[3] / "examples/cmake", Path(sys.executable).parent
    with cuda_target() as driver:
        settings = ["-DBUILD_SHARED_LIBS=ON", f"-DCMAKE_PROGRAM_PATH={tools}", f"-DCMAKE_CUDA_COMPILER={NVCC}"]
        settings += [f"-DCUDA_cuda_driver_LIBRARY={build.driver_library()}"] * bool(driver)
        run("cmake", "-S", example, "-B", tmp_path, *settings)
        run("cmake", "--build", tmp_path)
        assert (tmp_path / "demo").exists() and (tmp_path / "libdevice_code.so").exists()
        generated = tmp_path / "generated"
        cubins.note_source((generated / "kernels.sm_90.cubin").read_bytes(), (generated / "kernels.cu").read_text())
        assert ctypes.CDLL(str(tmp_path / "libhistogram.so")).print_histogram() == 0
    counts, refusal, failure, place = capfd.readouterr().out.splitlines()
    expected, _ = np.histogram((np.arange(1024) / 1024) ** 2, 4, (0, 1))
    assert counts == f"counts: {' '.join(map(str, expected))}"
    assert refusal == "error[unmet-requirement]: `requires`: expected bins >= 1, got bins = 0"
    assert failure.startswith("error[out-of-bounds]: thread 1 of block 0 ") and place == "  --> kernels.py:14"
