"""Runs a few lines on small arrays both as a kernel and in NumPy, and compares all that they leave in memory."""

import ast
import textwrap
from types import SimpleNamespace

import numpy as np

import lanewise as lw
from support.snippets import defined

THREADS = 37
HEAD = """\
import lanewise as lw
from lanewise import Array, Mut, f32, f64, i32, i64
n = lw.size("n")
@lw.func
def bump(a, by):
    a += by
@lw.func
def doubled_if(a, c):
    if c:
        return a * 2.0
    return a
@lw.kernel(block=32, threads=n)
def k(vs: Mut[f32, n, 3], ws: Mut[f32, n, 6], ms: Mut[f32, n, 3, 3], ks: Mut[i32, n, 3], js: Array[i32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        v, w, m, k, j = vs[i], ws[i], ms[i], ks[i], js[i]
"""
"""A body sees one row of each array, and `j`, which is 0, 1 or 2."""
_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in "sum min max argmin argmax where eye zeros dot cross outer trace".split()},
    **{name: getattr(np, name) for name in "sqrt exp floor fmin sin abs".split()},
    **{name: getattr(np.linalg, name) for name in "norm det inv solve cholesky svd".split()},
    concat=lambda *arrays: np.concatenate(arrays),
    transpose=np.transpose,
    unroll=lambda items: items,
    local=lambda dtype, *shape: np.zeros(shape, dtype),
    size=lambda name: None,
    func=lambda function: function,
)


class _ListsAreArrays(ast.NodeTransformer):
    def visit_List(self, node):
        return ast.Call(ast.Name("array", ast.Load()), [self.generic_visit(node)], [])


def kernel_of(body):
    return defined(HEAD + textwrap.indent(textwrap.dedent(body).strip("\n"), " " * 8) + "\n")["k"]


def arguments():
    """Small whole numbers, so that most arithmetic on them is exact."""
    rng = np.random.default_rng(0)
    floats = [rng.integers(-4, 5, (THREADS, *shape)).astype(np.float32) for shape in [(3,), (6,), (3, 3)]]
    return [*floats, rng.integers(-4, 5, (THREADS, 3), np.int32), rng.integers(0, 3, THREADS, np.int32)]


def in_numpy(body):
    helpers = HEAD[HEAD.index("@lw.func") : HEAD.index("@lw.kernel")]
    source = f"{helpers}def thread(i, vs, ws, ms, ks, js):\n    v, w, m, k, j = vs[i], ws[i], ms[i], ks[i], js[i]\n"
    tree = _ListsAreArrays().visit(ast.parse(source + textwrap.indent(textwrap.dedent(body), "    ")))
    names = {"lw": _NUMPY, "array": np.array, "f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64}
    exec(compile(ast.fix_missing_locations(tree), "<numpy>", "exec"), names)
    arrays = arguments()
    for i in range(THREADS):
        names["thread"](i, *arrays)
    return arrays


def agrees_with_numpy(body, kernel=None):
    arrays = arguments()
    (kernel or kernel_of(body))(*arrays)
    for actual, expected in zip(arrays, in_numpy(body), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=body)


def refusal(body):
    """The first diagnostic, or None."""
    try:
        lw.check(kernel_of(body))
    except lw.CompileError as error:
        return error.diagnostics[0]
    return None
