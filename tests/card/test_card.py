"""`make gpu-test` ends, and says what it could not run, whatever the tests do."""

import os
import subprocess
import sys
import time

import pytest

from card.plugin import INCOMPLETE

TESTS = """
import ctypes
import pytest
import lanewise as lw

@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_hangs(target):
    ctypes.PyDLL(None).sleep(600)

@pytest.mark.parametrize("target", ["cuda"])
def test_breaks_the_context(target):
    def synchronize():
        raise lw.TargetError("driver-failure", "CUDA_ERROR_ILLEGAL_ADDRESS")
    lw.synchronize = synchronize

@pytest.mark.parametrize("target", ["cuda"])
def test_comes_after(target):
    lw.synchronize()

def test_needs_no_card():
    assert False
"""


@pytest.fixture
def run(tmp_path):
    pytest.importorskip("xdist")
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_notebook.py").write_text("raise ModuleNotFoundError(\"No module named 'jupyter_client'\")")

    def run(*options):
        command = [sys.executable, "-m", "pytest", "-p", "card.plugin", "-p", "xdist.plugin", "-n1", "-rA", *options]
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)

    return run


def test_a_hang_and_a_broken_context_each_cost_one_test(run):
    done = run(f"--deadline={time.time() + 600}", "--hang-after=3")
    assert done.returncode == 1 and "in test_hangs" in done.stderr
    for line in (
        "FAILED test_some.py::test_hangs[cuda]",
        "FAILED test_some.py::test_breaks",
        "PASSED test_some.py::test_comes",
    ):
        assert line in done.stdout
    assert "[cpu]" not in done.stdout and "test_needs_no_card" not in done.stdout


def test_no_test_starts_after_the_deadline(run):
    done = run("--deadline=0")
    assert done.returncode == INCOMPLETE and "3 tests did not run" in done.stdout
    assert "there is no jupyter_client" in done.stdout
