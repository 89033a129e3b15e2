"""Over which groups of threads each value is the same, and which groups reach each operation together.

Every answer is a proof: where the analysis cannot tell, it says that threads may differ. It speaks of *active*
threads, those that reach a definition in the same iteration of every loop around it. So a uniform value may come from
operands that are not, and must then be read from an active lane.
"""

from __future__ import annotations

from lanewise.analysis.uniformity.queries import Uniformity
from lanewise.ir.kernel import Kernel

__all__ = ["Uniformity", "analyse"]


def analyse(kernel: Kernel) -> Uniformity:
    return Uniformity(kernel)
