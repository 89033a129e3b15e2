"""The mutation benchmark, on one example."""

import ast
import runpy
from pathlib import Path

import numpy as np

from benchmarks.mutations import finding_of, trials
from benchmarks.mutations.subjects import Subject


def test_each_part_that_the_last_block_needs_is_missed_when_it_goes():
    kernel = runpy.run_path(str(Path(__file__).parents[2] / "examples/idioms/shared_flag.py"))["total"]
    subject = Subject(kernel, (np.arange(700, dtype=np.int32),), {})
    assert finding_of(kernel, subject) is None
    assert [(ast.unparse(each.mutation.removed), bool(each.fault), bool(each.finding)) for each in trials(subject)] == [
        ("t == 0", True, True),
        ("lw.thread_fence()", True, True),
        ("lw.atomic_add(finished, 0, 1)", True, True),
        ("lw.thread_fence()", True, True),
        ("lw.sync_threads()", True, True),
        ("is_last[0]", True, True),
        ("t < BLOCKS", True, True),
        ("t == 0", False, False),
        ("lw.atomic_store(result, 0, whole)", False, False),
    ]
