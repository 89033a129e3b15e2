"""In `examples/bugs`, each faulty kernel is refused and its twin runs. In `examples/idioms`, everything runs."""

import re
import runpy
from functools import cache
from pathlib import Path

import pytest

import lanewise as lw

EXAMPLES = Path(__file__).parents[2] / "examples"
BUGS, IDIOMS = (sorted((EXAMPLES / folder).glob("*.py")) for folder in ("bugs", "idioms"))
each_example = pytest.mark.parametrize("path", BUGS + IDIOMS, ids=lambda path: path.stem)


@cache
def names_in(path):
    return runpy.run_path(str(path))


@pytest.mark.parametrize("path", BUGS, ids=lambda path: path.stem)
def test_the_faulty_kernel_is_refused_at_the_marked_lines(path):
    lines = enumerate(path.read_text().splitlines(), 1)
    marks = {
        number: found for number, line in lines if (found := re.search(r"# refused(?: at (64) lanes)?: (.*)", line))
    }
    (warp_size,) = {int(mark[1] or 32) for mark in marks.values()}
    with lw.target(warp_size=warp_size), pytest.raises(lw.CompileError) as caught:
        lw.check(names_in(path)["faulty"])
    found = [(each.line, each.code) for each in caught.value.diagnostics]
    assert found == [(number, mark[2]) for number, mark in marks.items()]


@each_example
def test_it_agrees_with_numpy(path, target):
    names_in(path)["main"]()


@each_example
def test_it_agrees_with_numpy_on_64_lanes(path):
    with lw.target("debug", warp_size=64):
        names_in(path)["main"]()


@each_example
def test_the_guide_lists_it(path):
    assert f"({Path('../examples') / path.relative_to(EXAMPLES)})" in (EXAMPLES.parent / "docs/warps.md").read_text()
