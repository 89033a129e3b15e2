"""Each kernel in `programs/` gets exactly the verdicts that its comments give, and is otherwise proved."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.definitions.kernel import Kernel


def each_kernel(*files):
    found = {}
    for file in files:
        names = runpy.run_path(str(Path(__file__).parent / "programs" / f"{file}.py"))
        found |= {f"{file}.{name}": value for name, value in names.items() if isinstance(value, Kernel)}
    return pytest.mark.parametrize("kernel", found.values(), ids=found)


def assert_marked(kernel, diagnostics):
    source, start = inspect.getsourcelines(kernel.function)
    marks = {at: mark for at, line in enumerate(source, start) if (mark := re.search(r"  # ([a-z-]+): (.*)", line))}
    shown = "\n\n".join(map(str, diagnostics))
    places = [({found.line, *(note.line for note in found.notes)}, found) for found in diagnostics]
    assert marks
    for line, mark in marks.items():
        assert any(line in lines and found.code == mark[1] and mark[2] in found.message for lines, found in places), (
            shown
        )
    assert all(lines & marks.keys() for lines, _ in places), shown


@each_kernel("safe_indexing", "flat_indexing", "safe_sharing")
def test_it_is_proved(kernel):
    report = lw.check(kernel.options(strict=True))
    assert (report.warnings, report.unproved) == ([], [])


@each_kernel("wrong")
def test_it_is_refuted(kernel):
    with pytest.raises(lw.CompileError) as caught:
        lw.check(kernel)
    assert_marked(kernel, caught.value.diagnostics)


@each_kernel("undecided")
def test_it_is_accepted_unless_strict(kernel):
    report = lw.check(kernel)
    assert_marked(kernel, [*report.warnings, *report.unproved])
    with pytest.raises(lw.CompileError) as caught:
        lw.check(kernel.options(strict=True))
    assert {found.code for found in caught.value.diagnostics} == {"unproved"}
