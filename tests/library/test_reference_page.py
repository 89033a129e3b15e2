import json
import re

import accuracy
import intrinsics_page

from lanewise import random, unsafe
from lanewise.language import names
from lanewise.language.stubs import COMBINATORS, Stub

DESCRIBED_WITH_THE_LANGUAGE = set(
    """thread_idx block_idx block_dim grid_dim global_idx lane_idx warp_idx warp_size shared local cast bitcast
    block warp active_lanes merge with_diverged unroll""".split()
)


def test_the_page_is_current():
    assert intrinsics_page.PAGE.read_text() == intrinsics_page.page_text(), "run `python tools/intrinsics_page.py`"


def test_the_page_names_every_intrinsic():
    stubs = {
        name for module in (names, random, unsafe) for name, stub in vars(module).items() if isinstance(stub, Stub)
    }
    assert (
        stubs - COMBINATORS - set(re.findall(r"`(\w+)[`(]", intrinsics_page.page_text())) <= DESCRIBED_WITH_THE_LANGUAGE
    )


def test_the_recorded_errors_are_within_their_bounds():
    measured = json.loads(intrinsics_page.MEASURED.read_text())
    for name, function in accuracy.FUNCTIONS.items():
        assert all(error <= bound for error, bound in zip(measured[name], function.bounds, strict=True)), name
