"""Every block of the README and the manual runs, and prints what the page says. Every link leads somewhere."""

import importlib.util
import re
import sys
from itertools import pairwise
from pathlib import Path
from types import ModuleType

import pytest
from support.pages import PAGES, ROOT, blocks_in, commands_in, matches, promised_lines, run_command, run_python

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)


@each_page
def test_the_blocks_run_and_print_what_is_shown(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def compare(block, shown, printed, opening="```text\n"):
        if request.config.getoption("--update-golden") and not matches(shown, printed):
            text = page.read_text(encoding="utf-8").replace(opening + shown, opening + printed, 1)
            page.write_text(text, encoding="utf-8")
        else:
            assert matches(shown, printed), f"{page.name}:{block.line} shows\n{shown}\nbut this is printed:\n{printed}"

    for block, following in pairwise([*blocks_in(page), None]):
        if not all(map(importlib.util.find_spec, block.needs)):
            continue
        if "gpu" in block.flags:
            request.getfixturevalue("gpu")
        if block.language == "python":
            has_output = following is not None and following.language == "text"
            printed = run_python(block, module, may_fail=has_output)
            for line in promised_lines(block):
                assert any(matches(line, each) for each in printed.splitlines()), f"{page.name}:{block.line}\n{printed}"
            if has_output:
                compare(following, following.text, printed)
        elif block.language == "console":
            for command, shown in commands_in(block):
                compare(block, shown, run_command(command), f"$ {command}\n")
        elif block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")


@pytest.mark.parametrize(
    ("page", "block"),
    [pytest.param(page, b, id=f"{page.stem}-{b.line}") for page in PAGES for b in blocks_in(page) if b.needs],
)
def test_a_block_that_needs_a_module_runs_or_is_reported(page, block):
    """The test above passes over such a block. Here that shows as a skip, and `make test-frameworks` must run it."""
    assert page.stem == "frameworks" and set(block.needs) <= {"torch", "jax"}
    for module in block.needs:
        pytest.importorskip(module, reason=f"{page.name}:{block.line} did not run; `make test-frameworks` runs it")


@each_page
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / file if file else page
        if not path.exists() or (anchor and anchor not in anchors_in(path)):
            broken.append((file, anchor))
    assert broken == []


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
