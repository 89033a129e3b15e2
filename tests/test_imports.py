"""Importing takes most of the time of a first call, so a plain kernel loads only what concerns it."""

import os
import subprocess
import sys
from importlib.util import find_spec

SAXPY = """
import sys

import numpy as np

import lanewise as lw

n = lw.size("n")


@lw.kernel(block=256, threads=n)
def saxpy(a: lw.f32, x: lw.Array[lw.f32, n], y: lw.Mut[lw.f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = a * x[i] + y[i]


x, y = np.ones(32, np.float32), np.ones(32, np.float32)
with lw.target("cpu"):
    saxpy(2.0, x, y)
assert (y == 3).all()
print(*sys.modules)
"""
NEEDLESS = """
    actors sequences library visualise cli
    analysis.uniformity checks.collectives checks.deadlock checks.races.verdicts checks.wording
    ir.stencil lower.stencil lower.gpu lower.cpu.race_watch lower.collectives.warp
    codegen.cxx codegen.llvm.control.loops codegen.llvm.control.waterfall codegen.llvm.memory.atomics
    codegen.llvm.values.collectives devices.cuda devices.debug
""".split()


def test_a_first_saxpy_imports_nothing_that_does_not_concern_it(tmp_path):
    (file := tmp_path / "saxpy.py").write_text(SAXPY)
    environment = os.environ | {"LANEWISE_CACHE": str(tmp_path / "cache")}
    imported = subprocess.check_output([sys.executable, file], env=environment, text=True).split()
    assert {"lanewise.checks.safety", "lanewise.codegen.llvm.source"} <= set(imported)
    assert all(find_spec(f"lanewise.{name}") for name in NEEDLESS)
    assert [name for name in NEEDLESS if f"lanewise.{name}" in imported] == []
