"""`lanewise selftest`: its programs pass, and its report survives those that do not."""

import getpass
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.cli.main import main
from lanewise.cli.selftest.command import anonymous, selftest
from lanewise.cli.selftest.expect import Lacking, Mismatch, raises, same
from lanewise.cli.selftest.programs import MODULES, programs_in
from lanewise.cli.selftest.worker import failure_of

PROGRAMS = programs_in(MODULES)
TROUBLE = """
import os, signal, time
from pathlib import Path

def check_first(): pass
def check_crash(): os.kill(os.getpid(), signal.SIGSEGV)
def check_exit(): os._exit(0)
def check_exception(): open(Path.home() / "absent")
def check_hang():
    Path(__file__).with_name("pid").write_text(str(os.getpid()))
    os.kill(os.getppid(), signal.SIGINT) if "INTERRUPT" in os.environ else None
    time.sleep(600)
def check_last(): pass
"""
# Python imports this in each worker. It makes the passes turn every multiplication of floats into an addition.
FAULTY_COMPILER = """
from lanewise.lower.simplify.value_numbering import ValueNumbering

right = ValueNumbering.prim
ValueNumbering.prim = lambda self, span, result, op, *rest: right(
    self, span, result, "add" if op == "mul" and result.type.is_float else op, *rest
)
"""


@pytest.fixture
def trouble(tmp_path, monkeypatch):
    (tmp_path / "trouble.py").write_text(TROUBLE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    yield ["trouble"]
    sys.modules.pop("trouble", None)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_program_passes(name, target):
    lacks_actors = (name, target) == ("pipelines.actor", "opencl")
    assert failure_of(PROGRAMS[name]) == (Lacking("actors do not run on `opencl`") if lacks_actors else None)


def test_every_module_of_programs_is_listed():
    files = Path(lw.__file__).parent.glob("cli/selftest/programs/[a-z]*.py")
    assert {name.partition(".")[0] for name in PROGRAMS} == {file.stem for file in files}


def test_a_fault_in_the_compiler_is_found(tmp_path, monkeypatch, capsys):
    arguments = ["selftest", "--only", "saxpy", "--target", "cpu", "--target", "debug"]
    assert main(arguments) == 0
    out = capsys.readouterr().out
    assert out.endswith("passed on cpu, debug\n") and np.__version__ in out
    (tmp_path / "sitecustomize.py").write_text(FAULTY_COMPILER)
    monkeypatch.syspath_prepend(tmp_path)
    assert main(arguments) == 1
    out = capsys.readouterr().out
    assert "Failure of numbers.saxpy on cpu\n  1000 elements: 1000 of 1000 elements differ" in out
    assert "at [0]: got " in out and "on debug" not in out and out.endswith("FAILED\n")


def test_a_crash_costs_one_program(trouble, tmp_path, capsys):
    assert selftest(["debug"], ["first", "crash", "exit", "exception", "last"], 600, trouble) == 1
    out = capsys.readouterr().out
    assert "2 passed, 3 failed, in" in out
    assert "trouble.crash on debug\n  the process crashed: Segmentation fault" in out and "in check_crash" in out
    assert "trouble.exit on debug\n  the process exited with 0" in out
    assert "No such file or directory: '~/absent'" in out
    assert str(tmp_path) not in out and str(Path(lw.__file__).parent) not in out


def test_a_hang_costs_one_program(trouble, capsys):
    assert selftest(["debug"], ["hang", "last"], 3, trouble) == 1
    out = capsys.readouterr().out
    assert "1 passed, 1 failed, in" in out and "no answer within 3 s" in out and "in check_hang" in out


def test_ctrl_c_prints_the_report_and_ends_the_worker(trouble, tmp_path):
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from lanewise.cli.selftest.command import selftest; selftest(['debug'], ['first', 'hang'], 600, ['trouble'])"
    )
    environment = os.environ | {"INTERRUPT": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.returncode == -signal.SIGINT
    assert "1 passed, 0 failed, 1 not run" in done.stdout and done.stdout.endswith("FAILED\n")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_worker_that_cannot_start_is_reported(trouble, tmp_path, capsys):
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(3)")
    assert selftest(["debug"], ["first"], 600, trouble) == 1
    assert "Failure of start-up on debug\n  the process exited with 3" in capsys.readouterr().out


def test_a_missing_target_fails_only_if_it_was_asked_for(trouble, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert selftest([], ["first"], 600, trouble) == 0
    out = capsys.readouterr().out
    assert "unavailable: " in out and "not tested" in out and out.endswith("passed on cpu, debug\n")
    assert selftest(["cuda"], ["first"], 600, trouble) == 1


def test_a_driver_that_is_refused_is_a_failure(trouble, tmp_path, capsys):
    (tmp_path / "sitecustomize.py").write_text(
        "from lanewise.devices.cuda import device\n"
        "def refuse(): raise device.TargetError('missing-driver', 'the driver is too old')\n"
        "device.gpu_count = device.describe = refuse\n"
    )
    assert selftest([], ["first"], 600, trouble) == 1
    out = capsys.readouterr().out
    assert "Failure of start-up on cuda" in out and "the driver is too old" in out


@pytest.mark.parametrize("arguments", [["--only", "nothing"], ["--timeout", "0"], ["--timeout", "nan"]])
def test_misuse(arguments, capsys):
    assert main(["selftest", *arguments]) == 2
    assert capsys.readouterr().out == ""


def test_the_report_names_no_user(monkeypatch):
    monkeypatch.setenv("HOME", "/users/ada/")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    text = f"'/users/ada/x.py' /tmp/cache_ada/y adapter {lw.__file__}"
    assert anonymous(text) == "'~/x.py' /tmp/cache_<user>/y adapter lanewise/__init__.py"


@pytest.mark.parametrize(
    "comparison",
    [
        lambda: same("", [1, 2], [[1, 2]]),
        lambda: same("", 2**62, 2**62 + 1),
        lambda: same("", [np.nan], [1.0]),
        lambda: same("", [np.nan], [1.0], 1e-3),
        lambda: same("", [1.01], [1.0], 1e-3),
        lambda: raises("assertion", lambda: None),
        lambda: raises("assertion", lambda: lw.check(None)),
    ],
)
def test_the_comparisons_can_fail(comparison):
    with pytest.raises(Mismatch):
        comparison()
