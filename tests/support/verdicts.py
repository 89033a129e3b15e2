"""What the checks say of a snippet, and what `debug` finds when it runs."""

from unittest import mock

import numpy as np

import lanewise as lw
from lanewise.checks.safety import prove
from lanewise.definitions.driver.compilation import Compilation
from lanewise.definitions.driver.report import Report
from support.snippets import snippet, typed


def findings(body, settings="block=128, threads=n"):
    """The prover's errors and warnings, worded."""
    proofs = prove(typed(snippet(body, settings)[0]))
    return [*proofs.errors, *proofs.warnings]


def failure_on_debug(body, settings, x, flag=0, count=1):
    """The code of the `KernelError` that the snippet raises with these arguments, or None. No check runs before."""
    kernel, x = snippet(body, settings)[0], np.asarray(x, np.int32)
    with unchecked(), lw.target("debug"):
        try:
            kernel(x, np.zeros_like(x), flag, count)
        except lw.KernelError as error:
            return error.code
    return None


def unchecked():
    """Lets a refused kernel run on `debug`, which needs no result of the checks."""
    return mock.patch.object(Compilation, "report", lambda _: Report([]))
