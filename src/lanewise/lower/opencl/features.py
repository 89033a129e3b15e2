"""What the lowering asks of an OpenCL device."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Features(NamedTuple):
    """With the defaults, the lowered kernel runs on any device that has f64."""

    has_f64: bool = True
    has_sub_groups: Callable[[], bool] = lambda: False
    """Whether sub-groups of 32 lanes work. It is asked only for a kernel that could use them."""
    is_gpu: bool = True
    may_skip_barriers: bool = True
    """Whether its compiler can be trusted with a barrier that the whole block may skip."""
