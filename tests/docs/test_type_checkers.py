"""The examples pass mypy and pyright with the settings that the manual gives."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.pages import ROOT, blocks_in


@pytest.mark.parametrize(
    "command",
    [
        ["mypy", "--check-untyped-defs", "--follow-imports=silent", "--explicit-package-bases"],
        ["pyright", "--pythonpath", sys.executable],
    ],
    ids=lambda command: command[0],
)
def test_the_examples_pass(command, tmp_path):
    (settings,) = (block for block in blocks_in(ROOT / "docs/cli.md") if block.file == "pyproject.toml")
    (tmp_path / settings.file).write_text(settings.text)
    need_a_framework = shutil.ignore_patterns("with_torch.py", "with_jax.py", "transformer.py")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=need_a_framework)
    shutil.copy(Path(__file__).with_name("spellings.py"), tmp_path)
    # Without the last, pyright's wrapper asks the registry for its latest version.
    paths = {"MYPYPATH": str(ROOT / "src"), "PYTHONPATH": str(ROOT / "src"), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    result = subprocess.run(
        [sys.executable, "-m", *command, "."], cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
