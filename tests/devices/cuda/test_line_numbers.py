"""The code that a card gets tells profilers the Python line of each instruction."""

import re
from unittest import mock

import pytest
from support.cuda import cubins
from support.expect import floats, same

import lanewise as lw
from lanewise import Array, Out, f32
from lanewise.codegen.cxx.line_directives import with_directives
from lanewise.devices.cuda import nvrtc
from lanewise.diagnostics.span import Span

n = lw.size("n")


@lw.func
def cube(v: f32) -> f32:
    return v * v * v


@lw.kernel(block=32, threads=n)
def cubes(x: Array[f32, n], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        v = x[i]
        y[i] = cube(v)


def line_of(text):
    with open(__file__) as file:
        return [line.strip() for line in file].index(text) + 1


def test_a_store_has_the_line_of_its_statement(on_cuda, monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path))
    with mock.patch.object(nvrtc, "image", wraps=nvrtc.image) as image:
        same(cubes(floats(4)), floats(4) * floats(4) * floats(4))
    source = image.call_args.args[0]
    assert ".debug_line" in cubins.sections_of(cubins.cubin(source))
    ptx = nvrtc.ptx(source)
    file, line = re.findall(r"\.loc\s+(\d+) (\d+)", ptx[: ptx.index("st.global")])[-1]
    assert int(line) == line_of("y[i] = cube(v)") and re.search(rf'\.file\s+{file} "{re.escape(__file__)}"', ptx)
    assert "#line" not in cubes.source("cuda")


@pytest.mark.parametrize("path", ['a"\n#error no\n.py', "back\\slash\\", "??/é \udcff.py", "<stdin>", "*/ %s {x}"])
def test_any_path_stays_text(path):
    lines = with_directives(['extern "C" __global__ void k(int* x) {', "*x = 1;", "}"], Span(path, 7))
    assert cubins.entry_of(cubins.cubin("\n".join(["", *lines])), "k").parameters == [(0, 8)]
