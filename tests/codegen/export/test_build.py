"""`lanewise build` as a command: what it takes, what it refuses, and what it leaves alone."""

import json
from pathlib import Path

import pytest
from support.cuda.hosts import CUDA_INCLUDE, WARNINGS
from support.toolkits import NVCC, ROCM, needs_nvcc, needs_rocm, run

from lanewise.cli.main import main

HEAD = """\
import lanewise as lw
from lanewise import Array, Mut, f32
n = lw.size("n")
@lw.kernel(block=64, threads=n)
def fill(x: Mut[f32, n]) -> None:
    if lw.global_idx.x < n:
        x[lw.global_idx.x] = 1.0
"""
OTHERS = """
small = fill.options(block=32)
again = fill
@lw.kernel(grid=1)
def open_ended(k: lw.Const[int]) -> None:
    pass
"""
REFUSED = """
@lw.kernel(block=64, grid=1)
def wrong() -> None:
    if lw.lane_idx < 3:
        lw.sync_threads()
"""
NAMES = """
import lanewise as lw
from lanewise import Mut, f32, i32
EOF, template = lw.sizes("EOF template")
class std(lw.Struct):
    std: i32
    errno: f32
    größe: f32
@lw.kernel(threads=EOF, requires=[EOF >= template])
def float(stream: Mut[std, EOF], lw_call: lw.Size[template], lanewise: std, new: f32, grid: f32) -> None:
    if lw.global_idx.x < EOF:
        stream[lw.global_idx.x] = std(std=lanewise.std, errno=new, größe=grid)
    print("*/ \\"\\0\\\\\\n#error \\ud800 ??/", new)
@lw.kernel(grid=1)
def __global__(this: Mut[std, 1], NULL: i32, threadIdx: i32) -> None:
    assert NULL < threadIdx, "\\n#error"
@lw.kernel()
def größe(grid: i32) -> None: pass
@lw.kernel(grid=1)
def synchronize() -> None: pass
@lw.kernel(grid=1)
def Kernels() -> None: pass
@lw.kernel(grid=1)
def main() -> None: pass
@lw.kernel(grid=1)
def exp() -> None: pass
@lw.kernel(grid=1)
def EDOM() -> None: pass
"""


@pytest.fixture
def build(tmp_path, monkeypatch, capsys):
    """Gives the exit status and what went to standard error."""
    monkeypatch.chdir(tmp_path)

    def command(source, *options, file="k.py", output="out"):
        Path(file).write_text(source, "utf-8")
        arch = () if "--arch" in options or "hip" in options else ("--arch", "sm_90")
        return main(["build", file, "-o", output, *options, *arch]), capsys.readouterr().err

    return command


def entries():
    return {kernel["entry"]: kernel["block"][0] for kernel in json.loads(Path("out/k.json").read_text())["kernels"]}


def test_which_kernels_are_built(build):
    status, remarks = build(HEAD + OTHERS)
    assert status == 0 and "left out `open_ended`: `k` is a constant with no default" in remarks
    assert entries() == {"fill": 64, "small": 32}
    assert build(HEAD + OTHERS + REFUSED, "--only", "small") == (0, "")
    assert entries() == {"small": 32}


def test_a_build_is_the_same_anywhere(build, tmp_path):
    (tmp_path / "else where").mkdir()
    source = HEAD + "    print(n)\n"
    assert build(source)[0] == build(source, file="else where/k.py", output="other")[0] == 0
    first, second = ({p.name: p.read_bytes() for p in Path(each).rglob("*.*")} for each in ("out", "other"))
    assert first == second and {"k.cu", "k.ptx", "k.sm_90.cubin", "k.hpp", "k.json"} < first.keys()


