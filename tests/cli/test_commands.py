import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from lanewise.cli.main import main

HEAD = 'import lanewise as lw\nfrom lanewise import Array, Out, f32, i32\n\nn = lw.size("n")\n\n\n'
GOOD = f"""{HEAD}@lw.kernel(block=32, threads=n)
def gather(x: Array[f32, n], where: Array[i32, n], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = x[where[i]]
"""
BAD = f"""{HEAD}@lw.kernel(block=32, threads=n)
def total(x: Array[f32, n], out: Out[f32, 1]) -> None:
    if lw.global_idx.x < n:
        lw.atomic_add(out, 0, lw.warp().reduce_sum(x[lw.global_idx.x]))
"""
NARROW = f"""{HEAD}@lw.kernel(block=32, grid=1)
def count(out: Out[i32, 1]) -> None:
    lw.atomic_add(out, 0, lw.warp().reduce_sum(i32(1)))
"""


@pytest.fixture
def lanewise(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder of the given files, and gives its status and both outputs."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, files=None):
        for name, text in (files or {}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_check_counts_accesses_and_lists_the_unproved_on_request(lanewise):
    status, out, _ = lanewise("check", "good.py", files={"good.py": GOOD})
    assert status == 0
    assert "1 definition in 1 file: 0 errors, 0 warnings" in out
    assert "2 proved, 1 checked at run time, 0 unproved" in out
    assert "x[where[i]]" not in out
    status, out, _ = lanewise("check", "good.py", "--unproved")
    assert status == 0
    assert "note[unproved]" in out
    assert "good.py:11:16" in out


RACY = (Path(__file__).parents[1] / "diagnostics/refused/possible_race.py").read_text()


@pytest.mark.parametrize(
    ("text", "status"),
    [(GOOD, 0), (GOOD.replace(") -> None", ", k: lw.Const[i32]) -> None"), 1), (RACY, 1)],
    ids=["only notes", "unchecked", "possible-race"],
)
def test_warnings_fail_only_when_they_are_denied(lanewise, text, status):
    assert lanewise("check", "a.py", files={"a.py": text})[0] == 0
    assert lanewise("check", "a.py", "--deny-warnings", "--unproved", "--performance")[0] == status


def indented(text, depth):
    return textwrap.indent(text.removeprefix(HEAD), "    " * depth)


FACTORY = f"def make():\n{indented(BAD, 1)}    return total\n"
HOLDERS = {
    "attribute": f"class Ops:\n{indented(BAD, 1)}",
    "static method": f"class Ops:\n    @staticmethod\n{indented(BAD, 1)}",
    "nested class": f"class Outer:\n    class Inner:\n{indented(BAD, 2)}Outer.Inner.outer = Outer\n",
    "assigned": f"{FACTORY}class Ops:\n    total = staticmethod(make())\n    again = total\n",
    "made base": f"def base():\n    class Base:\n{indented(BAD, 2)}    return Base\nclass Ops(base()): ...\n",
    "containers": f"{FACTORY}TABLE = {{32: [(1.5, make())]}}\nTABLE[0] = TABLE\n",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_definitions_are_found_in_classes_and_containers(lanewise, holder):
    status, out, _ = lanewise("check", "a.py", files={"a.py": HEAD + HOLDERS[holder]})
    assert status == 1
    assert "error[divergent-collective]" in out and "1 definition in 1 file: 1 error" in out


def test_an_imported_class_is_checked_only_where_it_is_defined(lanewise):
    files = {"a.py": HEAD + HOLDERS["attribute"], "b.py": "from a import Ops\nclass More(Ops): ...\ntotal = Ops.total"}
    status, out, _ = lanewise("check", "b.py", files=files)
    assert status == 0 and "0 definitions" in out


def test_show_and_build_know_of_definitions_in_classes(lanewise):
    files = {"a.py": f"{HEAD}class Ops:\n    @staticmethod\n{indented(GOOD, 1)}"}
    status, out, _ = lanewise("show", "a.py:Ops.gather", "--as", "cuda", files=files)
    assert status == 0 and "__global__" in out
    assert "left out `Ops.gather`: assign it" in lanewise("build", "a.py", "-o", "out")[2]


def test_json_is_all_that_goes_to_standard_output(lanewise):
    status, out, err = lanewise("check", "--format", "json", "bad.py", files={"bad.py": BAD + "print('noise')\n"})
    (found,) = json.loads(out)
    assert status == 1
    assert "noise" in err
    assert (found["code"], found["severity"], found["line"]) == ("divergent-collective", "error", 10)
    assert Path(found["file"]).name == "bad.py"
    assert found["help"]
    assert {"file", "line", "message"} <= found["notes"][0].keys()


def test_github_annotations_take_one_escaped_line_each(lanewise):
    status, out, _ = lanewise("check", "--format", "github", "a, b", files={"a, b/100%.py": BAD})
    assert status == 1
    (line,) = (line for line in out.splitlines() if line.startswith("::"))
    assert line.startswith("::error file=a%2C b/100%25.py,line=10,col=31,title=divergent-collective::")
    assert "%0Ahelp: " in line


def test_the_warp_size_is_a_flag(lanewise):
    assert lanewise("check", "narrow.py", files={"narrow.py": NARROW})[0] == 0
    status, out, _ = lanewise("check", "narrow.py", "--warp-size", "64")
    assert status == 1
    assert "partial-warp" in out


def test_a_folder_is_checked_past_files_that_fail_to_import(lanewise):
    files = {
        "a_missing.py": "x = 1\nimport no_such_package\n",
        "b_syntax.py": "x = 1\n\ndef f(:\n",
        "c_exits.py": "import sys\nsys.exit(3)\n",
        "d_null.py": "x = 1\0\n",
        "e_moves.py": "import os\nos.chdir('sub')\n",
        "sub/bad.py": BAD,
        ".hidden/bad.py": BAD,
        "env/pyvenv.cfg": "",
        "env/bad.py": BAD,
        "main.py": "if __name__ == '__main__':\n    raise SystemExit\n",
    }
    status, out, _ = lanewise("check", ".", files=files)
    assert status == 1
    assert "7 files: 5 errors" in out
    assert "Traceback" not in out
    for place in ("a_missing.py:2:1", "b_syntax.py:3:7", "c_exits.py:2:1", "d_null.py:1:1", "sub/bad.py:10:31"):
        assert f"--> {place}" in out


def test_the_pre_commit_hook_runs_no_unrelated_script(lanewise):
    hook = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text()
    arguments = hook.partition("entry: lanewise ")[2].splitlines()[0].split()
    status, out, _ = lanewise(*arguments, "bad.py", "job.py", files={"bad.py": BAD, "job.py": "open('ran', 'w')"})
    assert status == 1 and "1 definition in 1 file: 1 error" in out
    assert not Path("ran").exists()


def test_odd_files_neither_pass_in_silence_nor_stop_the_check(lanewise):
    Path("gone.py").symlink_to("nowhere")
    files = {"LOUD.PY": BAD, "asks.py": "import lanewise\ninput()", "cells.ipynb": '{"cells": []}'}
    status, out, _ = lanewise("check", ".", "--skip-unrelated", files=files)
    assert status == 1 and "1 definition in 3 files: 3 errors" in out
    assert "EOFError" in out and "FileNotFoundError" in out
    assert lanewise("check", "cells.ipynb")[0] == 2


def test_neighbours_and_packages_import_as_in_python(lanewise):
    uses = GOOD.replace("block=32", "block=BLOCK")
    files = {
        "one/constants.py": "BLOCK = 32\n",
        "one/kernels.py": "from constants import BLOCK\n" + uses,
        "two/constants.py": "BLOCK = 2048\n",
        "two/kernels.py": "from constants import BLOCK\n" + uses,
        "package/__init__.py": "from .kernels import gather\n",
        "package/constants.py": "BLOCK = 64\n",
        "package/kernels.py": "from .constants import BLOCK\n" + uses,
    }
    _, out, err = lanewise("check", "--format", "json", ".", files=files)
    assert [(found["code"], Path(found["file"]).parent.name) for found in json.loads(out)] == [("bad-launch", "two")]
    assert "3 definitions" in err


def test_a_module_that_its_package_imports_runs_once_and_whole(lanewise):
    kernels = 'from shop.constants import BLOCK\nprint("running")\n' + GOOD.replace("block=32", "block=BLOCK")
    files = {
        "shop/__init__.py": "from shop import kernels\n\nALL = [kernels.gather]\n",
        "shop/constants.py": "BLOCK = 64\n",
        "shop/kernels.py": kernels,
    }
    status, out, err = lanewise("check", "shop/kernels.py", files=files)
    assert (status, err) == (0, "running\n")
    assert "1 definition in 1 file: 0 errors" in out
    _, out, _ = lanewise("check", "--format", "json", "shop/kernels.py", files={"shop/kernels.py": kernels + "1 / 0\n"})
    assert [(found["code"], found["line"]) for found in json.loads(out)] == [("import-failed", kernels.count("\n") + 1)]


def test_a_module_that_does_not_need_its_broken_package_is_checked(lanewise):
    files = {"shop/__init__.py": "import no_such_package\n", "shop/kernels.py": GOOD}
    status, out, _ = lanewise("check", "shop/kernels.py", files=files)
    assert status == 0
    assert "1 definition in 1 file: 0 errors" in out


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "check",
        "check absent.py",
        "check good.py --warp-size 16",
        "explain divergent-colective",
        "show good.py",
        "show good.py:absent",
        "show absent.py:gather",
        "show good.py:gather --as cobol",
    ],
)
def test_misuse_is_status_2(lanewise, arguments):
    status, out, err = lanewise(*arguments.split(), files={"good.py": GOOD})
    assert (status, out) == (2, "")
    assert "lanewise" in err


def test_explain(lanewise):
    status, out, _ = lanewise("explain", "aliased-arguments")
    assert status == 0
    assert "may_alias" in out
    assert "\nbad-launch " in lanewise("explain")[1]
    assert "did you mean `bad-launch`?" in lanewise("explain", "bad_launch")[2]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("ir", "gather"), ("cuda", "__global__"), ("ptx", ".entry gather"), ("llvm", "define "), ("asm", ".text")],
)
def test_show(lanewise, kind, expected):
    status, out, _ = lanewise("show", "good.py:gather", "--as", kind, files={"good.py": GOOD})
    assert status == 0
    assert expected in out


