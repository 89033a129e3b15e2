"""`lanewise check` and `show` on CUDA C++."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from lanewise.cli import cuda_workers
from lanewise.cli.main import main
from lanewise.definitions.cuda import checking

KERNEL = """
template <int N> __global__ void fill(float* x) {
\t__shared__ float s[N];  // größe
\t/* é */ s[threadIdx.x] = x[0];
}
"""
LAUNCH = '#include "fill.cuh"\nvoid run(float* x) { fill<SIZE><<<1, 64>>>(x); }\n'
TWO = "__global__ void a(int* x) { x[0] = threadIdx.x; }\n__global__ void b(int* x) { x[0] = threadIdx.x; }\n"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my include").mkdir()
    Path("my include/fill.cuh").write_text(KERNEL, encoding="utf-8")
    Path("run.cu").write_text(LAUNCH)
    Path("two.cu").write_text(TWO)

    def run(*arguments):
        status = main(["check", "--format", "json", *arguments])
        return status, json.loads(capsys.readouterr().out)

    return run


def codes(result):
    return result[0], [found["code"] for found in result[1]]


def test_flags_and_a_changed_header_change_the_verdict(check):
    assert codes(check("run.cu", "-I", "my include", "-DSIZE=32")) == (1, ["out-of-bounds"])
    assert codes(check("run.cu", "-I", "my include", "-DSIZE=64", "--verbose")) == (0, ["checked"])
    Path("my include/fill.cuh").write_text(KERNEL.replace("[N]", "[N / 2]"), encoding="utf-8")
    assert codes(check("run.cu", "-I", "my include", "-DSIZE=64")) == (1, ["out-of-bounds"])


def test_a_second_run_comes_from_the_cache(check, monkeypatch):
    first = check("two.cu", "--block", "2")
    monkeypatch.setattr(cuda_workers, "_start", None)
    assert check("two.cu", "--block", "2") == first and codes(first) == (1, ["data-race"] * 2)


def test_compile_commands(check):
    Path("folders.rsp").write_text('-I"my include"')
    entry = {
        "directory": os.getcwd(),
        "file": "run.cu",
        "command": "nvcc --options-file folders.rsp -DSIZE=32 -c run.cu",
    }
    Path("compile_commands.json").write_text(json.dumps([entry]))
    assert codes(check("run.cu", "--compile-commands", "compile_commands.json")) == (1, ["out-of-bounds"])


def test_a_folder_leaves_a_header_to_the_file_that_launches_it(check):
    Path("two.cu").unlink()
    Path("script.py").write_text("raise SystemExit('imported')")
    assert codes(check(".", "-Imy include", "-DSIZE=64")) == (0, [])
    assert codes(check("my include")) == (0, ["unchecked"])
    assert check("my include", "--deny-warnings")[0] == 1


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("latin-1", "\r\n")])
def test_an_instance_by_name_in_a_file_as_people_save_it(check, encoding, ending):
    Path("saved.cu").write_bytes(KERNEL.replace("\n", ending).encode(encoding))
    status, (found,) = check("saved.cu", "--kernel", "fill<2 * 16>", "--block", "33")
    assert (status, found["code"], found["line"], found["column"]) == (1, "out-of-bounds", 4, 10)


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_a_hang_or_a_crash_costs_one_kernel(check, monkeypatch, fault):
    def check_unit(source, unit, real=checking.check_unit):
        while unit.kernel.name == "a":
            if fault == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            signal.setitimer(signal.ITIMER_PROF, min(0.01, signal.getitimer(signal.ITIMER_PROF)[0]))
            sum(range(10**7))
        return real(source, unit)

    monkeypatch.setattr(checking, "check_unit", check_unit)
    result = check("two.cu", "--block", "2")
    assert codes(result) == (1, ["unchecked", "data-race"])
    assert {"hang": "takes more than", "crash": "SIGSEGV"}[fault] in result[1][0]["message"]


@pytest.mark.parametrize(
    "text", ["__global__ void k(vendor::Handle<3 x) {}", "int f() { if ( {\n__global__ void k() {}"]
)
def test_a_kernel_that_clang_loses_is_named(check, text):
    Path("lost.cu").write_text(text)
    assert codes(check("lost.cu")) == (0, ["unchecked"])


def test_sarif(check):
    status, log = check("run.cu", "-Imy include", "-DSIZE=32", "--format", "sarif")
    (result,) = log["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (status, log["version"], result["ruleId"], result["level"]) == (1, "2.1.0", "out-of-bounds", "error")
    assert place["artifactLocation"]["uri"] == "my%20include/fill.cuh"
    assert place["region"] == {"startLine": 4, "startColumn": 10, "endLine": 4, "endColumn": 24}


def test_the_lanes_of_a_kernel(check, capsys):
    Path("half.cu").write_text("__global__ void k(int* x) {\n  int w = threadIdx.x / 32;\n  x[threadIdx.x] = w;\n}")
    assert main(["show", "half.cu:k", "--as", "lanes", "--block", "64"]) == 0
    assert "w: same in a warp" in capsys.readouterr().out.replace("&#160;", " ")
    assert main(["show", "half.cu:k", "--as", "lanes"]) == 2


def test_misuse(check, capsys):
    assert main(["check", "two.cu", "--kernel", "c"]) == 2
    assert main(["check", "two.cu", "--compile-commands", "two.cu"]) == 2
    for option in (["--block", "0"], ["--block", "64,64"], ["--std", "c99"]):
        with pytest.raises(SystemExit):
            main(["check", "two.cu", *option])


def test_without_the_extra(check, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "lanewise.frontend.cuda.libclang")
    monkeypatch.setitem(sys.modules, "clang", None)
    assert main(["check", "two.cu"]) == 1
    assert "lanewise[cxx]" in capsys.readouterr().err
