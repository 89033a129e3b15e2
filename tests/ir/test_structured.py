"""The structured builder needs nothing of the Python front end: a front end of plain scalars builds loops with it."""

import math
from dataclasses import replace

from support.expect import same
from support.ir import typed_ir

import lanewise as lw
from lanewise import Out, i64
from lanewise.definitions.driver.variants import Variants
from lanewise.frontend.python.core.captures import Captures
from lanewise.frontend.python.entries.kernel import TypedKernel
from lanewise.ir import nodes as n
from lanewise.ir.structured import Join, OpenLoop, StructuredBuilder
from lanewise.ir.types import fields_of
from lanewise.ir.values import TRUE, Constant, Value
from lanewise.ir.walk import walk


class ScalarJoin(Join):
    def merge(self, values, name=""):
        return self.phi(values, name)

    def merge_variable(self, name, values):
        return self.phi(values, name)


class ScalarLoop(OpenLoop):
    def __init__(self, builder, *assigned):
        super().__init__(builder)
        self.assigned = assigned
        self.top |= {name: self.parameter(self.before[name], Value(i64, name)) for name in assigned}

    def passed_by(self, edge):
        return [edge.variables[name] for name in self.assigned]

    def variables_after(self, edges, passed):
        return {name: self.last.get(value, value) for name, value in self.top.items()}


class ScalarBuilder(StructuredBuilder):
    nothing = TRUE

    def join(self, edges):
        return ScalarJoin(self, edges)

    def assign(self, **values):
        self.variables.update(values)
        return self.nothing

    def when(self, condition, then):
        self.branch(condition, lambda: then() or self.nothing, lambda: self.nothing, is_live=lambda name: True)


def whole(value):
    return Constant(i64, value)


def gcd(b, x, y):
    """`while (y != 0) { x, y = y, x % y; }  return x;`"""
    b.assign(x=x, y=y)
    loop = ScalarLoop(b, "x", "y")
    with loop.body():
        b.when(b.prim("eq", b.variables["y"], 0), lambda: b.jump(loop.breaks, b.nothing))
        b.assign(x=b.variables["y"], y=b.prim("mod", b.variables["x"], b.variables["y"]))
    loop.close_while(lambda name: name == "x")
    return b.variables["x"]


def totient(b, limit):
    """`if (limit < 1) return -1;  for (k = 0; k < limit; k++) if (gcd(k, limit) == 1) count++;  return count;`"""

    def body(returns):
        b.when(b.prim("lt", limit, 1), lambda: b.jump(returns, whole(-1)))
        b.assign(count=whole(0))
        loop, k = ScalarLoop(b, "count"), Value(i64, "k")
        with loop.body():
            is_coprime = b.prim("eq", gcd(b, k, limit), 1)
            b.when(is_coprime, lambda: b.assign(count=b.prim("add", b.variables["count"], 1)))
        loop.close_for(k, whole(0), limit, whole(1))
        b.jump(returns, b.variables["count"])

    return b.scope("totient", body)


def test_a_front_end_of_scalars_builds_branches_loops_and_early_returns(target, monkeypatch):
    @lw.kernel(block=32, grid=1)
    def totients(out: Out[i64, 32]) -> None:
        pass

    kernel = typed_ir(totients)
    b = ScalarBuilder(kernel.span)
    b.variables = {}
    t = b.thread_index(kernel.block, 0)
    b.add(n.Store(b.span, n.Place(kernel.arrays[0], (t,), fields_of(i64)[0]), totient(b, t)))
    b.end(n.Return(b.span))
    body = b.region.finish()
    assert [len(op.results) for op in walk(body) if isinstance(op, n.Scope | n.For | n.Loop)] == [1, 1, 1]

    # A copy of the definition is given this body in place of its own, and is checked, compiled and run as usual.
    monkeypatch.setattr(Variants, "_build", lambda *_: TypedKernel(replace(kernel, body=body), [], Captures()))
    expected = [sum(math.gcd(k, limit) == 1 for k in range(limit)) if limit else -1 for limit in range(32)]
    same(totients.options()(), expected)
