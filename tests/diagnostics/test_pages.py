"""Every code has a page, whose first program gives that code, and whose repair does not."""

import re
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.cli.cuda_files import check_cuda_files
from lanewise.cli.findings import PERFORMANCE_CODES, check_file, check_module
from lanewise.cli.loading import imported
from lanewise.definitions.cuda.outcomes import Request

PACKAGE = Path(lw.__file__).parent
PAGES = {path.stem: path.read_text(encoding="utf-8") for path in sorted(PACKAGE.glob("diagnostics/pages/*.md"))}
SOURCE = "\n".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
# Whether these arise depends on the machine or the options, not on the program.
WITHOUT_PROGRAMS = {"internal-error", "checked", *re.findall(r'TargetError\(\s*"([a-z-]+)"', SOURCE)}
WITH_PROGRAMS = [code for code in PAGES if code not in WITHOUT_PROGRAMS]


@pytest.fixture
def codes_from(tmp_path, request):
    """Runs the program under a heading of a page, checks its definitions, and gives the codes that came up."""

    def run(code, heading):
        section = PAGES[code].split(f"\n## {heading}\n")[1].split("\n## ")[0]
        for text in re.findall(r"```cpp\n(.*?)```", section, re.DOTALL):
            (path := tmp_path / "page.cu").write_text(text, encoding="utf-8")
            return {
                found.code: found.severity
                for found in check_cuda_files([path], Request(), None, verbose=True).diagnostics
            }
        (program,) = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
        if '"cuda"' in program:
            request.getfixturevalue("gpu")
        if "import torch" in program:
            pytest.importorskip("torch", reason="`make test-frameworks` runs it")
        path = tmp_path / "page.py"
        path.write_text(program, encoding="utf-8")
        if code == "import-failed":
            return {found.code: found.severity for found in check_file(path).diagnostics}
        try:
            with imported(path) as module:
                findings = check_module(module, performance=[code])
        except lw.CompileError as error:
            return {found.code: "error" for found in error.diagnostics}
        except lw.Error as error:
            return {error.code: "error"}
        return {found.code: found.severity for found in (*findings.unproved, *findings.diagnostics)}

    return run


@pytest.mark.parametrize("code", PAGES)
def test_the_shape_of_a_page(code):
    assert PAGES[code].startswith(f"# {code}\n")
    headings = re.findall(r"^## (.*)", PAGES[code], re.MULTILINE)
    assert {"Why", "The repair"} <= set(headings)
    assert code in WITHOUT_PROGRAMS or headings[0] == "A program that fails"


@pytest.mark.parametrize("code", WITH_PROGRAMS)
def test_the_program_fails(code, codes_from):
    assert code in codes_from(code, "A program that fails")


@pytest.mark.parametrize("code", WITH_PROGRAMS)
def test_the_repair_works(code, codes_from):
    found = codes_from(code, "The repair")
    assert "error" not in found.values()
    assert found.get(code) is None or (
        found[code] == "note" and code not in ("unproved", "unknown-launch", *PERFORMANCE_CODES)
    )


def test_every_code_has_a_page():
    raised = re.findall(r'\b(?:diagnose|ArgumentError|KernelError|TargetError|Error)\(\s*"([a-z-]+)",', SOURCE)
    assert set(raised) - set(PAGES) == set()
