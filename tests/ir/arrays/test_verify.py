"""The array IR's printer and verifier."""

from dataclasses import replace
from operator import add

import pytest

import lanewise as lw
from lanewise import Array, f32, i64
from lanewise.diagnostics.errors import InternalError
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.printer import print_function
from lanewise.ir.arrays.verify import verify_function
from lanewise.ir.rewrite import clone, rewrite
from lanewise.ir.values import Value
from lanewise.ir.walk import results_of

n = lw.size("n")


@lw.parallel
def example(x: Array[f32, n]):
    kept = lw.filter(lambda v: v > 0.0, lw.scan(add, 0.0, x))
    return lw.sum(kept * 2.0), x.at[1:].set(0.0)


def typed():
    return example.variants().typed_for(example, 32, (), {}).function


def with_body(function, body):
    return replace(function, kernel=replace(function.kernel, body=body))


def test_nothing_is_fused_yet():
    lines = [line.partition(" = ")[2] for line in print_function(typed()).splitlines() if not line.startswith("    ")]
    names = [line.split()[0] for line in lines if line]
    assert [it for it in names if it in ("map", "scan", "filter", "reduce")][:5] == "scan map filter map reduce".split()


def test_a_copy_has_its_own_sizes():
    function = typed()
    verify_function(with_body(function, clone(function.kernel.body, {})))


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        (a.Write, lambda op, x: replace(op, target=x), "no parameter of a scatter"),
        (a.Reduce, lambda op, x: replace(op, arrays=()), "wrong vectors"),
        (a.Filter, lambda op, x: replace(op, flags=x), "flags are booleans"),
        (a.Index, lambda op, x: replace(op, indices=()), "one i64 index"),
        (a.Map, lambda op, x: replace(op, length=Value(i64)), "not in scope"),
    ],
)
def test_a_planted_fault_is_found(kind, change, fault):
    function = typed()
    (x,) = function.arrays
    body = rewrite(function.kernel.body, lambda op: ([change(op, x)], results_of(op)) if isinstance(op, kind) else None)
    with pytest.raises(InternalError, match=fault):
        verify_function(with_body(function, body))
