"""Kernels with hundreds of branches, whose code must grow no faster than they do."""

import linecache

import numpy as np
from support.ir import lowered_ir
from support.schedules import forced

import lanewise as lw
from lanewise.codegen.llvm import machine
from lanewise.codegen.llvm.source import generate


def divisor_sums(count):
    source = (
        "@lw.kernel(threads=n)\ndef sums(out: lw.Mut[lw.i32, n]):\n    i = lw.global_idx.x\n    if i >= n: return\n"
    ) + "".join(f"    if i % {k} == 0: out[i] += {k}\n" for k in range(2, count))
    file, names = f"sums_{count}.py", {"__name__": "snippet", "lw": lw, "n": lw.size("n")}
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    return names["sums"]


def test_versions_stop_at_a_budget():
    short, long = (len(generate(lowered_ir(divisor_sums(k), "cpu"), machine.host()).source) for k in (50, 100))
    assert long < 2.2 * short


def test_the_linear_passes_give_right_code(monkeypatch):
    used, linear_passes = [], machine._linear_passes
    monkeypatch.setattr(machine, "_MAX_OPTIMISED_BLOCKS", 0)
    monkeypatch.setattr(machine, "_linear_passes", lambda: used.append(True) or linear_passes())
    with forced():
        divisor_sums(24)(out := np.zeros(99, np.int32))
    assert used and out.tolist() == [sum(k for k in range(2, 24) if i % k == 0) for i in range(99)]
