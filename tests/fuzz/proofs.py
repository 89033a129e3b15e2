"""Holds the prover's verdicts on one kernel of `fuzz.indexing` against what `debug` sees when it runs."""

import re
from contextlib import contextmanager, nullcontext

import numpy as np
from support.cuda.target import cuda_target
from support.ir import typed_ir
from support.verdicts import unchecked

import lanewise as lw
from fuzz.indexing import ACCESS
from fuzz.trials import Outcome, crashed, saved
from lanewise.checks.safety import prove
from lanewise.cli.loading import imported
from lanewise.ir.nodes import Check
from lanewise.ir.walk import walk

_SIZES = [(0, 2), (1, 0), (1, 1), (2, 3), (32, 4), (33, 2), (64, 5), (70, 7), (160, 4)]
_LARGEST_WITNESS = 3_000


class _Fault(Exception):
    pass


def try_proofs(source, targets=()):
    """Each witness must fail on `debug` by itself. All that is proved must run clean, and alike on `targets`."""
    try:
        with _keeping(source, _accesses(source)) as kernel:
            proofs = prove(typed_ir(kernel))
        checked = {op.span.line for op in walk(proofs.kernel.body) if isinstance(op, Check)}
        witnesses = [*proofs.errors, *filter(_has_witness, proofs.warnings)]
        replayed = [_replay(source, found, checked) for found in witnesses]
        doubted = {span.line for (span, _), verdict in proofs.verdicts.items() if verdict != "proved"}
        _run_clean(_filled(source), _accesses(source) - doubted, targets)
    except lw.CompileError as error:
        return Outcome(False, f"refused before the proofs: {error.code}", str(error))
    except _Fault as fault:
        return Outcome(True, *fault.args)
    except Exception as error:
        return crashed(error)
    if not all(replayed):
        return Outcome(False, "refuted, by a witness too large to run")
    return Outcome(False, "refuted, and each witness reproduces" if replayed else "unproved" if doubted else "proved")


def _accesses(source):
    return {number for number, line in enumerate(source.splitlines(), 1) if ACCESS.match(line)}


def _lines(diagnostic):
    return {place.line for place in (diagnostic, *diagnostic.notes)}


@contextmanager
def _keeping(source, accesses):
    """The kernel with only these of its accesses."""
    lines = source.splitlines()
    for number in _accesses(source) - accesses:
        lines[number - 1] = re.sub(r"\S.*", "pass", lines[number - 1])
    with saved("\n".join(lines) + "\n") as path, imported(path) as module:
        yield module.kernel


def _run(kernel, target, n, m, *, aliased, seed=0, q=None):
    """What the kernel leaves in its arrays, or None if it does not take such sizes."""
    random = np.random.default_rng(seed)
    x, y, grid, flat, seen = (random.integers(1, 99, shape) for shape in (n, n, (n, m), n * m, 1))
    data, q = random.integers(-3, 40, 16), int(random.integers(-2, 9)) if q is None else q
    try:
        with cuda_target() if target == "cuda" else nullcontext(), lw.target(target):
            kernel(x, x if aliased else y, grid, flat, seen, data, q)
    except lw.ArgumentError as error:
        if error.code != "unmet-requirement":
            raise
        return None
    return np.concatenate([x, y, grid, flat, seen], axis=None)


def _has_witness(warning):
    """Whether it names a call in which the fault is sure to happen."""
    is_call = warning.code in ("possible-out-of-bounds", "uninitialized-read") or (
        warning.code == "possible-race" and " q = " in warning.message
    )
    return is_call and "unless" not in warning.message


def _replay(source, error, checked):
    given = {name: int(value) for name, value in re.findall(r"\b([nmq]) = (-?\d+)", error.message)}
    if given["n"] * given["m"] > _LARGEST_WITNESS or abs(given.get("q", 0)) > _LARGEST_WITNESS:
        return False
    # `debug` stops at its first finding, so an overrun or an unwritten element on the same lines may hide another.
    overruns = not checked.isdisjoint(_lines(error))
    if error.code != "uninitialized-read":
        source = _filled(source)
    with _keeping(source, _lines(error)) as kernel, unchecked():
        try:
            _run(kernel, "debug", aliased="may_alias" in source, **given)
        except lw.KernelError as failure:
            if failure.code in (error.code, "data-race") or overruns:
                return True
    raise _Fault(f"a witness of {error.code} does not reproduce", str(error))


def _filled(source):
    """The kernel with all of its shared memory written at the start."""
    room = re.search(r"lw.shared\(i64, (\d+)\)", source)[1]
    return re.sub(r"(?<=for first in range\(t, )\d+", room, source)


def _run_clean(source, accesses, targets):
    if not accesses:
        return
    with _keeping(source, accesses) as kernel:
        for seed, (n, m) in enumerate(_SIZES):
            call = {"aliased": "may_alias" in source and seed % 2, "seed": seed}
            try:
                expected = _run(kernel, "debug", n, m, **call)
            except (lw.KernelError, lw.CompileError) as failure:
                raise _Fault(f"{failure.code} in what is proved", f"with n = {n}, m = {m}: {failure}") from failure
            for target in targets:
                if not np.array_equal(expected, _run(kernel, target, n, m, **call)):
                    raise _Fault(f"{target} differs from debug", f"with n = {n}, m = {m}, lines {sorted(accesses)}")