@pytest.mark.parametrize(
    ("source", "options", "status", "reason"),
    [
        (HEAD + REFUSED, "", 1, "divergent-barrier"),
        ("1 +", "", 1, "import-failed"),
        ("", "", 2, "defines no kernel"),
        (HEAD, "--only fil", 2, "it has fill"),
        (HEAD + OTHERS, "--only open_ended", 2, "give it a default"),
        (HEAD + "new = fill.options()\nnew_ = fill.options()", "", 2, "two kernels would have the entry `new_`"),
        (HEAD, "--arch gfx90a", 2, "add `--target hip`"),
        (HEAD, "--arch sm_70", 1, "choose from sm_75"),
        (HEAD, "--warp-size 64", 2, "32 for NVIDIA's GPUs"),
        (HEAD, "--target hip --arch sm_90", 2, "such as gfx90a"),
        (HEAD, "--target hip --arch gfx1100 --warp-size 64", 2, "32 for gfx1100"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_refusal_writes_nothing(build, source, options, status, reason):
    got, remarks = build(source, *options.split())
    assert got == status and reason in remarks
    assert not Path("out").exists()


def test_a_file_of_the_users_is_never_replaced(build):
    Path("k.hpp").write_text("// mine")
    status, remarks = build(HEAD, output=".")
    assert status == 2 and "k.hpp is not lanewise's" in remarks
    assert Path("k.hpp").read_text() == "// mine" and not Path("k.cu").exists()
    status, remarks = build(HEAD, output="k.hpp")
    assert status == 2 and "cannot write" in remarks


def test_hip_source_comes_without_rocm(build, monkeypatch, tmp_path):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    status, remarks = build(HEAD, "--target", "hip")
    assert status == 1 and "set ROCM_PATH" in remarks and "wrote only the source" in remarks
    assert [path.name for path in Path("out").iterdir()] == ["k.hip"]


def test_any_name_and_any_text_are_inert(build):
    assert build(NAMES, file="time 2.py") == (0, "")
    user = '#include <cerrno>\n#include "time 2.hpp"\nusing lanewise::exported::time_u00202::Kernels;'
    flags = "-std=c++17", *WARNINGS, "-fsyntax-only", "-isystem", CUDA_INCLUDE, "-I", "out"
    assert not run("g++", *flags, "-x", "c++", "-", source=user)


@needs_nvcc
def test_nvcc_takes_the_sources_and_the_header(build, built):
    assert build(NAMES)[0] == 0
    Path("both.cu").write_text('#include "kernels.hpp"\n#include "kernels.cu"\n#include "out/k.hpp"\n')
    for path in ("out/k.cu", "both.cu", built / "kernels.fast_math.cu"):
        assert not run(NVCC, "-I", built, "-c", path, "-o", "object.o")


@needs_rocm
@pytest.mark.parametrize(("lanes", "archs"), [(32, {"gfx90a", "gfx942", "gfx1100"}), (64, {"gfx90a", "gfx942"})])
def test_hip_gives_code_objects_and_a_header_that_links(build, lanes, archs):
    source = Path(__file__).with_name("kernels.py").read_text("utf-8") + NAMES
    assert build(source, "--target", "hip", "--warp-size", str(lanes)) == (0, "")
    objects = {path.suffixes[0][1:]: path.read_bytes() for path in Path("out").glob("*.hsaco")}
    assert objects.keys() == archs
    assert all(f"{name}.kd".encode() in code for name in entries() for code in objects.values())
    user = '#include "k.hpp"\nint main() { lanewise::exported::k::Kernels().saxpy(1, {nullptr, 0}, {nullptr, 0}); }'
    flags = "-std=c++17", *WARNINGS, "-D__HIP_PLATFORM_AMD__", "-I", "out"
    flags += "-isystem", f"{ROCM}/include", "-idirafter", Path(__file__).parents[2] / "support"
    linking = f"-L{ROCM}/lib", "-lamdhip64", "-Wl,--allow-shlib-undefined", "-o", "host"
    assert not run("g++", *flags, "-x", "c++", "-", *linking, source=user)
