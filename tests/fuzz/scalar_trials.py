"""Holds a scalar program to what CPython gives for the same source on NumPy scalars."""

import ast
import math
from contextlib import nullcontext

import numpy as np
from support.cuda.target import cuda_target

import lanewise as lw
from fuzz.scalar_programs import LARGEST_A, LARGEST_B, THREADS
from fuzz.trials import Outcome, crashed, saved
from lanewise.cli.loading import imported

_TOLERANCES = (0, 0, 1e-11, 1e-11, 1e-11, 1e-4, 1e-4)
"""For each result. The floats that never meet an f32 must be far closer than an f32 could come."""


class _PythonBooleans(ast.NodeTransformer):
    """NumPy's own booleans add as `or` does. In lanewise they are Python's, as the page on the language says."""

    def visit_Compare(self, node):
        return ast.Call(ast.Name("bool", ast.Load()), [self.generic_visit(node)], [])


def _arguments():
    random = np.random.default_rng(0)
    return (
        random.integers(-LARGEST_A, LARGEST_A, THREADS, np.int32),
        random.integers(-LARGEST_B, LARGEST_B, THREADS),
        random.uniform(-2, 2, THREADS).astype(np.float32),
        random.uniform(-2, 2, THREADS),
    )


def _in_python(source, arguments):
    kept = []
    for node in _PythonBooleans().visit(ast.parse(source)).body:
        if isinstance(node, ast.Assign) or (
            isinstance(node, ast.FunctionDef) and node.name not in ("kernel", "mapped")
        ):
            node.decorator_list = []
            kept.append(node)
    names = {"lw": lw, "math": math, "i64": np.int64, "f32": np.float32}
    exec(compile(ast.fix_missing_locations(ast.Module(kept, [])), "<plain>", "exec"), names)
    return list(zip(*map(names["program"], range(THREADS), *arguments), strict=True))


def try_program(source, targets=("debug", "cpu", "cuda")):
    arguments = _arguments()
    try:
        expected = _in_python(source, arguments)
    except Exception as error:
        return Outcome(False, "CPython fails", repr(error))
    try:
        with saved(source) as path, imported(path) as module:
            for target in targets:
                with cuda_target() if target == "cuda" else nullcontext(), lw.target(target):
                    found = {"kernel": [row for rows in module.kernel(*arguments) for row in rows]}
                    found["array function"] = module.mapped(*arguments)
                for kind, results in found.items():
                    if detail := _difference(results, expected):
                        return Outcome(True, f"the {kind} on {target} disagrees", detail)
    except lw.Error as error:
        return crashed(error) if error.code == "internal-error" else Outcome(True, error.code, str(error))
    return Outcome(False, "agreed")


def _difference(results, expected):
    for position, (actual, wanted, tolerance) in enumerate(zip(results, expected, _TOLERANCES, strict=True)):
        for thread, (got, want) in enumerate(zip(actual, wanted, strict=True)):
            if not (math.isclose(got, want, rel_tol=tolerance, abs_tol=tolerance) if tolerance else got == want):
                return f"result {position} of thread {thread} is {got!r}, not {want!r}"
    return ""