def test_show_reports_a_refusal(lanewise):
    status, out, err = lanewise("show", "bad.py:total", files={"bad.py": BAD})
    assert (status, out) == (1, "")
    assert "divergent-collective" in err


def test_info(lanewise, monkeypatch):
    status, out, _ = lanewise("info")
    assert status == 0
    assert all(word in out for word in ("llvmlite", "cpu", "cuda", "debug", os.environ["LANEWISE_CACHE"]))
    monkeypatch.setenv("LANEWISE_TARGET", "gpu")
    assert lanewise("info")[0] == 2


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_told_not_to(tmp_path, no_color, is_coloured):
    (tmp_path / "bad.py").write_text(BAD)
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "lanewise", "check", tmp_path / "bad.py"]
    status = subprocess.call(command, stdout=terminal, env=os.environ | {"NO_COLOR": no_color, "TERM": "xterm"})
    os.close(terminal)
    with open(screen, "rb", buffering=0) as output:
        text = output.read(1 << 16)
    assert status == 1
    assert (b"\x1b[" in text) == is_coloured


def test_gathers_are_listed_on_request(tmp_path, capsys):
    path = tmp_path / "kernels.py"
    path.write_text(GOOD + BAD.removeprefix(HEAD))
    gather = [(11, 16, "on a CPU, this read of `x` is a gather")]
    for flags, expected in (([], []), (["--gathers"], gather), (["--performance"], gather)):
        assert main(["check", str(path), "--format", "json", *flags]) == 1
        notes = [each for each in json.loads(capsys.readouterr().out) if each["code"] == "gather"]
        assert [(each["line"], each["column"], each["message"]) for each in notes] == expected
